/* Looking into graphs. */
#include "driver.h"

/* The convention of every call here that returns an array: with none to fill, it gives the count.
 */
static CUresult copy_out(const struct list *list, CUgraphNode *out, size_t *count) {
    REQUIRE(count, INVALID_VALUE);
    for (size_t i = 0; out && i < *count; i++)
        out[i] = i < list->count ? list->items[i] : NULL;
    if (!out || list->count < *count)
        *count = list->count;
    return CUDA_SUCCESS;
}

static CUresult copy_out_and_clear(struct list *list, CUgraphNode *out, size_t *count) {
    CUresult result = copy_out(list, out, count);
    list_clear(list);
    return result;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER();
    REQUIRE(object_is(graph, GRAPH), INVALID_VALUE);
    return copy_out(&graph->nodes, nodes, count);
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER();
    REQUIRE(object_is(graph, GRAPH), INVALID_VALUE);
    struct list roots = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        if (node->dependencies.count == 0)
            list_add(&roots, node);
    }
    return copy_out_and_clear(&roots, nodes, count);
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) {
    ENTER();
    REQUIRE(object_is(graph, GRAPH) && count && !from == !to, INVALID_VALUE);
    size_t edges = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        for (size_t j = 0; j < node->dependencies.count; j++, edges++) {
            if (!from || edges >= *count)
                continue;
            from[edges] = node->dependencies.items[j];
            to[edges] = node;
        }
    }
    for (size_t i = edges; from && i < *count; i++)
        from[i] = to[i] = NULL;
    if (!from || edges < *count)
        *count = edges;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *nodes, size_t *count) {
    ENTER();
    REQUIRE(object_is(node, NODE), INVALID_VALUE);
    return copy_out(&node->dependencies, nodes, count);
}

CUresult cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode *nodes, size_t *count) {
    ENTER();
    REQUIRE(object_is(node, NODE), INVALID_VALUE);
    struct list dependents = {0};
    for (size_t i = 0; i < node->graph->nodes.count; i++) {
        CUgraphNode other = node->graph->nodes.items[i];
        if (list_has(&other->dependencies, node))
            list_add(&dependents, other);
    }
    return copy_out_and_clear(&dependents, nodes, count);
}

#if CUDA_VERSION >= 12030
static CUresult with_default_edges(CUresult result, CUgraphEdgeData *edges, const size_t *count) {
    if (result == CUDA_SUCCESS && edges)
        memset(edges, 0, *count * sizeof *edges);
    return result;
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to,
                            CUgraphEdgeData *edges, size_t *count) {
    REQUIRE(from || !edges, INVALID_VALUE);
    return with_default_edges(cuGraphGetEdges(graph, from, to, count), edges, count);
}

CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edges,
                                       size_t *count) {
    REQUIRE(nodes || !edges, INVALID_VALUE);
    return with_default_edges(cuGraphNodeGetDependencies(node, nodes, count), edges, count);
}

CUresult cuGraphNodeGetDependentNodes_v2(CUgraphNode node, CUgraphNode *nodes,
                                         CUgraphEdgeData *edges, size_t *count) {
    REQUIRE(nodes || !edges, INVALID_VALUE);
    return with_default_edges(cuGraphNodeGetDependentNodes(node, nodes, count), edges, count);
}
#endif

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    ENTER();
    REQUIRE(object_is(node, NODE) && type, INVALID_VALUE);
    *type = node->work.type;
    return CUDA_SUCCESS;
}

static bool is_of_type(CUgraphNode node, CUgraphNodeType type) {
    return object_is(node, NODE) && node->work.type == type;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    ENTER();
    REQUIRE(is_of_type(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC) && parameters, INVALID_VALUE);
    const struct block *block = node->work.block;
    *parameters = (CUDA_MEM_ALLOC_NODE_PARAMS){.bytesize = block->size, .dptr = block->address};
    parameters->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    parameters->poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    parameters->poolProps.location.id = block->place.device;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address) {
    ENTER();
    REQUIRE(is_of_type(node, CU_GRAPH_NODE_TYPE_MEM_FREE) && address, INVALID_VALUE);
    *address = node->work.block->address;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
    ENTER();
    REQUIRE(is_of_type(node, CU_GRAPH_NODE_TYPE_GRAPH) && graph, INVALID_VALUE);
    *graph = node->work.child;
    return CUDA_SUCCESS;
}
