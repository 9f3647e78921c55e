// Leaks 64 MiB on the GPU and 1 MiB of pinned memory, and has its context end in the way that it is told.
#include "common.h"

#include <cuda.h>

static void release(void) { cuDevicePrimaryCtxRelease(0); }
static void reset(void) { cuDevicePrimaryCtxReset(0); }

static const char *way;
__attribute__((destructor)) static void at_unload(void) {
    if (!strcmp(way, "destructor")) release();
}

int main(int argc, char **argv) {
    CUcontext context;
    CUdeviceptr block;
    void *pinned;
    CHECK(argc == 2 && !cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(!cuCtxSetCurrent(context) && !cuMemAlloc(&block, 64 * MIB));
    CHECK(!cuMemHostAlloc(&pinned, MIB, 0));
    way = argv[1];
    if (!strcmp(way, "handler") || !strcmp(way, "exit")) atexit(release);
    if (!strcmp(way, "reset in handler")) atexit(reset);
    if (!strcmp(way, "release")) release();
    if (!strcmp(way, "reset")) reset();
    if (!strcmp(way, "exit")) exit(0);
}
