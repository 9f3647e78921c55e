/* Initialisation, the lock, error texts and lookup by name. */
#include "driver.h"

/* build.py sets this for an older driver. */
#ifndef DRIVER_VERSION
#define DRIVER_VERSION CUDA_VERSION
#endif

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic bool ready;
static const char *current_call;

bool driver_ready(void) {
    return ready;
}

const char *driver_enter(const char *call) {
    pthread_mutex_lock(&lock);
    const char *outer_call = current_call;
    if (!outer_call)
        current_call = call;
    return outer_call;
}

void driver_leave(const char **outer_call) {
    current_call = *outer_call;
    pthread_mutex_unlock(&lock);
}

const char *driver_current_call(void) {
    return current_call;
}

static void disable_in_child(void) {
    ready = false;
}

static void start(void) {
    devices_discover();
    capacity_start();
    /* CUDA does not survive fork. This also keeps a child from writing its parent's ledger. */
    pthread_atfork(NULL, NULL, disable_in_child);
    ready = device_count() > 0;
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(flags == 0, INVALID_VALUE);
    pthread_once(&once, start);
    REQUIRE(device_count() > 0, NO_DEVICE);
    REQUIRE(ready, NOT_INITIALIZED);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    REQUIRE(version, INVALID_VALUE);
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error_name(error);
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    TRY(cuGetErrorName(error, text));
    if (error == CUDA_ERROR_OUT_OF_MEMORY)
        *text = "out of memory";
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
            INVALID_VALUE);
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *function = NULL;
    /* The entries of one name are in order of version, so the last that fits is the newest. */
    for (const struct entry_point *entry = entry_points; entry->name; entry++) {
        if (entry->since > DRIVER_VERSION || strcmp(entry->name, name) != 0)
            continue;
        if (entry->since <= version) {
            bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
            *function = per_thread ? entry->per_thread : entry->legacy;
        }
        found =
            *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    trace(*function ? "lookup" : "failed lookup", name);
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
