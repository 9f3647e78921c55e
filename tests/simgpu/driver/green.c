/* Green contexts: a share of a device, which holds a reference to the primary context. */
#include "driver.h"

#if CUDA_VERSION >= 12040
struct CUgreenCtx_st {
    struct object object;
    CUcontext context;
};

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    REQUIRE(resource, INVALID_VALUE);
    REQUIRE(type == CU_DEV_RESOURCE_TYPE_SM, INVALID_RESOURCE_TYPE);
    int count;
    TRY(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    *resource = (CUdevResource){.type = type, .sm.smCount = count};
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *description, CUdevResource *resources,
                                   unsigned count) {
    static char any_share; /* No kernel runs, so shares do not differ. */
    REQUIRE(description && resources && count > 0, INVALID_VALUE);
    *description = (CUdevResourceDesc)&any_share;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc description, CUdevice device,
                          unsigned flags) {
    ENTER();
    REQUIRE(green && description && flags == CU_GREEN_CTX_DEFAULT_STREAM, INVALID_VALUE);
    CUcontext primary;
    TRY(cuDevicePrimaryCtxRetain(&primary, device));
    CUcontext context = context_new(device);
    context->parent = primary;
    context->active = true;
    *green = object_new(GREEN_CONTEXT, sizeof **green, NULL, NULL);
    (*green)->context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    ENTER();
    REQUIRE(object_is(green, GREEN_CONTEXT), INVALID_CONTEXT);
    REQUIRE(context, INVALID_VALUE);
    *context = green->context;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    ENTER();
    REQUIRE(object_is(green, GREEN_CONTEXT), INVALID_CONTEXT);
    CUcontext context = green->context;
    context->active = false;
    object_delete(green);
    return cuDevicePrimaryCtxRelease_v2(context->device);
}
#endif
