/* Stream-ordered allocation. */
#pragma once
#include "memory.h"

static void destroy_pool(struct item *item) {
    CALL(cuMemPoolDestroy(item->pointer), cudaMemPoolDestroy(item->pointer));
}

static CUmemoryPool new_pool(const CUmemPoolProps *properties) {
    CUmemoryPool pool;
    CALL(cuMemPoolCreate(&pool, properties),
         cudaMemPoolCreate(&pool, (const struct cudaMemPoolProps *)properties));
    return pool;
}

/* A pool's item has its book as the detail. */
static void create_pool(void) {
    int device = (int)below(device_count);
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = on_device(device)};
    struct book *book = &device_books[device];
#if CUDA_VERSION >= 12020
    if (one_in(4)) {
        properties.location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
        book = &pinned_book;
    }
#endif
#if CUDA_VERSION >= 13000
    if (one_in(4)) {
        properties = (CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_MANAGED,
                                      .location = on_device(device)};
        book = &managed_books[device];
    }
#endif
    CUmemoryPool pool = new_pool(&properties);
    keep((struct item){destroy_pool, .pointer = pool, .detail = book});
    if (book == &device_books[device] && one_in(3))
        CALL(cuDeviceSetMemPool(device, pool), cudaDeviceSetMemPool(device, pool));
}

static CUmemoryPool random_pool(struct book **book) {
    struct item *item = pick(destroy_pool);
    if (item && one_in(2)) {
        *book = item->detail;
        return item->pointer;
    }
    CUmemoryPool pool;
    int device = (int)below(device_count);
    *book = &device_books[device];
#if CUDA_VERSION >= 13000
    if (one_in(3)) {
        CUmemLocation host = {.type = CU_MEM_LOCATION_TYPE_HOST};
        struct cudaMemLocation runtime_host = {.type = cudaMemLocationTypeHost};
        if (one_in(2))
            CALL(cuMemGetMemPool(&pool, &host, CU_MEM_ALLOCATION_TYPE_PINNED),
                 cudaMemGetMemPool(&pool, &runtime_host, cudaMemAllocationTypePinned));
        else
            CALL(cuMemGetDefaultMemPool(&pool, &host, CU_MEM_ALLOCATION_TYPE_PINNED),
                 cudaMemGetDefaultMemPool(&pool, &runtime_host, cudaMemAllocationTypePinned));
        *book = &pinned_book;
        return pool;
    }
#endif
    if (one_in(2))
        CALL(cuDeviceGetMemPool(&pool, device), cudaDeviceGetMemPool(&pool, device));
    else
        CALL(cuDeviceGetDefaultMemPool(&pool, device), cudaDeviceGetDefaultMemPool(&pool, device));
    return pool;
}

static void allocate_in_order(void) {
    int device;
    CUstream stream = random_stream(&device);
    struct item item = {free_now_or_in_order, .size = random_size()};
    CALL(TWIN(cuMemAllocAsync)(&item.address, item.size, stream),
         TWIN(cudaMallocAsync)(&item.pointer, item.size, stream));
    item.charges[0] = charge(&device_books[device], item.size);
    keep(item);
}

static void allocate_from_pool(void) {
    struct book *book;
    CUmemoryPool pool = random_pool(&book);
    CUstream stream = random_stream(NULL);
    struct item item = {free_now_or_in_order, .size = random_size()};
    CALL(TWIN(cuMemAllocFromPoolAsync)(&item.address, item.size, pool, stream),
         TWIN(cudaMallocFromPoolAsync)(&item.pointer, item.size, pool, stream));
    item.charges[0] = charge(book, item.size);
    keep(item);
}

static void adjust_pool(void) {
    struct book *book;
    CUmemoryPool pool = random_pool(&book);
    cuuint64_t bytes = below(3) * 32 * MIB;
    if (one_in(2))
        CALL(cuMemPoolTrimTo(pool, bytes), cudaMemPoolTrimTo(pool, bytes));
    else
        CALL(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes),
             cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
}

static size_t synchronizes;

static void synchronize(void) {
    CUstream stream = random_stream(NULL);
    if (one_in(2))
        CALL(cuCtxSynchronize(), cudaDeviceSynchronize());
    else
        CALL(cuStreamSynchronize(stream), cudaStreamSynchronize(stream));
    synchronizes++;
}
