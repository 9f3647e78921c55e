/* The cuBLAS calls whose results PyTorch reads. All others succeed and compute nothing. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>

/* Public reports give 8 to 64 MiB and a little more. No block of PyTorch's has this size. */
#define HANDLE_BYTES ((8 << 20) + (128 << 10))

/* PyTorch keeps one workspace for each handle, and tells handles apart by their address. */
struct cublasContext {
    void *device_memory;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    cublasHandle_t created = malloc(sizeof *created);
    if (!created || cudaMalloc(&created->device_memory, HANDLE_BYTES) != cudaSuccess) {
        free(created);
        return CUBLAS_STATUS_ALLOC_FAILED;
    }
    *handle = created;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    cudaFree(handle->device_memory);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    *mode = CUBLAS_DEFAULT_MATH;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t *mode) {
    *mode = CUBLAS_POINTER_MODE_HOST;
    return CUBLAS_STATUS_SUCCESS;
}
