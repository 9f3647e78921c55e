// A graph that allocates 64 MiB is launched once, and ends with no hook told, as it may with its
// context. An empty graph then gets the same handle, and is launched too.
#include "common.h"

#include <cuda.h>

// The C library's own dlsym gives the driver's function, where the preload's gives a hook.
static CUresult destroy_unseen(CUgraphExec executable) {
    void *(*libc_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    return ((CUresult(*)(CUgraphExec))libc_dlsym(driver, "cuGraphExecDestroy"))(executable);
}

int main(void) {
    CUcontext context;
    CUstream stream;
    CUdeviceptr block;
    CUgraph allocating, empty;
    CUgraphExec old, new = NULL;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) && !cuGraphCreate(&empty, 0));
    CHECK(!cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(!cuMemAllocAsync(&block, 64 * MIB, stream) && !cuMemFreeAsync(block, stream));
    CHECK(!cuStreamEndCapture(stream, &allocating));
    CHECK(!cuGraphInstantiateWithFlags(&old, allocating, 0) && !cuGraphLaunch(old, stream));
    CHECK(!destroy_unseen(old));

    for (int attempt = 0; attempt < 100 && new != old; attempt++)
        CHECK(!cuGraphInstantiateWithFlags(&new, empty, 0));
    CHECK(new == old && !cuGraphLaunch(new, stream));
}
