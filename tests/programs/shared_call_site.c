/* One call site reaches malloc and then the driver, so the two have the same stack. */
#include <cuda.h>
#include <stdlib.h>

static void *volatile kept;

__attribute__((noinline)) static void either(void *function, size_t first, size_t second) {
    kept = ((void *(*)(size_t, size_t))function)(first, second);
}

__attribute__((noinline)) static void elsewhere(void) { kept = malloc(1); }

int main(int argc, char **argv) {
    CUcontext context;
    CUdeviceptr pointer;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    struct { void *function; size_t first; } calls[] = {{malloc, 100}, {cuMemAlloc, (size_t)&pointer}};
    for (int call = 0; call <= argc; call++) {
        either(calls[call].function, calls[call].first, 4 << 20);
        elsewhere();
    }
}
