/* The cuBLAS calls whose results PyTorch reads. All others succeed and compute nothing. */
#include <cublas_v2.h>

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    static char any_handle;
    *handle = (cublasHandle_t)&any_handle;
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
