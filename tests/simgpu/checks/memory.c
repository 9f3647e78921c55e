/* The lifetime of memory, as NVIDIA documents it. */
#include "check.h"

#include <dlfcn.h>
#include <unistd.h>
#include <sys/wait.h>

static const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location = {CU_MEM_LOCATION_TYPE_DEVICE}};

static void copies_are_real(void) {
    char *first, *second, text[6];
    OK(cudaMalloc((void **)&first, 6));
    OK(cudaMallocAsync((void **)&second, 6, NULL));
    OK(cudaMemcpy(first, "hello", 6, cudaMemcpyHostToDevice));
    OK(cudaMemset(first, 'j', 1));
    OK(cudaMemcpyAsync(second, first, 6, cudaMemcpyDeviceToDevice, NULL));
    OK(cudaMemcpy(text, second, 6, cudaMemcpyDeviceToHost));
    OK(strcmp(text, "jello"));
    EQUAL(cudaMemset(first, 0, 7), cudaErrorInvalidValue);
}

static void a_full_device_refuses(void) {
    size_t free_bytes, total;
    void *all, *more;
    OK(cudaMemGetInfo(&free_bytes, &total));
    OK(cudaMalloc(&all, free_bytes));
    EQUAL(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
    EQUAL(cudaGetLastError(), cudaErrorMemoryAllocation);
    OK(cudaFree(all));
    EQUAL(cudaFree(all), cudaErrorInvalidValue);
    OK(cudaMalloc(&more, 1));
}

static void a_pool_keeps_its_threshold(void) {
    cudaMemPool_t pool;
    void *block;
    uint64_t bytes = 32 * MIB;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
    OK(cudaMallocAsync(&block, 70 * MIB, NULL));
    OK(cudaFreeAsync(block, NULL));
    EQUAL(used_bytes(), 96 * MIB);
    OK(cudaDeviceSynchronize());
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &bytes));
    EQUAL(bytes, 32 * MIB);
    OK(cudaMemPoolTrimTo(pool, 0));
    EQUAL(used_bytes(), 0);
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &bytes));
    EQUAL(bytes, 96 * MIB);
}

static void mappings_alias_and_keep_memory(void) {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    EQUAL(used_bytes(), 0);
    OK(cuMemCreate(&handle, 2 * MIB, &on_device, 0));
    OK(cuMemAddressReserve(&range, 4 * MIB, 0, 0, 0));
    OK(cuMemMap(range, 2 * MIB, 0, handle, 0));
    OK(cuMemMap(range + 2 * MIB, 2 * MIB, 0, handle, 0));
    OK(cuMemRelease(handle));
    EQUAL(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemsetD8(range, 7, 1));
    EQUAL(*(char *)(range + 2 * MIB), 7);
    EQUAL(cuMemUnmap(range, 3 * MIB), CUDA_ERROR_INVALID_VALUE);
    EQUAL(used_bytes(), 2 * MIB);
    OK(cuMemUnmap(range, 4 * MIB));
    EQUAL(used_bytes(), 0);
}

