/* Obeys lines of "COMMAND NUMBER" on stdin, and answers each, so that a test sets the pace. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 3, SLOTS = 64 };
static void *shared[SLOTS];

/* Threads free each other's blocks, so any event that is read out of order shows in the totals. */
static void *churn(void *count) {
    for (size_t i = 0; i < (size_t)count; i++)
        free(__atomic_exchange_n(&shared[i % SLOTS], malloc(16 + i * 7 % 999), __ATOMIC_ACQ_REL));
    return NULL;
}

int main(int argc, char **argv) {
    (void)argc;
    char command[16];
    size_t number;
    void *volatile on_heap = NULL;
    void *on_gpu = NULL;
    pthread_t threads[THREADS];
    setbuf(stdout, NULL);
    puts("ready");
    while (scanf("%15s %zu", command, &number) == 2) {
        if (!strcmp(command, "heap")) on_heap = malloc(number); /* heap block */
        if (!strcmp(command, "free")) free(on_heap);
        if (!strcmp(command, "device")) cudaSetDevice(number);
        if (!strcmp(command, "gpu")) cudaMalloc(&on_gpu, number); /* gpu block */
        if (!strcmp(command, "gpu-free")) cudaFree(on_gpu);
        if (!strcmp(command, "exec")) execv(argv[0], argv);
        if (!strcmp(command, "churn")) {
            for (int t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, churn, (void *)number);
            for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
        }
        puts("ready");
    }
}
