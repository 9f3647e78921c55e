/* Stream-ordered allocation and pools. */
#include "runtime.h"

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream) {
    return IN_CONTEXT(cuMemAllocAsync, 11020, AS(CUdeviceptr, pointer), size, stream);
}

cudaError_t cudaMallocFromPoolAsync(void **pointer, size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
    return IN_CONTEXT(cuMemAllocFromPoolAsync, 11020, AS(CUdeviceptr, pointer), size, pool, stream);
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) {
    return IN_CONTEXT(cuMemFreeAsync, 11020, (CUdeviceptr)pointer, stream);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return DRIVER(cuDeviceGetDefaultMemPool, 11020, pool, device);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device) {
    return DRIVER(cuDeviceGetMemPool, 11020, pool, device);
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
    return DRIVER(cuDeviceSetMemPool, 11020, device, pool);
}

#if CUDART_VERSION >= 13000
cudaError_t cudaMemGetDefaultMemPool(cudaMemPool_t *pool, struct cudaMemLocation *location,
                                     enum cudaMemAllocationType type) {
    return DRIVER(cuMemGetDefaultMemPool, 13000, pool, AS(CUmemLocation, location),
                  (CUmemAllocationType)type);
}

cudaError_t cudaMemGetMemPool(cudaMemPool_t *pool, struct cudaMemLocation *location,
                              enum cudaMemAllocationType type) {
    return DRIVER(cuMemGetMemPool, 13000, pool, AS(CUmemLocation, location),
                  (CUmemAllocationType)type);
}

cudaError_t cudaMemSetMemPool(struct cudaMemLocation *location, enum cudaMemAllocationType type,
                              cudaMemPool_t pool) {
    return DRIVER(cuMemSetMemPool, 13000, AS(CUmemLocation, location), (CUmemAllocationType)type,
                  pool);
}
#endif

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
    return DRIVER(cuMemPoolCreate, 11020, pool, AS(const CUmemPoolProps, properties));
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
    return DRIVER(cuMemPoolDestroy, 11020, pool);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
    return DRIVER(cuMemPoolTrimTo, 11020, pool, keep);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
    return DRIVER(cuMemPoolGetAttribute, 11020, pool, (CUmemPool_attribute)attribute, value);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
    return DRIVER(cuMemPoolSetAttribute, 11020, pool, (CUmemPool_attribute)attribute, value);
}

cudaError_t cudaDeviceGraphMemTrim(int device) {
    return DRIVER(cuDeviceGraphMemTrim, 11040, device);
}

cudaError_t cudaDeviceGetGraphMemAttribute(int device, enum cudaGraphMemAttributeType attribute,
                                           void *value) {
    return DRIVER(cuDeviceGetGraphMemAttribute, 11040, device, (CUgraphMem_attribute)attribute,
                  value);
}

cudaError_t cudaDeviceSetGraphMemAttribute(int device, enum cudaGraphMemAttributeType attribute,
                                           void *value) {
    return DRIVER(cuDeviceSetGraphMemAttribute, 11040, device, (CUgraphMem_attribute)attribute,
                  value);
}
