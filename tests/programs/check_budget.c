/* Holds 100 MiB on GPU 0, 10 MiB on GPU 1 and 2 MB of heap. check_budget EXTRA_MIB [CHURN_COUNT] */
#include <cuda_runtime_api.h>
#include <stdlib.h>

int main(int count, char **words) {
    void *block, *volatile table = malloc(2000000);
    size_t extra_bytes = (size_t)atol(words[1]) << 20;
    if (cudaMalloc(&block, 100 << 20)) return 1;                  /* weights */
    if (extra_bytes && cudaMalloc(&block, extra_bytes)) return 1; /* extra */
    if (cudaSetDevice(1) || cudaMalloc(&block, 10 << 20)) return 1;
    for (long churn = count > 2 ? atol(words[2]) : 0; churn > 0; churn--)
        free(malloc(rand() % 4096));
    free(table);
    return 0;
}
