/* Streams. Work runs as it is submitted, so a stream is always idle. */
#include "driver.h"

static void release(void *self) {
    capture_abandon(self);
}

CUstream stream_new(CUcontext context, unsigned flags, int priority) {
    static unsigned long long last_id;
    CUstream stream = object_new(STREAM, sizeof *stream, context, release);
    stream->context = context;
    stream->flags = flags;
    stream->priority = priority;
    stream->id = ++last_id;
    return stream;
}

static CUstream per_thread_stream(CUcontext context) {
    FOR_EACH (CUstream, stream, STREAM) {
        if (stream->per_thread && stream->context == context &&
            pthread_equal(stream->thread, pthread_self()))
            return stream;
    }
    CUstream stream = stream_new(context, CU_STREAM_DEFAULT, 0);
    stream->per_thread = true;
    stream->thread = pthread_self();
    return stream;
}

CUresult stream_resolve(CUstream *stream) {
    if (!*stream)
        *stream = per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (*stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        REQUIRE(object_is(*stream, STREAM), INVALID_HANDLE);
        return CUDA_SUCCESS;
    }
    CUcontext context;
    TRY(context_current(&context));
    *stream = *stream == CU_STREAM_LEGACY ? context->legacy_stream : per_thread_stream(context);
    return CUDA_SUCCESS;
}

CUresult stream_resolve_for_work(CUstream *stream) {
    TRY(stream_resolve(stream));
    struct capture *blocking = capture_blocking(*stream);
    if (blocking)
        return capture_violation(blocking, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    REQUIRE(!(*stream)->capture || !(*stream)->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}

void synchronize(void) {
    counters.synchronizes++;
    pools_release_excess();
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *stream = stream_new(context, flags, priority);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER();
    REQUIRE(object_is(stream, STREAM), INVALID_HANDLE);
    object_delete(stream);
    return CUDA_SUCCESS;
}

static CUresult resolve_query(CUstream *stream, const void *out) {
    REQUIRE(out, INVALID_VALUE);
    return stream_resolve(stream);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER();
    TRY(resolve_query(&stream, context));
    *context = stream->context;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12050
CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    if (green)
        *green = NULL;
    return cuStreamGetCtx(stream, context);
}
#endif

#if CUDA_VERSION >= 12080
CUresult cuStreamGetDevice(CUstream stream, CUdevice *device) {
    ENTER();
    TRY(resolve_query(&stream, device));
    if (stream->capture)
        return capture_violation(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *device = stream->context->device;
    return CUDA_SUCCESS;
}
#endif

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
    ENTER();
    TRY(resolve_query(&stream, priority));
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
    ENTER();
    TRY(resolve_query(&stream, flags));
    *flags = stream->flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    ENTER();
    TRY(resolve_query(&stream, id));
    *id = stream->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    ENTER();
    TRY(stream_resolve_for_work(&stream));
    if (stream->capture)
        return capture_violation(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return capture_forbid_unsafe_call();
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER();
    TRY(cuStreamQuery(stream));
    synchronize();
    return CUDA_SUCCESS;
}
