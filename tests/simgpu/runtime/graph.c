/* Graphs. CUDA 13 gave the plain names to the signatures with edge data, which 12 calls _v2. */
#include "runtime.h"

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags) {
    return IN_CONTEXT(cuGraphCreate, 10000, graph, flags);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return DRIVER(cuGraphDestroy, 10000, graph);
}

cudaError_t cudaGraphClone(cudaGraph_t *clone, cudaGraph_t graph) {
    return DRIVER(cuGraphClone, 10000, clone, graph);
}

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                  const cudaGraphNode_t *dependencies, size_t count) {
    return DRIVER(cuGraphAddEmptyNode, 10000, node, graph, dependencies, count);
}

cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                     const cudaGraphNode_t *dependencies, size_t count,
                                     struct cudaMemAllocNodeParams *parameters) {
    return DRIVER(cuGraphAddMemAllocNode, 11040, node, graph, dependencies, count,
                  AS(CUDA_MEM_ALLOC_NODE_PARAMS, parameters));
}

cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                    const cudaGraphNode_t *dependencies, size_t count,
                                    void *pointer) {
    return DRIVER(cuGraphAddMemFreeNode, 11040, node, graph, dependencies, count,
                  (CUdeviceptr)pointer);
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                       const cudaGraphNode_t *dependencies, size_t count,
                                       cudaGraph_t child) {
    return DRIVER(cuGraphAddChildGraphNode, 10000, node, graph, dependencies, count, child);
}

#if CUDART_VERSION < 13000
#if CUDART_VERSION >= 12020
cudaError_t cudaGraphAddNode(cudaGraphNode_t *node, cudaGraph_t graph,
                             const cudaGraphNode_t *dependencies, size_t count,
                             struct cudaGraphNodeParams *parameters) {
    return DRIVER(cuGraphAddNode, 12020, node, graph, dependencies, count,
                  AS(CUgraphNodeParams, parameters));
}
#endif

cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t *from,
                                     const cudaGraphNode_t *to, size_t count) {
    return DRIVER(cuGraphAddDependencies, 10000, graph, from, to, count);
}

cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t *from, cudaGraphNode_t *to,
                              size_t *count) {
    return DRIVER(cuGraphGetEdges, 10000, graph, from, to, count);
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t *nodes,
                                         size_t *count) {
    return DRIVER(cuGraphNodeGetDependencies, 10000, node, nodes, count);
}

#define WITH_EDGES(name) name##_v2
#else
#define WITH_EDGES(name) name
#endif

#if CUDART_VERSION >= 12030
cudaError_t WITH_EDGES(cudaGraphAddNode)(cudaGraphNode_t *node, cudaGraph_t graph,
                                         const cudaGraphNode_t *dependencies,
                                         const cudaGraphEdgeData *edges, size_t count,
                                         struct cudaGraphNodeParams *parameters) {
    return DRIVER(cuGraphAddNode, 12030, node, graph, dependencies,
                  AS(const CUgraphEdgeData, edges), count, AS(CUgraphNodeParams, parameters));
}

cudaError_t WITH_EDGES(cudaGraphAddDependencies)(cudaGraph_t graph, const cudaGraphNode_t *from,
                                                 const cudaGraphNode_t *to,
                                                 const cudaGraphEdgeData *edges, size_t count) {
    return DRIVER(cuGraphAddDependencies, 12030, graph, from, to, AS(const CUgraphEdgeData, edges),
                  count);
}

cudaError_t WITH_EDGES(cudaGraphGetEdges)(cudaGraph_t graph, cudaGraphNode_t *from,
                                          cudaGraphNode_t *to, cudaGraphEdgeData *edges,
                                          size_t *count) {
    return DRIVER(cuGraphGetEdges, 12030, graph, from, to, AS(CUgraphEdgeData, edges), count);
}

cudaError_t WITH_EDGES(cudaGraphNodeGetDependencies)(cudaGraphNode_t node, cudaGraphNode_t *nodes,
                                                     cudaGraphEdgeData *edges, size_t *count) {
    return DRIVER(cuGraphNodeGetDependencies, 12030, node, nodes, AS(CUgraphEdgeData, edges),
                  count);
}
#endif

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return DRIVER(cuGraphGetNodes, 10000, graph, nodes, count);
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, enum cudaGraphNodeType *type) {
    return DRIVER(cuGraphNodeGetType, 10000, node, AS(CUgraphNodeType, type));
}

cudaError_t cudaGraphMemAllocNodeGetParams(cudaGraphNode_t node,
                                           struct cudaMemAllocNodeParams *parameters) {
    return DRIVER(cuGraphMemAllocNodeGetParams, 11040, node,
                  AS(CUDA_MEM_ALLOC_NODE_PARAMS, parameters));
}

cudaError_t cudaGraphMemFreeNodeGetParams(cudaGraphNode_t node, void *pointer) {
    return DRIVER(cuGraphMemFreeNodeGetParams, 11040, node, pointer);
}

cudaError_t cudaGraphChildGraphNodeGetGraph(cudaGraphNode_t node, cudaGraph_t *graph) {
    return DRIVER(cuGraphChildGraphNodeGetGraph, 10000, node, graph);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return IN_CONTEXT(cuGraphInstantiateWithFlags, 11040, executable, graph, flags);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphInstantiateWithParams(cudaGraphExec_t *executable, cudaGraph_t graph,
                                           cudaGraphInstantiateParams *parameters) {
    return IN_CONTEXT(cuGraphInstantiateWithParams, 12000, executable, graph,
                      AS(CUDA_GRAPH_INSTANTIATE_PARAMS, parameters));
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
    return IN_CONTEXT(cuGraphUpload, 11010, executable, stream);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return IN_CONTEXT(cuGraphLaunch, 10000, executable, stream);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return DRIVER(cuGraphExecDestroy, 10000, executable);
}
