// Makes megabytes of host events, then allocates 32 MiB on the GPU.
#include "common.h"

#include <cuda_runtime_api.h>

int main(void) {
    static void *slots[4096];
    void *block;
    for (int i = 0; i < 1000000; i++) {
        void **slot = &slots[rand() % 4096];
        free(*slot);
        *slot = malloc(rand() % 1000);
    }
    CHECK(!cudaMalloc(&block, 32 * MIB));
    puts("done");
}
