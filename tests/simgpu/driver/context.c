/* Contexts. A destroyed one stays allocated, since other threads may still have it current. */
#include "driver.h"

#define MAX_DEPTH 64

static CUcontext primaries[MAX_DEVICES];
static __thread CUcontext stack[MAX_DEPTH];
static __thread int depth;

CUcontext context_top(void) {
    return depth ? stack[depth - 1] : NULL;
}

CUresult context_current(CUcontext *context) {
    CUcontext top = context_top();
    REQUIRE(top, INVALID_CONTEXT);
    *context = top->parent ? top->parent : top;
    REQUIRE(top->active && (*context)->active, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

CUcontext context_new(CUdevice device) {
    CUcontext context = object_new(CONTEXT, sizeof *context, NULL, NULL);
    context->device = device;
    return context;
}

static CUresult activate(CUcontext context) {
    if (context->active)
        return CUDA_SUCCESS;
    REQUIRE(capacity_add_context(context->device), OUT_OF_MEMORY);
    context->active = true;
    context->legacy_stream = stream_new(context, CU_STREAM_DEFAULT, 0);
    counters.contexts_created++;
    ledger_forget_releases();
    return CUDA_SUCCESS;
}

static void deactivate(CUcontext context) {
    if (!context->active)
        return;
    objects_delete_owned_by(context);
    capacity_remove_context(context->device);
    context->active = false;
}

static CUresult primary_of(CUdevice device, CUcontext *context) {
    REQUIRE(device_exists(device), INVALID_DEVICE);
    if (!primaries[device]) {
        primaries[device] = context_new(device);
        primaries[device]->primary = true;
    }
    *context = primaries[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    TRY(primary_of(device, context));
    TRY(activate(*context));
    (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER();
    CUcontext context;
    TRY(primary_of(device, &context));
    REQUIRE(context->references > 0, INVALID_CONTEXT);
    if (--context->references == 0) {
        ledger_set_releasing(true);
        deactivate(context);
        ledger_set_releasing(false);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    ENTER();
    CUcontext context;
    TRY(primary_of(device, &context));
    deactivate(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return cuDevicePrimaryCtxReset_v2(device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER();
    REQUIRE(flags && active, INVALID_VALUE);
    CUcontext context;
    TRY(primary_of(device, &context));
    *flags = context->flags;
    *active = context->active;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    ENTER();
    CUcontext context;
    TRY(primary_of(device, &context));
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device) {
    ENTER();
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    CUcontext context = context_new(device);
    context->flags = flags;
    context->references = 1;
    TRY(activate(context));
    *out = context;
    return cuCtxPushCurrent_v2(context);
}

CUresult cuCtxCreate_v3(CUcontext *out, CUexecAffinityParam *affinities, int count, unsigned flags,
                        CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

#if CUDA_VERSION >= 12050
CUresult cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}
#endif

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER();
    REQUIRE(object_is(context, CONTEXT) && context->active, INVALID_CONTEXT);
    REQUIRE(!context->primary && !context->parent, INVALID_CONTEXT);
    deactivate(context);
    if (context == context_top())
        depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) {
    return cuCtxDestroy_v2(context);
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags) {
    ENTER();
    REQUIRE(context && flags == 0, INVALID_VALUE);
    TRY(context_current(context));
    REQUIRE(!(*context)->primary, INVALID_CONTEXT);
    (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context) {
    ENTER();
    REQUIRE(context && context == context_top() && context->active, INVALID_CONTEXT);
    REQUIRE(!context->primary && !context->parent, INVALID_CONTEXT);
    return --context->references == 0 ? cuCtxDestroy_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    REQUIRE(driver_ready(), NOT_INITIALIZED);
    REQUIRE(context, INVALID_VALUE);
    *context = context_top();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    REQUIRE(!context || object_is(context, CONTEXT), INVALID_CONTEXT);
    if (depth > 0)
        depth--;
    if (context)
        stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER();
    REQUIRE(object_is(context, CONTEXT), INVALID_CONTEXT);
    REQUIRE(depth < MAX_DEPTH, INVALID_VALUE);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER();
    REQUIRE(depth > 0, INVALID_CONTEXT);
    if (context)
        *context = context_top();
    depth--;
    return CUDA_SUCCESS;
}

/* NULL stands for the current context. */
static CUresult resolve(CUcontext *context) {
    if (!*context)
        *context = context_top();
    REQUIRE(object_is(*context, CONTEXT), INVALID_CONTEXT);
    REQUIRE((*context)->active || (*context)->primary, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

static CUresult device_of(CUcontext context, CUdevice *device) {
    ENTER();
    REQUIRE(device, INVALID_VALUE);
    TRY(resolve(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

static CUresult synchronize_context(CUcontext context) {
    TRY(resolve(&context));
    TRY(capture_forbid_in_context(context));
    synchronize();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return device_of(NULL, device);
}

CUresult cuCtxSynchronize(void) {
    ENTER();
    return synchronize_context(NULL);
}

#if CUDA_VERSION >= 13000
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    return device_of(context, device);
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    ENTER();
    return synchronize_context(context);
}
#endif

CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return CUDA_SUCCESS;
}
