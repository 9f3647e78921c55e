/* Finding the driver, leaving it at exit, versions and errors. */
#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static PFN_cuGetProcAddress_v12000 get_address;
static cudaError_t load_error = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;
static _Atomic bool is_unloaded;

/* NVIDIA's runtime does this from an exit handler too. If its reference to a primary context was
 * the last, that frees all the plain memory which the program left. */
static void unload(void) {
    release_primaries();
    is_unloaded = true;
}

static void load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 exported = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!exported)
        return;
    /* NVIDIA's runtime fetches the function through itself, and passes no status pointer. */
    void *function = NULL;
    if (exported("cuGetProcAddress", &function, 12000, 0, NULL) != CUDA_SUCCESS || !function)
        return;
    get_address = function;
    if (get_address("cuInit", &function, 2000, 0, NULL) != CUDA_SUCCESS || !function)
        return;
    load_error = (cudaError_t)((PFN_cuInit_v2000)function)(0);
    atexit(unload);
}

static cudaError_t load_once(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return load_error;
}

cudaError_t driver_function(const char *name, int version, void *_Atomic cache[2],
                            void **function) {
    if (is_unloaded)
        return cudaErrorCudartUnloading;
    *function = cache[per_thread_default];
    if (*function)
        return cudaSuccess;
    TRY(load_once());
    cuuint64_t flags = per_thread_default ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    TRY((cudaError_t)get_address(name, function, version, flags, NULL));
    cache[per_thread_default] = *function;
    return *function ? cudaSuccess : cudaErrorCallRequiresNewerDriver;
}

static cudaError_t entry_point(const char *name, void **function, int version,
                               unsigned long long flags,
                               enum cudaDriverEntryPointQueryResult *status) {
    TRY(remember(load_once()));
    if (flags == cudaEnableDefault && per_thread_default)
        flags = cudaEnablePerThreadDefaultStream;
    return remember((cudaError_t)get_address(name, function, version, flags,
                                             AS(CUdriverProcAddressQueryResult, status)));
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status) {
    return entry_point(name, function, CUDART_VERSION, flags, status);
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    return entry_point(name, function, (int)version, flags, status);
}
#endif

cudaError_t cudaDriverGetVersion(int *version) {
    REQUIRE(version);
    *version = 0;
    load_once();
    void *function = NULL;
    if (get_address)
        get_address("cuDriverGetVersion", &function, 2020, 0, NULL);
    return function ? (cudaError_t)((PFN_cuDriverGetVersion_v2020)function)(version) : cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    REQUIRE(version);
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t remember(cudaError_t error) {
    if (error != cudaSuccess)
        last_error = error;
    return error;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    return error_name(error) ?: "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}
