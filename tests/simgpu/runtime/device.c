/* Devices and their primary contexts. */
#include "runtime.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic CUcontext primaries[MAX_DEVICES];

/* The runtime holds one reference to a primary context, and revives it after a reset. */
static cudaError_t activate_locked(int device) {
    CUcontext context;
    TRY(DRIVER(cuDevicePrimaryCtxRetain, 7000, &context, device));
    if (primaries[device])
        return DRIVER(cuDevicePrimaryCtxRelease, 7000, device);
    primaries[device] = context;
    return cudaSuccess;
}

static cudaError_t activate(int device) {
    unsigned flags;
    int active;
    TRY(DRIVER(cuDevicePrimaryCtxGetState, 7000, device, &flags, &active));
    if (active && primaries[device])
        return cudaSuccess;
    pthread_mutex_lock(&lock);
    cudaError_t error = activate_locked(device);
    pthread_mutex_unlock(&lock);
    return error;
}

void release_primaries(void) {
    for (int device = 0; device < MAX_DEVICES; device++)
        if (primaries[device])
            DRIVER(cuDevicePrimaryCtxRelease, 7000, device);
}

cudaError_t cudaSetDevice(int device) {
    TRY(activate(device));
    return DRIVER(cuCtxSetCurrent, 4000, primaries[device]);
}

cudaError_t bind_context(void) {
    CUcontext context;
    TRY(DRIVER(cuCtxGetCurrent, 4000, &context));
    if (!context)
        return cudaSetDevice(0);
    for (int device = 0; device < MAX_DEVICES; device++)
        if (context == primaries[device])
            return activate(device);
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    REQUIRE(device);
    CUcontext context;
    TRY(DRIVER(cuCtxGetCurrent, 4000, &context));
    *device = 0;
    return context ? DRIVER(cuCtxGetDevice, 2000, device) : cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    int device;
    TRY(cudaGetDevice(&device));
    return DRIVER(cuDevicePrimaryCtxReset, 7000, device);
}

cudaError_t cudaDeviceSynchronize(void) {
    return IN_CONTEXT(cuCtxSynchronize, 2000);
}

cudaError_t cudaGetDeviceCount(int *count) {
    REQUIRE(count);
    *count = 0;
    return DRIVER(cuDeviceGetCount, 2000, count);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return DRIVER(cuDeviceGetAttribute, 2000, value, (CUdevice_attribute)attribute, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int length, int device) {
    return DRIVER(cuDeviceGetPCIBusId, 4010, text, length, device);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    return DRIVER(cuDeviceCanAccessPeer, 4000, can, device, peer);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return IN_CONTEXT(cuCtxGetStreamPriorityRange, 5050, least, greatest);
}

static int attribute(int device, enum cudaDeviceAttr name) {
    int value = 0;
    cudaDeviceGetAttribute(&value, name, device);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    REQUIRE(out);
    memset(out, 0, sizeof *out);
    TRY(DRIVER(cuDeviceGetName, 2000, out->name, sizeof out->name, device));
    TRY(DRIVER(cuDeviceTotalMem, 3020, &out->totalGlobalMem, device));
    TRY(DRIVER(cuDeviceGetUuid, 11040, &out->uuid, device));
    out->major = attribute(device, cudaDevAttrComputeCapabilityMajor);
    out->minor = attribute(device, cudaDevAttrComputeCapabilityMinor);
    out->multiProcessorCount = attribute(device, cudaDevAttrMultiProcessorCount);
    out->warpSize = attribute(device, cudaDevAttrWarpSize);
    out->maxThreadsPerBlock = attribute(device, cudaDevAttrMaxThreadsPerBlock);
    out->maxThreadsPerMultiProcessor = attribute(device, cudaDevAttrMaxThreadsPerMultiProcessor);
    out->maxBlocksPerMultiProcessor = attribute(device, cudaDevAttrMaxBlocksPerMultiprocessor);
    out->maxThreadsDim[0] = attribute(device, cudaDevAttrMaxBlockDimX);
    out->maxThreadsDim[1] = attribute(device, cudaDevAttrMaxBlockDimY);
    out->maxThreadsDim[2] = attribute(device, cudaDevAttrMaxBlockDimZ);
    out->maxGridSize[0] = attribute(device, cudaDevAttrMaxGridDimX);
    out->maxGridSize[1] = attribute(device, cudaDevAttrMaxGridDimY);
    out->maxGridSize[2] = attribute(device, cudaDevAttrMaxGridDimZ);
    out->sharedMemPerBlock = attribute(device, cudaDevAttrMaxSharedMemoryPerBlock);
    out->sharedMemPerBlockOptin = attribute(device, cudaDevAttrMaxSharedMemoryPerBlockOptin);
    out->sharedMemPerMultiprocessor =
        attribute(device, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    out->regsPerBlock = attribute(device, cudaDevAttrMaxRegistersPerBlock);
    out->regsPerMultiprocessor = attribute(device, cudaDevAttrMaxRegistersPerMultiprocessor);
    out->l2CacheSize = attribute(device, cudaDevAttrL2CacheSize);
    out->unifiedAddressing = attribute(device, cudaDevAttrUnifiedAddressing);
    out->managedMemory = attribute(device, cudaDevAttrManagedMemory);
    out->canMapHostMemory = attribute(device, cudaDevAttrCanMapHostMemory);
    out->memoryPoolsSupported = attribute(device, cudaDevAttrMemoryPoolsSupported);
    out->pciBusID = attribute(device, cudaDevAttrPciBusId);
    return cudaSuccess;
}
