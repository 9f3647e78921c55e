/* What cuBLAS's handles cost. */
#include "check.h"

#include <cublasLt.h>
#include <cublas_v2.h>

static void each_handle_has_its_own_address_and_memory(void) {
    cublasHandle_t first, second;
    cublasLtHandle_t first_light, second_light;
    EQUAL(used_bytes(), 0);
    OK(cublasCreate(&first));
    size_t handle_bytes = used_bytes();
    EQUAL(handle_bytes >= 8 * MIB && handle_bytes <= 64 * MIB, 1);
    OK(cublasCreate(&second));
    OK(cublasLtCreate(&first_light));
    OK(cublasLtCreate(&second_light));
    EQUAL(first != second && first_light != second_light, 1);
    EQUAL(used_bytes(), 2 * handle_bytes);
    OK(cublasDestroy(first));
    EQUAL(used_bytes(), handle_bytes);
}

static void a_full_device_has_no_room_for_a_handle(void) {
    size_t free_bytes, total;
    void *all;
    cublasHandle_t handle;
    OK(cudaMemGetInfo(&free_bytes, &total));
    OK(cudaMalloc(&all, free_bytes));
    EQUAL(cublasCreate(&handle), CUBLAS_STATUS_ALLOC_FAILED);
}

int main(int argc, char **argv) {
    chosen = argv[argc - 1];
    RUN(each_handle_has_its_own_address_and_memory);
    RUN(a_full_device_has_no_room_for_a_handle);
    return 2;
}
