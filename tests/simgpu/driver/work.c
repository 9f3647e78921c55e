/* Copies, fills and host functions, which are real, and kernels, which compute nothing. */
#include "driver.h"

static void fill(char *to, unsigned value, size_t width, size_t count) {
    if (width == 1) {
        memset(to, (int)value, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * width, &value, width);
}

void work_run(const struct work *work) {
    switch (work->type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        memmove((void *)work->copy.to, (void *)work->copy.from, work->copy.size);
        break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
        fill((char *)work->fill.to, work->fill.value, work->fill.width, work->fill.count);
        break;
    case CU_GRAPH_NODE_TYPE_HOST:
        work->host.fn(work->host.userData);
        break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        graph_block_allocate(work->block);
        break;
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        graph_block_free(work->block);
        break;
    default:
        break;
    }
}

/* A range that starts in a block must end in it. Any other is taken for pageable host memory. */
static bool in_bounds(CUdeviceptr address, size_t size) {
    struct block *block = block_overlapping(address, 1);
    if (!block || block->kind == MAPPING || block->kind == HOST_REGISTERED)
        return address || !size;
    return size <= block->address + block->size - address;
}

static CUresult admit(const char *call, CUstream stream, struct work work, bool *captured) {
    REQUIRE(driver_ready(), NOT_INITIALIZED);
    __attribute__((cleanup(driver_leave))) const char *outer_call = driver_enter(call);
    TRY(stream_resolve_for_work(&stream));
    if (work.type == CU_GRAPH_NODE_TYPE_MEMCPY)
        REQUIRE(in_bounds(work.copy.to, work.copy.size) &&
                    in_bounds(work.copy.from, work.copy.size),
                INVALID_VALUE);
    if (work.type == CU_GRAPH_NODE_TYPE_MEMSET)
        REQUIRE(in_bounds(work.fill.to, work.fill.width * work.fill.count), INVALID_VALUE);
    *captured = stream->capture != NULL;
    return *captured ? capture_add(stream, work) : CUDA_SUCCESS;
}

/* Runs the work outside the lock, since a host function may wait for a thread that needs it. */
static CUresult submit(const char *call, CUstream stream, struct work work) {
    bool captured;
    TRY(admit(call, stream, work, &captured));
    if (!captured)
        work_run(&work);
    return CUDA_SUCCESS;
}

#define COPY(stream, to, from, size)                                                               \
    submit(__func__, stream,                                                                       \
           (struct work){CU_GRAPH_NODE_TYPE_MEMCPY,                                                \
                         .copy = {(CUdeviceptr)(to), (CUdeviceptr)(from), size}})
#define FILL(stream, to, value, count)                                                             \
    submit(__func__, stream,                                                                       \
           (struct work){CU_GRAPH_NODE_TYPE_MEMSET, .fill = {to, value, sizeof(value), count}})
#define KERNEL(stream) submit(__func__, stream, (struct work){.type = CU_GRAPH_NODE_TYPE_KERNEL})

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return COPY(NULL, to, from, size);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return COPY(stream, to, from, size);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    return COPY(NULL, to, from, size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return COPY(stream, to, from, size);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    return COPY(NULL, to, from, size);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return COPY(stream, to, from, size);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return COPY(NULL, to, from, size);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return COPY(stream, to, from, size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
    return COPY(stream, to, from, size);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    return FILL(NULL, to, value, count);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return FILL(stream, to, value, count);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    return FILL(NULL, to, value, count);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return FILL(stream, to, value, count);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    REQUIRE(function, INVALID_VALUE);
    return submit(__func__, stream,
                  (struct work){CU_GRAPH_NODE_TYPE_HOST, .host = {function, data}});
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    return KERNEL(stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
    REQUIRE(config, INVALID_VALUE);
    return KERNEL(config->hStream);
}

/* Since no code runs, one handle serves for every module and function. */
static char any_code;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE(module && image, INVALID_VALUE);
    *module = (CUmodule)&any_code;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(function && module && name, INVALID_VALUE);
    *function = (CUfunction)&any_code;
    return CUDA_SUCCESS;
}
