// Makes the requests that its arguments name, in turn, and exits with the status that they give.
//   gpu=N, managed=N, heap=N, map=N, huge=N   ask for N MiB; a request may fail
//   free      frees the last block on the GPU       churn=N   makes N small host and GPU blocks
//   fail=N    fails N times on the GPU              exit=N, abort
#include "common.h"

#include <cuda_runtime_api.h>

static void churn(size_t count) {
    for (void *block; count--;) {
        free(malloc(1 + rand() % 5000));
        if (!cudaMalloc(&block, 1 + rand() % 100000)) cudaFree(block);
    }
}

static void map(size_t bytes, int flags) {
    mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

int main(int count, char **words) {
    void *block = NULL, *last = NULL, *volatile on_heap;
    CHECK(!cudaFree(NULL));
    for (int i = 1; i < count; i++) {
        char step[16];
        size_t number = 0;
        sscanf(words[i], "%15[a-z]=%zu", step, &number);
        size_t bytes = number * MIB;
        if (!strcmp(step, "gpu") && !cudaMalloc(&block, bytes)) last = block; /* on the GPU */
        if (!strcmp(step, "managed")) cudaMallocManaged(&block, bytes, cudaMemAttachGlobal);
        if (!strcmp(step, "heap")) on_heap = malloc(bytes); /* on the heap */
        if (!strcmp(step, "map")) map(bytes, 0);
        if (!strcmp(step, "huge")) map(bytes, MAP_HUGETLB);
        if (!strcmp(step, "free")) cudaFree(last);
        if (!strcmp(step, "churn")) churn(number);
        if (!strcmp(step, "fail")) while (number--) cudaMalloc(&block, 5000 * MIB);
        if (!strcmp(step, "exit")) return number;
        if (!strcmp(step, "abort")) abort();
    }
    (void)on_heap;
}
