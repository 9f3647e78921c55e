/* Events. They complete at once; during capture they carry dependencies between streams. */
#include "driver.h"

#include <time.h>

struct CUevent_st {
    struct object object;
    double recorded_ms;
    cuuint64_t capture_id; /* Of the capture that it was last recorded in, or 0. */
    struct list frontier;
};

static void release(void *self) {
    list_clear(&((CUevent)self)->frontier);
}

static struct capture *capture_of(CUevent event) {
    FOR_EACH (struct capture *, capture, CAPTURE) {
        if (capture->id == event->capture_id)
            return capture;
    }
    return NULL;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(event, INVALID_VALUE);
    *event = object_new(EVENT, sizeof **event, context, release);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    ENTER();
    REQUIRE(object_is(event, EVENT), INVALID_HANDLE);
    object_delete(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    ENTER();
    REQUIRE(object_is(event, EVENT), INVALID_HANDLE);
    TRY(stream_resolve_for_work(&stream));
    if (stream->capture && flags == CU_EVENT_RECORD_EXTERNAL)
        return capture_add(stream, (struct work){.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD});
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->recorded_ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    event->capture_id = stream->capture ? stream->capture->id : 0;
    list_clear(&event->frontier);
    list_add_all(&event->frontier, &stream->frontier);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER();
    REQUIRE(object_is(event, EVENT), INVALID_HANDLE);
    TRY(stream_resolve_for_work(&stream));
    if (stream->capture && flags == CU_EVENT_WAIT_EXTERNAL)
        return capture_add(stream, (struct work){.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT});
    struct capture *capture = capture_of(event);
    if (!capture)
        return CUDA_SUCCESS;
    if (stream == stream->context->legacy_stream)
        return capture_violation(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture)
        return capture_violation(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    stream->capture = capture;
    list_add_all(&stream->frontier, &event->frontier);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    ENTER();
    REQUIRE(object_is(event, EVENT), INVALID_HANDLE);
    struct capture *capture = capture_of(event);
    return capture ? capture_violation(capture, CUDA_ERROR_CAPTURED_EVENT)
                   : capture_forbid_unsafe_call();
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER();
    TRY(cuEventQuery(event));
    synchronize();
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER();
    REQUIRE(milliseconds, INVALID_VALUE);
    REQUIRE(object_is(start, EVENT) && object_is(end, EVENT), INVALID_HANDLE);
    REQUIRE(start->recorded_ms > 0 && end->recorded_ms > 0, INVALID_HANDLE);
    *milliseconds = (float)(end->recorded_ms - start->recorded_ms);
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12080
CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
#endif
