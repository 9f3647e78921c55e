/* A program of named checks, each run in a process of its own: PROGRAM NAME. */
#pragma once
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

#define EQUAL(got, wanted)                                                                         \
    do {                                                                                           \
        long long got_ = (long long)(got), wanted_ = (long long)(wanted);                          \
        if (got_ != wanted_) {                                                                     \
            fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #got, got_,       \
                    wanted_);                                                                      \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#define OK(call) EQUAL(call, 0)

static const char *chosen;

#define RUN(check)                                                                                 \
    if (strcmp(chosen, #check) == 0)                                                               \
    return check(), 0

static inline size_t used_bytes(void) {
    size_t free_bytes, total;
    OK(cudaMemGetInfo(&free_bytes, &total));
    return total - free_bytes;
}
