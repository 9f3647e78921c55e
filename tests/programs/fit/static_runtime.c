// Goes on without a GPU if CUDA cannot start, as JAX does.
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) {
    void *block;
    puts(cudaMalloc(&block, 1 << 20) == cudaSuccess ? "on the GPU" : "on the processor");
    return 0;
}
