/* Streams, their capture, and events. */
#include "runtime.h"

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return IN_CONTEXT(cuStreamCreateWithPriority, 5050, stream, flags, priority);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return IN_CONTEXT(cuStreamCreate, 2000, stream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return DRIVER(cuStreamDestroy, 4000, stream);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
    return IN_CONTEXT(cuStreamGetPriority, 5050, stream, priority);
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags) {
    return IN_CONTEXT(cuStreamGetFlags, 5050, stream, flags);
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *device) {
    return IN_CONTEXT(cuStreamGetDevice, 12080, stream, device);
}
#endif

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return IN_CONTEXT(cuStreamQuery, 2000, stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return IN_CONTEXT(cuStreamSynchronize, 2000, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return IN_CONTEXT(cuStreamWaitEvent, 3020, stream, event, flags);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return IN_CONTEXT(cuLaunchHostFunc, 10000, stream, function, data);
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void *data,
                                  unsigned flags) {
    REQUIRE(callback && flags == 0);
    TRY(cudaStreamQuery(stream)); /* Fails during capture, as this call must. */
    callback(stream, cudaSuccess, data);
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    return DRIVER(cuThreadExchangeStreamCaptureMode, 10010, AS(CUstreamCaptureMode, mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return IN_CONTEXT(cuStreamBeginCapture, 10010, stream, (CUstreamCaptureMode)mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return IN_CONTEXT(cuStreamEndCapture, 10000, stream, graph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return IN_CONTEXT(cuStreamIsCapturing, 10000, stream, AS(CUstreamCaptureStatus, status));
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **frontier,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    return IN_CONTEXT(cuStreamGetCaptureInfo, 12030, stream, AS(CUstreamCaptureStatus, status),
                      AS(cuuint64_t, id), graph, frontier, AS(const CUgraphEdgeData *, edges),
                      count);
}
#else
cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                        unsigned long long *id, cudaGraph_t *graph,
                                        const cudaGraphNode_t **frontier, size_t *count) {
    return IN_CONTEXT(cuStreamGetCaptureInfo, 11030, stream, AS(CUstreamCaptureStatus, status),
                      AS(cuuint64_t, id), graph, frontier, count);
}
#endif

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return IN_CONTEXT(cuEventCreate, 2000, event, flags);
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return DRIVER(cuEventDestroy, 4000, event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return IN_CONTEXT(cuEventRecord, 2000, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return IN_CONTEXT(cuEventRecordWithFlags, 11010, event, stream, flags);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return DRIVER(cuEventQuery, 2000, event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return DRIVER(cuEventSynchronize, 2000, event);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return DRIVER(cuEventElapsedTime, 2000, milliseconds, start, end);
}
