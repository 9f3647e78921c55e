// long_job ROUNDS PAUSE_US [WORKERS]: an early spike, a slow leak, failures that it gets over, and a
// last one that ends it. The file `progress` holds the number of finished rounds. With WORKERS, each
// round also forks so many, one after another. With -DON_GPU all of it happens on a GPU too.
#include "common.h"

#ifdef ON_GPU
#include <cuda.h>
#endif

enum { PAIRS_PER_ROUND = 500, LEAKED_BYTES = 4000, SPIKE_ROUND = 3 };

static void churn(void) {
    static uint32_t random = 1;
    for (int i = 0; i < PAIRS_PER_ROUND; i++) {
        random = random * 1664525 + 1013904223;
        free(malloc(1 + (random >> 20)));
    }
}

static void work_in_child(long round) {
    pid_t child = fork();
    if (child) {
        CHECK(exit_code(child) == 0);
        return;
    }
    free(malloc(round == 7 ? 200 * MIB : 5000));  // of a worker
    CHECK(malloc(300));                           // left by a worker
    exit(0);
}

#ifdef ON_GPU
static void use_gpu(long round, long round_count) {
    CUdeviceptr block, other;
    CUcontext context;
    if (round == 0) {
        CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    }
    size_t bytes = round == SPIKE_ROUND ? 15000 * MIB : (1 + round % 5) * MIB;
    CHECK(!cuMemAlloc(&block, bytes));  // passing on the GPU
    if (round % 100 == 50) {
        CHECK(cuMemAlloc(&other, 20000 * MIB) && !cuMemAlloc(&other, 100 * MIB) && !cuMemFree(other));
    }
    CHECK(!cuMemAlloc(&other, 256 << 10));  // leaks on the GPU
    if (round + 1 == round_count) {
        CHECK(cuMemAlloc(&other, 16300 * MIB));  // last failure
        exit(1);
    }
    CHECK(!cuMemFree(block));
}
#endif

int main(int argc, char **argv) {
    CHECK(argc > 2);
    int file = open("progress", O_RDWR | O_CREAT, 0600);
    CHECK(!ftruncate(file, sizeof(long)));
    volatile long *done = mmap(NULL, sizeof(long), PROT_WRITE, MAP_SHARED, file, 0);
    for (long round = 0, round_count = atol(argv[1]); round < round_count; *done = ++round) {
        if (round == SPIKE_ROUND) free(malloc(100 * MIB));  // spike
        churn();
        CHECK(malloc(LEAKED_BYTES));  // leaks on the host
        for (int i = argc > 3 ? atoi(argv[3]) : 0; i > 0; i--) work_in_child(round);
#ifdef ON_GPU
        use_gpu(round, round_count);
#endif
        if (atoi(argv[2])) usleep(atoi(argv[2]));
    }
}
