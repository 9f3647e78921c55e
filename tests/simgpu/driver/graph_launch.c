/* Executable graphs: a copy of a graph's work in an order that respects its dependencies. Where
 * those leave a choice, nodes run in the order in which they were added. */
#include "driver.h"

struct CUgraphExec_st {
    struct object object;
    CUgraph graph; /* Set while that graph is barred from a second instantiation. */
    struct work *steps;
    size_t count;
    cuuint64_t flags;
};

void executable_forget_graph(CUgraphExec executable) {
    executable->graph = NULL;
}

static void release(void *self) {
    CUgraphExec executable = self;
    for (size_t i = 0; i < executable->count; i++)
        if (work_has_block(&executable->steps[i]))
            graph_block_drop(executable->steps[i].block);
    free(executable->steps);
    if (executable->graph)
        executable->graph->instance = NULL;
}

static void append_step(CUgraphExec executable, struct work work) {
    executable->steps = reallocarray(executable->steps, executable->count + 1, sizeof work);
    if (!executable->steps)
        abort();
    executable->steps[executable->count++] = work;
    if (work_has_block(&work))
        work.block->references++;
}

static void append_graph(CUgraphExec executable, CUgraph graph) {
    struct list order = {0};
    for (size_t i = 0; i < graph->nodes.count; i++)
        graph_add_with_ancestors(&order, graph->nodes.items[i]);
    for (size_t i = 0; i < order.count; i++) {
        CUgraphNode node = order.items[i];
        if (node->work.type == CU_GRAPH_NODE_TYPE_GRAPH)
            append_graph(executable, node->work.child);
        else
            append_step(executable, node->work);
    }
    list_clear(&order);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    ENTER();
    REQUIRE(executable && object_is(graph, GRAPH) && !graph->embedded, INVALID_VALUE);
    REQUIRE(!graph->instance, NOT_SUPPORTED);
    *executable = object_new(EXECUTABLE, sizeof **executable, NULL, release);
    (*executable)->flags = flags;
    append_graph(*executable, graph);
    if (graph_has_memory_nodes(graph)) {
        graph->instance = *executable;
        (*executable)->graph = graph;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *error_node,
                               char *log, size_t log_size) {
    if (error_node)
        *error_node = NULL;
    if (log && log_size > 0)
        *log = '\0';
    return cuGraphInstantiateWithFlags(executable, graph, 0);
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *error_node,
                            char *log, size_t log_size) {
    return cuGraphInstantiate_v2(executable, graph, error_node, log, log_size);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    REQUIRE(parameters, INVALID_VALUE);
    CUresult result = cuGraphInstantiateWithFlags(executable, graph, parameters->flags);
    parameters->hErrNode_out = NULL;
    parameters->result_out =
        result == CUDA_SUCCESS ? CUDA_GRAPH_INSTANTIATE_SUCCESS : CUDA_GRAPH_INSTANTIATE_ERROR;
    return result;
}

CUresult cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t *flags) {
    ENTER();
    REQUIRE(object_is(executable, EXECUTABLE) && flags, INVALID_VALUE);
    *flags = executable->flags & ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER();
    REQUIRE(object_is(executable, EXECUTABLE), INVALID_VALUE);
    object_delete(executable);
    return CUDA_SUCCESS;
}

static bool is_unfreed(const struct work *step) {
    return step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && step->block->live;
}

static bool allocates_before(CUgraphExec executable, size_t end, const struct block *block) {
    for (size_t i = 0; i < end; i++)
        if (executable->steps[i].type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
            executable->steps[i].block == block)
            return true;
    return false;
}

/* Checks a launch and reserves its peak, so that it either runs whole or changes no book. */
static CUresult prepare(CUgraphExec executable) {
    long long growth[MAX_DEVICES] = {0}, peak[MAX_DEVICES] = {0};
    for (size_t i = 0; i < executable->count; i++) {
        const struct work *step = &executable->steps[i];
        if (!is_unfreed(step))
            continue;
        REQUIRE(executable->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, INVALID_VALUE);
        growth[step->block->place.device] -= (long long)step->block->size;
    }
    for (size_t i = 0; i < executable->count; i++) {
        const struct work *step = &executable->steps[i];
        if (!work_has_block(step))
            continue;
        CUdevice device = step->block->place.device;
        bool frees = step->type == CU_GRAPH_NODE_TYPE_MEM_FREE;
        REQUIRE(!frees || step->block->live || allocates_before(executable, i, step->block),
                INVALID_VALUE);
        growth[device] += frees ? -(long long)step->block->size : (long long)step->block->size;
        if (growth[device] > peak[device])
            peak[device] = growth[device];
    }
    for (CUdevice device = 0; device < device_count(); device++)
        TRY(graph_memory_make_room(device, (size_t)peak[device]));
    return CUDA_SUCCESS;
}

static CUresult check_submission(CUgraphExec executable, CUstream stream) {
    REQUIRE(object_is(executable, EXECUTABLE), INVALID_VALUE);
    TRY(stream_resolve_for_work(&stream));
    return stream->capture
               ? capture_violation(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
               : CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
    ENTER();
    return check_submission(executable, stream);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER();
    TRY(check_submission(executable, stream));
    TRY(prepare(executable));
    for (size_t i = 0; i < executable->count; i++)
        if (is_unfreed(&executable->steps[i]))
            graph_block_free(executable->steps[i].block);
    for (size_t i = 0; i < executable->count; i++)
        work_run(&executable->steps[i]);
    return CUDA_SUCCESS;
}
