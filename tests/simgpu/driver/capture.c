/* Stream capture, and the calls that it forbids. */
#include "driver.h"

#include <stdio.h>

static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult capture_violation(struct capture *capture, CUresult error) {
    fprintf(stderr, "simgpu: %s is illegal during stream capture: %s\n", driver_current_call(),
            error_name(error));
    counters.capture_violations++;
    capture->invalidated = true;
    return error;
}

/* The rule is the one in the documentation of cuThreadExchangeStreamCaptureMode. */
static bool restricts_this_thread(const struct capture *capture) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_forbid_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    FOR_EACH (struct capture *, capture, CAPTURE) {
        if (restricts_this_thread(capture))
            result = capture_violation(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult capture_forbid_in_context(CUcontext context) {
    CUresult result = CUDA_SUCCESS;
    FOR_EACH (struct capture *, capture, CAPTURE) {
        if (capture->origin->context == context)
            result = capture_violation(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

/* The legacy stream waits for its context's blocking streams, which it cannot while one captures.
 */
struct capture *capture_blocking(CUstream stream) {
    if (!object_first(CAPTURE) || stream != stream->context->legacy_stream)
        return NULL;
    FOR_EACH (CUstream, other, STREAM) {
        if (other->capture && other->context == stream->context &&
            other->flags != CU_STREAM_NON_BLOCKING)
            return other->capture;
    }
    return NULL;
}

CUresult capture_add(CUstream stream, struct work work) {
    CUgraphNode node = graph_add(stream->capture->graph, &stream->frontier, work);
    list_clear(&stream->frontier);
    list_add(&stream->frontier, node);
    return CUDA_SUCCESS;
}

static void release(void *self) {
    struct capture *capture = self;
    FOR_EACH (CUstream, stream, STREAM) {
        if (stream->capture != capture)
            continue;
        stream->capture = NULL;
        list_clear(&stream->frontier);
    }
    if (capture->graph)
        object_delete(capture->graph);
}

void capture_abandon(CUstream stream) {
    if (stream->capture && stream->capture->origin == stream)
        object_delete(stream->capture);
    list_clear(&stream->frontier);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    static cuuint64_t last_id;
    ENTER();
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    TRY(stream_resolve(&stream));
    REQUIRE(stream != stream->context->legacy_stream, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    struct capture *capture = object_new(CAPTURE, sizeof *capture, NULL, release);
    capture->origin = stream;
    capture->mode = mode;
    capture->thread = pthread_self();
    capture->id = ++last_id;
    stream->capture = capture;
    return cuGraphCreate(&capture->graph, 0);
}

CUresult cuStreamBeginCapture(CUstream stream) {
    return cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

/* Whether the origin has waited for all the work of the other streams in its capture. */
static bool is_joined(const struct capture *capture) {
    struct list awaited = {0};
    for (size_t i = 0; i < capture->origin->frontier.count; i++)
        graph_add_with_ancestors(&awaited, capture->origin->frontier.items[i]);
    size_t count = awaited.count;
    FOR_EACH (CUstream, stream, STREAM) {
        if (stream->capture == capture)
            list_add_all(&awaited, &stream->frontier);
    }
    bool joined = awaited.count == count;
    list_clear(&awaited);
    return joined;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER();
    TRY(stream_resolve(&stream));
    struct capture *capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    if (capture->origin != stream)
        return capture_violation(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return capture_violation(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    CUresult result = CUDA_SUCCESS;
    if (capture->invalidated)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    else if (!is_joined(capture))
        result = capture_violation(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    if (graph)
        *graph = result == CUDA_SUCCESS ? capture->graph : NULL;
    if (graph && *graph)
        capture->graph = NULL;
    object_delete(capture);
    return result;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **frontier, size_t *count) {
    ENTER();
    REQUIRE(status, INVALID_VALUE);
    TRY(stream_resolve(&stream));
    REQUIRE(!capture_blocking(stream), STREAM_CAPTURE_IMPLICIT); /* The capture is unharmed. */
    struct capture *capture = stream->capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capture)
        return CUDA_SUCCESS;
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph;
    if (frontier)
        *frontier = (const CUgraphNode *)stream->frontier.items;
    if (count)
        *count = stream->frontier.count;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
    return cuStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}

#if CUDA_VERSION >= 12030
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **frontier,
                                   const CUgraphEdgeData **edges, size_t *count) {
    if (edges)
        *edges = NULL; /* All edges are of the default kind. */
    return cuStreamGetCaptureInfo_v2(stream, status, id, graph, frontier, count);
}
#endif

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo(stream, status, NULL);
}
