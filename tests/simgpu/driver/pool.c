/* Memory pools. */
#include "driver.h"

static void release_pool(void *self) {
    CUmemoryPool pool = self;
    reserve_trim(&pool->reserve, 0);
}

CUmemoryPool pool_new(const CUmemPoolProps *properties, struct place place) {
    CUmemoryPool pool = object_new(POOL, sizeof *pool, NULL, release_pool);
    pool->properties = *properties;
    pool->reserve = (struct reserve){.place = place, .of_pool = true};
    for (int i = 0; i < 3; i++)
        pool->reuse_policies[i] = 1;
    return pool;
}

bool pool_exists(CUmemoryPool pool) {
    return object_is(pool, POOL) && !pool->destroyed;
}

static bool lies_at(CUmemoryPool pool, struct place place) {
    return pool->reserve.place.book == place.book && pool->reserve.place.device == place.device;
}

static CUresult find_pool(CUmemoryPool *out, const CUmemLocation *location,
                          CUmemAllocationType type, bool current) {
    ENTER();
    REQUIRE(out && location, INVALID_VALUE);
    struct place place;
    TRY(place_of(location, type, &place));
    *out = NULL;
    FOR_EACH (CUmemoryPool, pool, POOL) {
        if (lies_at(pool, place) && ((current && pool->is_current) || (!*out && pool->is_default)))
            *out = pool;
    }
    if (!*out) {
        *out = pool_new(&(CUmemPoolProps){.allocType = type, .location = *location}, place);
        (*out)->is_default = true;
    }
    return CUDA_SUCCESS;
}

static CUresult make_current(CUmemoryPool chosen, const CUmemLocation *location,
                             CUmemAllocationType type) {
    ENTER();
    REQUIRE(location && pool_exists(chosen), INVALID_VALUE);
    struct place place;
    TRY(place_of(location, type, &place));
    REQUIRE(lies_at(chosen, place), INVALID_VALUE);
    FOR_EACH (CUmemoryPool, pool, POOL) {
        if (lies_at(pool, place))
            pool->is_current = pool == chosen;
    }
    return CUDA_SUCCESS;
}

#define ON(device) (&(CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (device)})

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    return find_pool(pool, ON(device), CU_MEM_ALLOCATION_TYPE_PINNED, false);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    return find_pool(pool, ON(device), CU_MEM_ALLOCATION_TYPE_PINNED, true);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    return make_current(pool, ON(device), CU_MEM_ALLOCATION_TYPE_PINNED);
}

#if CUDA_VERSION >= 13000
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type) {
    return find_pool(pool, location, type, false);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    return find_pool(pool, location, type, true);
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool) {
    return make_current(pool, location, type);
}
#endif

CUmemoryPool pool_current(CUdevice device) {
    CUmemoryPool pool = NULL;
    cuDeviceGetMemPool(&pool, device);
    return pool;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER();
    REQUIRE(pool && properties, INVALID_VALUE);
    struct place place;
    TRY(place_of(&properties->location, properties->allocType, &place));
    *pool = pool_new(properties, place);
    return CUDA_SUCCESS;
}

/* A destroyed pool lasts as long as its allocations. */
static void delete_if_finished(CUmemoryPool pool) {
    if (pool->destroyed && pool->reserve.used == 0)
        object_delete(pool);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER();
    REQUIRE(pool_exists(pool) && !pool->is_default, INVALID_VALUE);
    pool->destroyed = true;
    pool->is_current = false;
    delete_if_finished(pool);
    return CUDA_SUCCESS;
}

static void release_block(void *self) {
    struct block *block = self;
    ledger_credit(block->place, block->size);
    reserve_return(&block->pool->reserve, block->size);
    delete_if_finished(block->pool);
    pages_delete(block->address, block->size);
    block_forget(block);
}

CUresult pool_allocate(CUmemoryPool pool, size_t size, CUdeviceptr *address) {
    struct block fields = {
        .kind = POOLED, .size = size, .place = pool->reserve.place, .pool = pool};
#if CUDA_VERSION >= 12020
    size_t limit = pool->properties.maxSize;
    if (limit && size > limit - pool->reserve.used)
        return ledger_out_of_memory(fields.place);
#endif
    TRY(reserve_make_room(&pool->reserve, size));
    fields.address = pages_new(size, 0, true);
    if (!fields.address)
        return ledger_out_of_memory(fields.place);
    reserve_use(&pool->reserve, size);
    ledger_charge(fields.place, size);
    *address = block_new(fields, NULL, release_block)->address;
    return CUDA_SUCCESS;
}

void pools_release_excess(void) {
    FOR_EACH (CUmemoryPool, pool, POOL)
        reserve_trim(&pool->reserve, pool->release_threshold);
}

static CUresult check_unsafe_call(CUmemoryPool pool) {
    REQUIRE(pool_exists(pool), INVALID_VALUE);
    return capture_forbid_unsafe_call();
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER();
    TRY(check_unsafe_call(pool));
    reserve_trim(&pool->reserve, keep);
    return CUDA_SUCCESS;
}

static int *reuse_policy(CUmemoryPool pool, CUmemPool_attribute attribute) {
    unsigned index = attribute - CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
    return index < 3 ? &pool->reuse_policies[index] : NULL;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    REQUIRE(value, INVALID_VALUE);
    TRY(check_unsafe_call(pool));
    cuuint64_t *bytes = value;
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        *bytes = pool->release_threshold;
        break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        *bytes = pool->reserve.reserved;
        break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        *bytes = pool->reserve.reserved_high;
        break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        *bytes = pool->reserve.used;
        break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        *bytes = pool->reserve.used_high;
        break;
    default:
        REQUIRE(reuse_policy(pool, attribute), INVALID_VALUE);
        *(int *)value = *reuse_policy(pool, attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    REQUIRE(value, INVALID_VALUE);
    TRY(check_unsafe_call(pool));
    cuuint64_t *bytes = value;
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        pool->release_threshold = *bytes;
        break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        REQUIRE(*bytes == 0, INVALID_VALUE);
        pool->reserve.reserved_high = pool->reserve.reserved;
        break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        REQUIRE(*bytes == 0, INVALID_VALUE);
        pool->reserve.used_high = pool->reserve.used;
        break;
    default:
        REQUIRE(reuse_policy(pool, attribute), INVALID_VALUE);
        *reuse_policy(pool, attribute) = *(int *)value;
    }
    return CUDA_SUCCESS;
}
