// Allocates 2^n MiB by the nth route to the driver, on device 1, and frees it all from device 0.
#include "common.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

typedef CUresult (*Allocate)(CUdeviceptr *, size_t);
typedef CUresult (*LookUp4)(const char *, void **, int, cuuint64_t);
typedef CUresult (*LookUp5)(const char *, void **, int, cuuint64_t, void *);

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *routes[9], *own4, *own5;
    LookUp4 look_up4 = dlsym(driver, "cuGetProcAddress");
    LookUp5 look_up5 = dlsym(driver, "cuGetProcAddress_v2");
    CHECK(!cudaSetDevice(1) && !cudaFree(NULL));
    routes[0] = cuMemAlloc;
    routes[1] = dlsym(driver, "cuMemAlloc_v2");
    routes[2] = dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
    CHECK(!look_up4("cuMemAlloc", &routes[3], 11030, 0));
    CHECK(!look_up5("cuMemAlloc", &routes[4], 12000, 0, NULL));
    CHECK(!look_up5("cuGetProcAddress", &own4, 11030, 0, NULL));
    CHECK(!((LookUp4)own4)("cuMemAlloc", &routes[5], 3020, 2));
    CHECK(!look_up4("cuGetProcAddress", &own5, 12000, 0));
    CHECK(!((LookUp5)own5)("cuMemAlloc", &routes[6], 3020, 0, NULL));
    CHECK(!cudaGetDriverEntryPointByVersion("cuMemAlloc", &routes[7], 12000, 0, NULL));
    routes[8] = cudaMalloc;

    CUdeviceptr blocks[9];
    for (int i = 0; i < 9; i++) CHECK(!((Allocate)routes[i])(&blocks[i], MIB << i));
    CHECK(!cudaSetDevice(0));
    for (int i = 0; i < 9; i++) CHECK(!cudaFree((void *)blocks[i]));
    CHECK(!dlerror());
}
