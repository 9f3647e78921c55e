/* Memory from other processes and other APIs. */
#include "runtime.h"

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
    return IN_CONTEXT(cuIpcGetMemHandle, 4010, AS(CUipcMemHandle, handle), (CUdeviceptr)pointer);
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags) {
    CUipcMemHandle copy;
    memcpy(&copy, &handle, sizeof copy);
    return IN_CONTEXT(cuIpcOpenMemHandle, 11000, AS(CUdeviceptr, pointer), copy, flags);
}

cudaError_t cudaIpcCloseMemHandle(void *pointer) {
    return IN_CONTEXT(cuIpcCloseMemHandle, 4010, (CUdeviceptr)pointer);
}

cudaError_t cudaMemPoolExportToShareableHandle(void *descriptor, cudaMemPool_t pool,
                                               enum cudaMemAllocationHandleType type,
                                               unsigned flags) {
    return DRIVER(cuMemPoolExportToShareableHandle, 11020, descriptor, pool,
                  (CUmemAllocationHandleType)type, flags);
}

cudaError_t cudaMemPoolImportFromShareableHandle(cudaMemPool_t *pool, void *descriptor,
                                                 enum cudaMemAllocationHandleType type,
                                                 unsigned flags) {
    return DRIVER(cuMemPoolImportFromShareableHandle, 11020, pool, descriptor,
                  (CUmemAllocationHandleType)type, flags);
}

cudaError_t cudaMemPoolExportPointer(struct cudaMemPoolPtrExportData *data, void *pointer) {
    return DRIVER(cuMemPoolExportPointer, 11020, AS(CUmemPoolPtrExportData, data),
                  (CUdeviceptr)pointer);
}

cudaError_t cudaMemPoolImportPointer(void **pointer, cudaMemPool_t pool,
                                     struct cudaMemPoolPtrExportData *data) {
    return DRIVER(cuMemPoolImportPointer, 11020, AS(CUdeviceptr, pointer), pool,
                  AS(CUmemPoolPtrExportData, data));
}

cudaError_t cudaImportExternalMemory(cudaExternalMemory_t *memory,
                                     const struct cudaExternalMemoryHandleDesc *description) {
    REQUIRE(description);
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC restated = {.type =
                                                     (CUexternalMemoryHandleType)description->type,
                                                 .handle.fd = description->handle.fd,
                                                 .size = description->size};
    return IN_CONTEXT(cuImportExternalMemory, 10000, AS(CUexternalMemory, memory), &restated);
}

cudaError_t cudaDestroyExternalMemory(cudaExternalMemory_t memory) {
    return IN_CONTEXT(cuDestroyExternalMemory, 10000, (CUexternalMemory)memory);
}

cudaError_t cudaExternalMemoryGetMappedBuffer(void **pointer, cudaExternalMemory_t memory,
                                              const struct cudaExternalMemoryBufferDesc *buffer) {
    REQUIRE(buffer);
    CUDA_EXTERNAL_MEMORY_BUFFER_DESC restated = {.offset = buffer->offset, .size = buffer->size};
    return IN_CONTEXT(cuExternalMemoryGetMappedBuffer, 10000, AS(CUdeviceptr, pointer),
                      (CUexternalMemory)memory, &restated);
}

cudaError_t cudaExternalMemoryGetMappedMipmappedArray(
    cudaMipmappedArray_t *mipmap, cudaExternalMemory_t memory,
    const struct cudaExternalMemoryMipmappedArrayDesc *description) {
    REQUIRE(description);
    CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC restated = {.offset = description->offset,
                                                          .numLevels = description->numLevels};
    TRY(describe_array(&restated.arrayDesc, &description->formatDesc, description->extent,
                       description->flags));
    return IN_CONTEXT(cuExternalMemoryGetMappedMipmappedArray, 10000, AS(CUmipmappedArray, mipmap),
                      (CUexternalMemory)memory, &restated);
}
