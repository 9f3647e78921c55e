/* Building graphs. */
#include "driver.h"

static void release_node(void *self) {
    CUgraphNode node = self;
    if (node->work.type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        node->work.block->has_free_node = false;
    if (work_has_block(&node->work))
        graph_block_drop(node->work.block);
    if (node->work.type == CU_GRAPH_NODE_TYPE_GRAPH)
        object_delete(node->work.child);
    list_clear(&node->dependencies);
}

static void release_graph(void *self) {
    CUgraph graph = self;
    for (size_t i = 0; i < graph->nodes.count; i++)
        object_delete(graph->nodes.items[i]);
    list_clear(&graph->nodes);
    if (graph->instance)
        executable_forget_graph(graph->instance);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    ENTER();
    REQUIRE(graph && flags == 0, INVALID_VALUE);
    *graph = object_new(GRAPH, sizeof **graph, NULL, release_graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER();
    REQUIRE(object_is(graph, GRAPH) && !graph->embedded, INVALID_VALUE);
    FOR_EACH (struct capture *, capture, CAPTURE)
        REQUIRE(capture->graph != graph, ILLEGAL_STATE);
    object_delete(graph);
    return CUDA_SUCCESS;
}

CUgraphNode graph_add(CUgraph graph, const struct list *dependencies, struct work work) {
    CUgraphNode node = object_new(NODE, sizeof *node, NULL, release_node);
    node->graph = graph;
    node->work = work;
    if (work_has_block(&work))
        work.block->references++;
    if (work.type == CU_GRAPH_NODE_TYPE_GRAPH)
        work.child->embedded = true;
    list_add_all(&node->dependencies, dependencies);
    list_add(&graph->nodes, node);
    return node;
}

bool graph_has_memory_nodes(CUgraph graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct work *work = &((CUgraphNode)graph->nodes.items[i])->work;
        if (work_has_block(work) ||
            (work->type == CU_GRAPH_NODE_TYPE_GRAPH && graph_has_memory_nodes(work->child)))
            return true;
    }
    return false;
}

/* Appends a node after all that it depends on. */
void graph_add_with_ancestors(struct list *order, CUgraphNode node) {
    if (list_has(order, node))
        return;
    for (size_t i = 0; i < node->dependencies.count; i++)
        graph_add_with_ancestors(order, node->dependencies.items[i]);
    list_add(order, node);
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    ENTER();
    REQUIRE(object_is(graph, GRAPH), INVALID_VALUE);
    REQUIRE(!graph_has_memory_nodes(graph), NOT_SUPPORTED);
    TRY(cuGraphCreate(clone, 0));
    CUgraphNode *nodes = (CUgraphNode *)graph->nodes.items;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        struct work work = nodes[i]->work;
        if (work.type == CU_GRAPH_NODE_TYPE_GRAPH)
            TRY(cuGraphClone(&work.child, work.child));
        graph_add(*clone, &(struct list){0}, work);
    }
    CUgraphNode *copies = (CUgraphNode *)(*clone)->nodes.items;
    for (size_t to = 0; to < graph->nodes.count; to++)
        for (size_t from = 0; from < graph->nodes.count; from++)
            if (list_has(&nodes[to]->dependencies, nodes[from]))
                list_add(&copies[to]->dependencies, copies[from]);
    return CUDA_SUCCESS;
}

/* The arguments that all the calls which add a node have in common. */
struct site {
    CUgraphNode *node;
    CUgraph graph;
    struct list dependencies;
};

#define SITE ((struct site){node, graph, {(void **)dependencies, count}})

static bool belongs_to(CUgraphNode node, CUgraph graph) {
    return object_is(node, NODE) && node->graph == graph;
}

