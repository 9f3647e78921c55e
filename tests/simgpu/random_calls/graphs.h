/* Graphs with memory nodes. Each is a chain, so the order of its allocations and frees is fixed. */
#pragma once
#include "memory.h"

#define MAX_BUFFERS 4

/* Step i allocates buffer i, and then may free the buffer before it. */
struct plan {
    int count;
    bool auto_free;
    struct buffer {
        union {
            CUdeviceptr address;
            void *pointer;
        };
        size_t size;
        int device;
        bool freed_by_next;
    } buffers[MAX_BUFFERS];
};

static CUgraph capture(struct plan *plan) {
    struct context *context = one_in(2) ? current : random_context();
    CUstream stream = context == current && one_in(2) ? CU_STREAM_PER_THREAD : context->stream;
    CALL(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
         cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (struct buffer *buffer = plan->buffers; buffer < plan->buffers + plan->count; buffer++) {
        buffer->device = context->device;
        if (stream == CU_STREAM_PER_THREAD) {
            extern __typeof__(cuMemAllocAsync) cuMemAllocAsync_ptsz;
            extern __typeof__(cudaMallocAsync) cudaMallocAsync_ptsz;
            CALL(cuMemAllocAsync_ptsz(&buffer->address, buffer->size, NULL),
                 cudaMallocAsync_ptsz(&buffer->pointer, buffer->size, NULL));
        } else {
            CALL(cuMemAllocAsync(&buffer->address, buffer->size, stream),
                 cudaMallocAsync(&buffer->pointer, buffer->size, stream));
        }
        CALL(cuMemsetD8Async(buffer->address, 1, 1, stream),
             cudaMemsetAsync(buffer->pointer, 1, 1, stream));
        if (buffer > plan->buffers && buffer[-1].freed_by_next)
            CALL(TWIN(cuMemFreeAsync)(buffer[-1].address, stream),
                 TWIN(cudaFreeAsync)(buffer[-1].pointer, stream));
    }
    CUgraph graph;
    CALL(cuStreamEndCapture(stream, &graph), cudaStreamEndCapture(stream, &graph));
    return graph;
}

static CUgraph new_graph(void) {
    CUgraph graph;
    CALL(cuGraphCreate(&graph, 0), cudaGraphCreate(&graph, 0));
    return graph;
}

#if CUDA_VERSION >= 12020
static CUgraphNode add_node(CUgraph graph, CUgraphNode after, CUgraphNodeParams *parameters) {
    CUgraphNode node;
#if CUDA_VERSION >= 13000
    CALL(cuGraphAddNode(&node, graph, &after, NULL, after != NULL, parameters),
         cudaGraphAddNode(&node, graph, &after, NULL, after != NULL, (void *)parameters));
#else
    CALL(cuGraphAddNode(&node, graph, &after, after != NULL, parameters),
         cudaGraphAddNode(&node, graph, &after, after != NULL, (void *)parameters));
#endif
    return node;
}
#endif

static CUgraphNode add_allocation(CUgraph graph, CUgraphNode after, struct buffer *buffer) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = on_device(buffer->device)};
    CUgraphNode node;
#if CUDA_VERSION >= 12020
    if (one_in(2)) {
        CUgraphNodeParams general = {CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                                     .alloc = {properties, .bytesize = buffer->size}};
        node = add_node(graph, after, &general);
        buffer->address = general.alloc.dptr;
        return node;
    }
#endif
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {properties, .bytesize = buffer->size};
    CALL(cuGraphAddMemAllocNode(&node, graph, &after, after != NULL, &parameters),
         cudaGraphAddMemAllocNode(&node, graph, &after, after != NULL, (void *)&parameters));
    buffer->address = parameters.dptr;
    return node;
}

static CUgraphNode add_free(CUgraph graph, CUgraphNode after, CUdeviceptr address) {
#if CUDA_VERSION >= 12020
    if (one_in(2))
        return add_node(graph, after,
                        &(CUgraphNodeParams){CU_GRAPH_NODE_TYPE_MEM_FREE, .free = {address}});
#endif
    CUgraphNode node;
    CALL(cuGraphAddMemFreeNode(&node, graph, &after, after != NULL, address),
         cudaGraphAddMemFreeNode(&node, graph, &after, after != NULL, (void *)address));
    return node;
}

