/* Uses two GPUs, the heap, mappings, ranges and a child. export_mixed [CHURN_COUNT] */
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

void memhook_range_push(const char *name) __attribute__((weak));
void memhook_range_pop(void) __attribute__((weak));

void *weights, *scratch, *other;

__attribute__((noinline)) void load_weights(void) {
    if (cudaMalloc(&weights, 64 * MIB)) exit(1); /* weights */
}

__attribute__((noinline)) void run_step(size_t bytes) {
    if (cudaMalloc(&scratch, bytes)) exit(1); /* scratch */
    cudaFree(scratch);
}

int main(int count, char **words) {
    if (fork() == 0) _exit(malloc(3 * MIB) == NULL);
    wait(NULL);

    memhook_range_push("=1+1, \"load\"\n\033[2J");
    load_weights();
    memhook_range_pop();
    usleep(100000);
    memhook_range_push("train");
    for (size_t step = 1; step <= 3; step++) {
        memhook_range_push("step");
        run_step(step * 8 * MIB);
        memhook_range_pop();
    }
    memhook_range_pop();
    if (!cudaMalloc(&scratch, (size_t)1 << 40)) return 1; /* fails */
    cudaSetDevice(1);
    cudaMalloc(&other, 5 * MIB);

    char *pages = mmap(NULL, 8 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + MIB, 6 * MIB);
    munmap(mmap(NULL, 7 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 7 * MIB);

    for (long churn = count > 1 ? atol(words[1]) : 1000; churn > 0; churn--)
        free(malloc(churn == 700 ? 40 * MIB : 16 + churn % 512));
    return 0;
}
