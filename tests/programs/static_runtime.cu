// With the runtime linked in, no exported cudaMalloc is ever called. Prints the bytes that it held.
#include <cstdio>

__global__ void touch(char *block) { *block = 1; }

int main() {
    const size_t plain_bytes = (100 << 20) + 1, ordered_bytes = 50 << 20;
    char *plain, *ordered;
    if (cudaMalloc(&plain, plain_bytes) || cudaMallocAsync(&ordered, ordered_bytes, 0)) return 1;
    touch<<<1, 1>>>(plain);
    if (cudaFreeAsync(ordered, 0) || cudaFree(plain)) return 1;
    std::printf("%zu\n", plain_bytes + ordered_bytes);
}
