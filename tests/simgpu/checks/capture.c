/* Stream capture and graphs, as NVIDIA documents them. */
#include "check.h"

#include <pthread.h>

static cudaStream_t stream;
static cudaGraph_t graph;

static void begin(enum cudaStreamCaptureMode mode) {
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, mode));
}

static void end_spoilt(void) {
    enum cudaStreamCaptureStatus status;
    OK(cudaStreamIsCapturing(stream, &status));
    EQUAL(status, cudaStreamCaptureStatusInvalidated);
    EQUAL(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    EQUAL(graph, NULL);
}

static void *query_pool(void *relax) {
    CUmemoryPool pool;
    cuuint64_t bytes;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (relax)
        OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    return (void *)cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
}

static void *query_pool_elsewhere(int relax) {
    pthread_t thread;
    void *result;
    OK(pthread_create(&thread, NULL, query_pool, relax ? &thread : NULL));
    OK(pthread_join(thread, &result));
    return result;
}

static void allocating(void) {
    void *block;
    begin(cudaStreamCaptureModeThreadLocal);
    EQUAL(cudaMalloc(&block, 1), cudaErrorStreamCaptureUnsupported);
    end_spoilt();
}

static void querying_a_pool_from_another_thread(void) {
    begin(cudaStreamCaptureModeGlobal);
    EQUAL(query_pool_elsewhere(0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    end_spoilt();
}

static void asking_for_the_streams_device(void) {
    CUdevice device;
    begin(cudaStreamCaptureModeRelaxed);
    EQUAL(cuStreamGetDevice(stream, &device), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    end_spoilt();
}

static void synchronizing(void) {
    begin(cudaStreamCaptureModeRelaxed);
    EQUAL(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported);
    end_spoilt();
}

static void using_the_legacy_stream(void) {
    char byte;
    begin(cudaStreamCaptureModeRelaxed);
    EQUAL(cudaMemsetAsync(&byte, 0, 1, NULL), cudaErrorStreamCaptureImplicit);
    end_spoilt();
}

static void leaving_a_stream_unjoined(void) {
    cudaStream_t side;
    cudaEvent_t event;
    char byte;
    begin(cudaStreamCaptureModeGlobal);
    OK(cudaStreamCreate(&side));
    OK(cudaEventCreate(&event));
    OK(cudaEventRecord(event, stream));
    OK(cudaStreamWaitEvent(side, event, 0));
    OK(cudaMemsetAsync(&byte, 0, 1, side));
    EQUAL(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureUnjoined);
}

static void queries_leave_a_capture_alone(void) {
    CUcontext context;
    CUdevice device;
    CUstreamCaptureStatus status;
    begin(cudaStreamCaptureModeGlobal);
    OK(cuStreamGetCtx(stream, &context));
    OK(cuCtxGetDevice(&device));
    EQUAL(cuStreamIsCapturing(NULL, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    OK(query_pool_elsewhere(1));
    OK(cudaStreamEndCapture(stream, &graph));
    begin(cudaStreamCaptureModeThreadLocal);
    OK(query_pool_elsewhere(0));
    OK(cudaStreamEndCapture(stream, &graph));
}

static void a_graph_allocates_at_launch(void) {
    char *block;
    cudaGraphExec_t executable, second;
    begin(cudaStreamCaptureModeGlobal);
    OK(cudaMallocAsync((void **)&block, MIB, stream));
    OK(cudaMemsetAsync(block, 5, 1, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    EQUAL(cudaGraphInstantiate(&second, graph, 0), cudaErrorNotSupported);
    EQUAL(used_bytes(), 0);
    EQUAL(cudaFree(block), cudaErrorInvalidValue);
    OK(cudaGraphLaunch(executable, stream));
    EQUAL(*block, 5);
    EQUAL(cudaGraphLaunch(executable, stream), cudaErrorInvalidValue);
    OK(cudaFree(block));
    EQUAL(used_bytes(), 32 * MIB);
    OK(cudaDeviceGraphMemTrim(0));
    EQUAL(used_bytes(), 0);
}

static void a_graph_can_be_inspected(void) {
    CUdeviceptr block, freed;
    begin(cudaStreamCaptureModeGlobal);
    OK(cuMemAllocAsync(&block, 1234, stream));
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamEndCapture(stream, &graph));

    CUgraph parent, child;
    CUgraphNode holder, nodes[3], from, to;
    OK(cuGraphCreate(&parent, 0));
    EQUAL(cuGraphAddChildGraphNode(&holder, parent, NULL, 0, graph), CUDA_ERROR_NOT_SUPPORTED);
    CUgraphNodeParams moved = {CU_GRAPH_NODE_TYPE_GRAPH,
                               .graph = {graph, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}};
    OK(cuGraphAddNode_v2(&holder, parent, NULL, NULL, 0, &moved));
    OK(cuGraphChildGraphNodeGetGraph(holder, &child));

    size_t count = 3;
    OK(cuGraphGetNodes(child, nodes, &count));
    EQUAL(count, 2);
    EQUAL(nodes[2], NULL);
    OK(cuGraphGetEdges_v2(child, NULL, NULL, NULL, &count));
    EQUAL(count, 1);
    OK(cuGraphGetEdges_v2(child, &from, &to, NULL, &count));
    CUgraphNodeType type;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    OK(cuGraphNodeGetType(to, &type));
    EQUAL(type, CU_GRAPH_NODE_TYPE_MEM_FREE);
    OK(cuGraphMemAllocNodeGetParams(from, &allocation));
    OK(cuGraphMemFreeNodeGetParams(to, &freed));
    EQUAL(allocation.bytesize, 1234);
    EQUAL(allocation.dptr, block);
    EQUAL(freed, block);
}

int main(int argc, char **argv) {
    chosen = argv[argc - 1];
    RUN(allocating);
    RUN(querying_a_pool_from_another_thread);
    RUN(asking_for_the_streams_device);
    RUN(synchronizing);
    RUN(using_the_legacy_stream);
    RUN(leaving_a_stream_unjoined);
    RUN(queries_leave_a_capture_alone);
    RUN(a_graph_allocates_at_launch);
    RUN(a_graph_can_be_inspected);
    return 2;
}