static CUresult check(struct site site) {
    REQUIRE(site.node && object_is(site.graph, GRAPH), INVALID_VALUE);
    REQUIRE(site.dependencies.items || site.dependencies.count == 0, INVALID_VALUE);
    for (size_t i = 0; i < site.dependencies.count; i++)
        REQUIRE(belongs_to(site.dependencies.items[i], site.graph), INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUresult add(struct site site, struct work work) {
    TRY(check(site));
    *site.node = graph_add(site.graph, &site.dependencies, work);
    return CUDA_SUCCESS;
}

static CUresult add_allocation(struct site site, const CUmemPoolProps *properties, size_t size,
                               CUdeviceptr *address) {
    TRY(check(site));
    REQUIRE(!site.graph->embedded, NOT_SUPPORTED);
    struct place place;
    struct work work = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
    TRY(place_of(&properties->location, properties->allocType, &place));
    TRY(graph_block_new(place, size, &work.block));
    *address = work.block->address;
    return add(site, work);
}

static CUresult add_free(struct site site, CUdeviceptr address) {
    TRY(check(site));
    REQUIRE(!site.graph->embedded, NOT_SUPPORTED);
    struct work work = {.type = CU_GRAPH_NODE_TYPE_MEM_FREE};
    TRY(graph_block_claim_free(address, &work.block));
    return add(site, work);
}

static CUresult add_child(struct site site, CUgraph child, bool move) {
    TRY(check(site));
    REQUIRE(object_is(child, GRAPH) && child != site.graph && !(move && child->embedded),
            INVALID_VALUE);
    if (!move)
        TRY(cuGraphClone(&child, child));
    return add(site, (struct work){CU_GRAPH_NODE_TYPE_GRAPH, .child = child});
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                             size_t count) {
    ENTER();
    return add(SITE, (struct work){.type = CU_GRAPH_NODE_TYPE_EMPTY});
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER();
    REQUIRE(parameters, INVALID_VALUE);
    return add(SITE, (struct work){.type = CU_GRAPH_NODE_TYPE_KERNEL});
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    ENTER();
    REQUIRE(parameters, INVALID_VALUE);
    return add_allocation(SITE, &parameters->poolProps, parameters->bytesize, &parameters->dptr);
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                               size_t count, CUdeviceptr address) {
    ENTER();
    return add_free(SITE, address);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                  size_t count, CUgraph child) {
    ENTER();
    return add_child(SITE, child, false);
}

#if CUDA_VERSION >= 12020
CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                        size_t count, CUgraphNodeParams *parameters) {
    ENTER();
    REQUIRE(parameters, INVALID_VALUE);
    switch (parameters->type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return add(SITE, (struct work){.type = parameters->type});
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return add_allocation(SITE, &parameters->alloc.poolProps, parameters->alloc.bytesize,
                              &parameters->alloc.dptr);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return add_free(SITE, parameters->free.dptr);
    case CU_GRAPH_NODE_TYPE_GRAPH:
#if CUDA_VERSION >= 12090
        if (parameters->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE)
            return add_child(SITE, parameters->graph.graph, true);
#endif
        return add_child(SITE, parameters->graph.graph, false);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}
#endif

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count) {
    ENTER();
    REQUIRE(object_is(graph, GRAPH) && (count == 0 || (from && to)), INVALID_VALUE);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(belongs_to(from[i], graph) && belongs_to(to[i], graph), INVALID_VALUE);
        struct list earlier = {0};
        graph_add_with_ancestors(&earlier, from[i]);
        bool makes_cycle = list_has(&earlier, to[i]);
        list_clear(&earlier);
        REQUIRE(!makes_cycle && !list_has(&to[i]->dependencies, from[i]), INVALID_VALUE);
        list_add(&to[i]->dependencies, from[i]);
    }
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12030
CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters) {
    return cuGraphAddNode(node, graph, dependencies, count, parameters);
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count) {
    return cuGraphAddDependencies(graph, from, to, count);
}
#endif

#if CUDA_VERSION >= 13040
CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters) {
    return cuGraphAddNode(node, graph, dependencies, count, parameters);
}
#endif