static CUgraph assemble(struct plan *plan) {
    CUgraph graph = new_graph();
    CUgraphNode last = NULL;
    for (struct buffer *buffer = plan->buffers; buffer < plan->buffers + plan->count; buffer++) {
        buffer->device = (int)below(device_count);
        last = add_allocation(graph, last, buffer);
        if (buffer > plan->buffers && buffer[-1].freed_by_next)
            last = add_free(graph, last, buffer[-1].address);
    }
    return graph;
}

static CUgraph maybe_nest(CUgraph graph) {
#if CUDA_VERSION >= 12090
    while (one_in(4)) {
        CUgraphNodeParams child = {CU_GRAPH_NODE_TYPE_GRAPH,
                                   .graph = {graph, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}};
        graph = new_graph();
        add_node(graph, NULL, &child);
    }
#endif
    return graph;
}

/* Destroys the graph too: an executable one must not need it. */
static CUgraphExec instantiate(CUgraph graph, bool auto_free) {
    CUgraphExec executable;
    CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {
        auto_free ? CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH : 0};
    extern CUresult cuGraphInstantiate_v2(CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t);
    if (!auto_free && one_in(3))
        CALL(cuGraphInstantiate_v2(&executable, graph, NULL, NULL, 0),
             cudaGraphInstantiate(&executable, graph, 0));
    else if (one_in(2))
        CALL(cuGraphInstantiateWithFlags(&executable, graph, parameters.flags),
             cudaGraphInstantiateWithFlags(&executable, graph, parameters.flags));
    else
        CALL(TWIN(cuGraphInstantiateWithParams)(&executable, graph, &parameters),
             TWIN(cudaGraphInstantiateWithParams)(&executable, graph, (void *)&parameters));
    CALL(cuGraphDestroy(graph), cudaGraphDestroy(graph));
    return executable;
}

static int launch(CUgraphExec executable) {
    CUstream stream = random_stream(NULL);
    return EITHER(TWIN(cuGraphLaunch)(executable, stream),
                  TWIN(cudaGraphLaunch)(executable, stream));
}

/* The items of an executable graph and of the buffers that it left have its plan as the detail. */
static void destroy_executable(struct item *item) {
    CALL(cuGraphExecDestroy(item->pointer), cudaGraphExecDestroy(item->pointer));
    struct plan *plan = item->detail;
    for (int i = 0; i < MAX_ITEMS; i++)
        if (items[i].detail == plan)
            items[i].detail = NULL;
    free(plan);
}

static void create_graph(void) {
    struct plan *plan = calloc(1, sizeof *plan);
    plan->count = 1 + (int)below(MAX_BUFFERS);
    plan->auto_free = one_in(2);
    for (int i = 0; i < plan->count; i++) {
        plan->buffers[i].size = random_size();
        plan->buffers[i].freed_by_next = i + 1 < plan->count && one_in(2);
    }
    CUgraph graph = maybe_nest(one_in(2) ? capture(plan) : assemble(plan));
    keep((struct item){destroy_executable, .pointer = instantiate(graph, plan->auto_free),
                       .detail = plan});
}

static void free_graph_buffer(struct item *item) {
    if (!one_in(3)) {
        free_now_or_in_order(item);
        return;
    }
    CUgraph graph = new_graph();
    add_free(graph, NULL, item->address);
    CUgraphExec executable = instantiate(graph, false);
    CHECK(launch(executable));
    CALL(cuGraphExecDestroy(executable), cudaGraphExecDestroy(executable));
}

static void launch_graph(void) {
    struct item *graph = pick(destroy_executable);
    if (!graph)
        return;
    struct plan *plan = graph->detail;
    for (struct item *left = items; left < items + MAX_ITEMS; left++) {
        if (left->give_back != free_graph_buffer || left->detail != plan)
            continue;
        if (!plan->auto_free) {
            EXPECT(CUDA_ERROR_INVALID_VALUE, launch(graph->pointer));
            return;
        }
        forget(left);
    }
    CHECK(launch(graph->pointer));
    struct charge *doomed = NULL;
    for (struct buffer *buffer = plan->buffers; buffer < plan->buffers + plan->count; buffer++) {
        struct charge *made = charge(&device_books[buffer->device], buffer->size);
        drop(doomed);
        doomed = buffer->freed_by_next ? made : NULL;
        if (!doomed)
            keep((struct item){free_graph_buffer, .address = buffer->address, .charges = {made},
                               .detail = plan});
    }
}

static void trim_graph_memory(void) {
    CALL(cuDeviceGraphMemTrim(current->device), cudaDeviceGraphMemTrim(current->device));
}
