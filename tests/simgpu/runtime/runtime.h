/* The runtime's internals. It links no driver: like NVIDIA's, it finds each function through
 * cuGetProcAddress, by base name and at a fixed version. */
#pragma once

#include <cuda_runtime_api.h>

/* Makes cudaTypedefs.h declare the old signatures too. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>

#include "../common/generated.h"
#include "../common/machine.h"

#include <string.h>

/* Loads the driver if need be, and looks a function up for the caller's kind of default stream. */
cudaError_t driver_function(const char *name, int version, void *_Atomic cache[2], void **function);

/* Makes sure that the thread has a usable context, the primary one of device 0 by default. */
cudaError_t bind_context(void);

/* Drops the runtime's reference to each primary context that it has used. */
void release_primaries(void);

/* Restates an array's description in the driver's terms. */
cudaError_t describe_array(CUDA_ARRAY3D_DESCRIPTOR *shape,
                           const struct cudaChannelFormatDesc *channels, struct cudaExtent extent,
                           unsigned flags);

/* Keeps an error for cudaGetLastError, and returns it. */
cudaError_t remember(cudaError_t error);

/* The error codes that can arise have the same numbers in both APIs. */
#define CALL_(name, version, type, ...)                                                            \
    ({                                                                                             \
        static void *_Atomic cache_[2];                                                            \
        void *function_;                                                                           \
        cudaError_t error_ = driver_function(name, version, cache_, &function_);                   \
        error_ ? error_ : (cudaError_t)((type)function_)(__VA_ARGS__);                             \
    })

/* Calls the driver, with the signature that the function has had since that version. */
#define DRIVER(name, version, ...)                                                                 \
    remember(CALL_(#name, version, PFN_##name##_v##version, __VA_ARGS__))

/* The same, for a call that needs a context. */
#define IN_CONTEXT(name, version, ...)                                                             \
    remember(bind_context() ?: CALL_(#name, version, PFN_##name##_v##version, __VA_ARGS__))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudaError_t result_ = (call);                                                              \
        if (result_ != cudaSuccess)                                                                \
            return result_;                                                                        \
    } while (0)

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return remember(cudaErrorInvalidValue);                                                \
    } while (0)

/* Casts a pointer to the driver's twin of a runtime type. */
#define AS(type, pointer)                                                                          \
    ({                                                                                             \
        _Static_assert(sizeof(type) == sizeof *(pointer), "the two APIs' types differ");           \
        (type *)(pointer);                                                                         \
    })
