// hold_gpu MIB: holds that much on the GPU and in touched host memory, until its input ends.
#include "common.h"

#include <cuda_runtime_api.h>

int main(int argc, char **argv) {
    void *block;
    CHECK(argc == 2);
    size_t bytes = atoi(argv[1]) * MIB;
    CHECK(!cudaMalloc(&block, bytes) && memset(malloc(bytes), 1, bytes));
    puts("holding");
    fflush(stdout);
    while (getchar() != EOF) {}
}
