/* Plain, pitched, managed and pinned memory, and copies. */
#include "runtime.h"

/* Unlike the driver, the runtime accepts a request for nothing. */
static cudaError_t nothing(void **pointer) {
    REQUIRE(pointer);
    *pointer = NULL;
    return bind_context();
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    if (size == 0)
        return nothing(pointer);
    return IN_CONTEXT(cuMemAlloc, 3020, AS(CUdeviceptr, pointer), size);
}

cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
    if (width == 0 || height == 0)
        return nothing(pointer);
    return IN_CONTEXT(cuMemAllocPitch, 3020, AS(CUdeviceptr, pointer), pitch, width, height, 4);
}

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *out, struct cudaExtent extent) {
    size_t rows;
    REQUIRE(out && !__builtin_mul_overflow(extent.height, extent.depth, &rows));
    *out = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return cudaMallocPitch(&out->ptr, &out->pitch, extent.width, rows);
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags) {
    if (size == 0)
        return nothing(pointer);
    return IN_CONTEXT(cuMemAllocManaged, 6000, AS(CUdeviceptr, pointer), size, flags);
}

cudaError_t cudaFree(void *pointer) {
    if (!pointer)
        return bind_context();
    return IN_CONTEXT(cuMemFree, 3020, (CUdeviceptr)pointer);
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    if (size == 0)
        return nothing(pointer);
    return IN_CONTEXT(cuMemHostAlloc, 2020, pointer, size, flags);
}

cudaError_t cudaMallocHost(void **pointer, size_t size) {
    return cudaHostAlloc(pointer, size, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void *pointer) {
    if (!pointer)
        return bind_context();
    return IN_CONTEXT(cuMemFreeHost, 2000, pointer);
}

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned flags) {
    return IN_CONTEXT(cuMemHostRegister, 6050, pointer, size, flags);
}

cudaError_t cudaHostUnregister(void *pointer) {
    return IN_CONTEXT(cuMemHostUnregister, 4000, pointer);
}

cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) {
    return IN_CONTEXT(cuMemHostGetDevicePointer, 3020, AS(CUdeviceptr, device), host, flags);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return IN_CONTEXT(cuMemGetInfo, 3020, free_bytes, total_bytes);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer) {
    REQUIRE(out);
    unsigned type, managed;
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *values[] = {&type, &managed, &out->device, &out->devicePointer, &out->hostPointer};
    TRY(DRIVER(cuPointerGetAttributes, 7000, 5, names, values, (CUdeviceptr)pointer));
    out->type = managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    return IN_CONTEXT(cuMemcpy, 4000, (CUdeviceptr)to, (CUdeviceptr)from, size);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return IN_CONTEXT(cuMemcpyAsync, 4000, (CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    return IN_CONTEXT(cuMemsetD8, 3020, (CUdeviceptr)to, value, size);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return IN_CONTEXT(cuMemsetD8Async, 3020, (CUdeviceptr)to, value, size, stream);
}
