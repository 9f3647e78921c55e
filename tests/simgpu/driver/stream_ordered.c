/* Allocation in stream order: from a pool, or as a graph node during capture. */
#include "driver.h"

static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    REQUIRE(address && pool->reserve.place.book != BORROWED, INVALID_VALUE);
    if (size == 0) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    if (!stream->capture) {
        TRY(capture_forbid_unsafe_call());
        return pool_allocate(pool, size, address);
    }
    struct work work = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
    TRY(graph_block_new(pool->reserve.place, size, &work.block));
    *address = work.block->address;
    return capture_add(stream, work);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    ENTER();
    TRY(stream_resolve_for_work(&stream));
    return allocate(address, size, pool_current(stream->context->device), stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    ENTER();
    REQUIRE(pool_exists(pool), INVALID_VALUE);
    TRY(stream_resolve_for_work(&stream));
    return allocate(address, size, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER();
    TRY(stream_resolve_for_work(&stream));
    if (!address)
        return CUDA_SUCCESS;
    if (!stream->capture) {
        TRY(capture_forbid_unsafe_call());
        return memory_free(address);
    }
    struct work work = {.type = CU_GRAPH_NODE_TYPE_MEM_FREE};
    TRY(graph_block_claim_free(address, &work.block));
    return capture_add(stream, work);
}