static void a_reset_spares_pools_and_handles(void) {
    void *plain, *pooled;
    CUmemGenericAllocationHandle handle;
    OK(cudaMalloc(&plain, MIB));
    OK(cudaMallocAsync(&pooled, MIB, NULL));
    OK(cuMemCreate(&handle, 2 * MIB, &on_device, 0));
    OK(cudaDeviceReset());
    CUdeviceptr address;
    EQUAL(cuMemAlloc(&address, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    EQUAL(used_bytes(), 34 * MIB);
    EQUAL(cudaFree(plain), cudaErrorInvalidValue);
    OK(cudaFree(pooled));
}

static void another_process_shares_bytes(void) {
    int ends[2], status;
    char *block;
    cudaIpcMemHandle_t handle;
    OK(pipe(ends));
    if (fork() == 0) {
        close(ends[1]);
        EQUAL(read(ends[0], &handle, sizeof handle), sizeof handle);
        OK(cudaIpcOpenMemHandle((void **)&block, handle, cudaIpcMemLazyEnablePeerAccess));
        EQUAL(used_bytes(), 0);
        OK(cudaMemcpy(block + 1, block, 1, cudaMemcpyDeviceToDevice));
        _exit(cudaIpcCloseMemHandle(block));
    }
    OK(cudaMalloc((void **)&block, 2));
    OK(cudaMemset(block, 9, 1));
    OK(cudaIpcGetMemHandle(&handle, block));
    EQUAL(write(ends[1], &handle, sizeof handle), sizeof handle);
    wait(&status);
    OK(status);
    EQUAL(block[1], 9);
}

static void a_forked_child_has_no_cuda(void) {
    int status;
    void *block;
    OK(cudaMalloc(&block, 1));
    if (fork() == 0)
        exit(cudaMalloc(&block, 1));
    wait(&status);
    EQUAL(WEXITSTATUS(status), cudaErrorInitializationError);
}

static void after_the_runtimes_exit_handler(void) {
    unsigned flags;
    int active;
    void *block;
    if (cuDevicePrimaryCtxGetState(0, &flags, &active) || active ||
        cudaMalloc(&block, 1) != cudaErrorCudartUnloading)
        _exit(1);
}

static void the_runtime_releases_its_context_at_exit(void) {
    void *block;
    atexit(after_the_runtimes_exit_handler);
    OK(cudaMalloc(&block, 3 * MIB));
    OK(cudaMallocAsync(&block, 5 * MIB, NULL));
    OK(cudaMallocHost(&block, 7 * MIB));
}

static void *look_up(const char *name, int version, cuuint64_t flags) {
    void *function;
    OK(cuGetProcAddress(name, &function, version, flags, NULL));
    return function;
}

static void lookup_follows_version_and_flags(void) {
    const struct {
        const char *name;
        int version, flags;
        const char *symbol;
    } cases[] = {
        {"cuMemAlloc", 2000, 0, "cuMemAlloc"},
        {"cuMemAlloc", 3020, 2, "cuMemAlloc_v2"},
        {"cuMemAllocAsync", 12000, 1, "cuMemAllocAsync"},
        {"cuMemAllocAsync", 11020, 2, "cuMemAllocAsync_ptsz"},
        {"cuMemcpyHtoD", 12000, 2, "cuMemcpyHtoD_v2_ptds"},
        {"cuGetProcAddress", 11030, 0, "cuGetProcAddress"},
        {"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"},
        {"cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset"},
        {"cuCtxCreate", 11040, 0, "cuCtxCreate_v3"},
    };
    void *driver = dlopen("libcuda.so", RTLD_NOW);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        void *function = look_up(cases[i].name, cases[i].version, cases[i].flags);
        EQUAL(function != NULL, 1);
        EQUAL(function, dlsym(driver, cases[i].symbol));
    }
    EQUAL(look_up("cuMemAllocAsync", 11010, 0), NULL);
    EQUAL(look_up("cuMemAlloc_v2", 12000, 0), NULL);
    void *function;
    OK(cudaGetDriverEntryPoint("cuMemCreate", &function, cudaEnableDefault, NULL));
    EQUAL(function, dlsym(driver, "cuMemCreate"));
}

/* Not a check: prints what each device is, takes 5 MiB on the first, and waits for its input. */
static void hold(void) {
    int count;
    void *block;
    OK(cudaMalloc(&block, 5 * MIB));
    OK(cudaGetDeviceCount(&count));
    for (int device = 0; device < count; device++) {
        char bus[16];
        CUuuid uuid;
        OK(cuDeviceGetPCIBusId(bus, sizeof bus, device));
        OK(cuDeviceGetUuid(&uuid, device));
        printf("%s/%d ", bus, uuid.bytes[15]);
    }
    printf("%zu\n", used_bytes() / MIB);
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
    chosen = argv[argc - 1];
    RUN(copies_are_real);
    RUN(a_full_device_refuses);
    RUN(a_pool_keeps_its_threshold);
    RUN(mappings_alias_and_keep_memory);
    RUN(a_reset_spares_pools_and_handles);
    RUN(another_process_shares_bytes);
    RUN(a_forked_child_has_no_cuda);
    RUN(the_runtime_releases_its_context_at_exit);
    RUN(lookup_follows_version_and_flags);
    RUN(hold);
    return 2;
}
