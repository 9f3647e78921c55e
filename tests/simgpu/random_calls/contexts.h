/* Contexts, and the many ways in which they end. */
#pragma once
#include "memory.h"

static size_t contexts_created;

static void make_current(struct context *context) {
    CALL(cuCtxSetCurrent(context->handle), cudaSetDevice(context->device));
    current = context;
}

static void began(struct context *context) {
    contexts_created++;
    make_current(context);
    CALL(cuStreamCreate(&context->stream, CU_STREAM_NON_BLOCKING),
         cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking));
}

static void ended(struct context *context) {
    for (struct item *item = items; item < items + MAX_ITEMS; item++) {
        if (item->owner != context)
            continue;
        if (item->give_back == unregister)
            free(item->pointer);
        forget(item);
    }
}

static void open_primary(int device) {
    struct context *context = &contexts[device];
    context->device = device;
    CALL(cuDevicePrimaryCtxRetain(&context->handle, device), cudaSetDevice(device));
    if (use_runtime)
        CHECK(cuCtxGetCurrent(&context->handle));
    began(context);
}

static void create_context(void) {
    struct context *context = &contexts[MAX_DEVICES + below(MAX_CONTEXTS - MAX_DEVICES)];
    if (use_runtime || context->handle)
        return;
    context->device = (int)below(device_count);
    CHECK(cuCtxSetCurrent(NULL)); /* Creation pushes, and the stack should not grow. */
#if CUDA_VERSION >= 13000
    CHECK(cuCtxCreate(&context->handle, NULL, 0, context->device));
#else
    CHECK(cuCtxCreate(&context->handle, 0, context->device));
#endif
    began(context);
}

/* Drops the last reference to a primary context, perhaps by way of a green one. */
static void release_primary(int device) {
#if CUDA_VERSION >= 12040
    if (one_in(2)) {
        CUdevResource share;
        CUdevResourceDesc description;
        CUgreenCtx green;
        CHECK(cuDeviceGetDevResource(device, &share, CU_DEV_RESOURCE_TYPE_SM));
        CHECK(cuDevResourceGenerateDesc(&description, &share, 1));
        CHECK(cuGreenCtxCreate(&green, description, device, CU_GREEN_CTX_DEFAULT_STREAM));
        CHECK(cuDevicePrimaryCtxRelease(device));
        allocate_plain();
        CHECK(cuGreenCtxDestroy(green));
        return;
    }
#endif
    CHECK(cuDevicePrimaryCtxRelease(device));
}

static void end_context(void) {
    struct context *context = current;
    bool primary = context < contexts + MAX_DEVICES;
    if (use_runtime) {
        CHECK(cudaDeviceReset());
    } else if (!primary) {
        CHECK(one_in(2) ? cuCtxDestroy(context->handle) : cuCtxDetach(context->handle));
    } else if (one_in(2)) {
        CHECK(cuDevicePrimaryCtxReset(context->device));
        CHECK(cuDevicePrimaryCtxRelease(context->device));
    } else {
        release_primary(context->device);
    }
    ended(context);
    context->handle = NULL;
    if (primary)
        open_primary(context->device);
}

/* Takes and drops a reference that is not the last, which must free nothing. */
static void borrow_context(void) {
    CUcontext handle;
    if (current < contexts + MAX_DEVICES) {
        CHECK(cuDevicePrimaryCtxRetain(&handle, current->device));
        CHECK(cuDevicePrimaryCtxRelease(current->device));
    } else {
        CHECK(cuCtxAttach(&handle, 0));
        CHECK(cuCtxDetach(handle));
    }
}
