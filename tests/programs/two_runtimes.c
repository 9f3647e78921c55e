// Two plugins, each linked with a runtime of its own that needs no driver, as two CUDA versions are.
#include "common.h"

#if defined(RUNTIME)
int cudaGetDevice(int *device) { return *device = RUNTIME, 0; }
int cudaMalloc(void **block, size_t bytes) { return *block = (void *)(bytes + RUNTIME), 0; }
#elif defined(PLUGIN)
int cudaMalloc(void **, size_t);
size_t served_by(size_t bytes) {
    void *block;
    CHECK(!cudaMalloc(&block, bytes));
    return (size_t)block - bytes;
}
#else
int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        for (int i = 1; i < argc; i++) {
            size_t (*served_by)(size_t) = dlsym(dlopen(argv[i], RTLD_NOW), "served_by");
            CHECK(served_by((10 * i + round) * MIB) == (size_t)i - 1);
        }
    }
}
#endif
