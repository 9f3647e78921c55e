/* Virtual memory management. Physical memory lives until it has no references and no mappings. */
#include "driver.h"

struct reservation {
    struct object object;
    CUdeviceptr address;
    size_t size;
};

static struct reservation *reservation_around(CUdeviceptr address, size_t size) {
    FOR_EACH (struct reservation *, range, RESERVATION) {
        if (address >= range->address && size <= range->size &&
            address - range->address <= range->size - size)
            return range;
    }
    return NULL;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    REQUIRE(granularity && properties, INVALID_VALUE);
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    ENTER();
    REQUIRE(address && size > 0 && size % GRANULE == 0 && flags == 0, INVALID_VALUE);
    REQUIRE((alignment & (alignment - 1)) == 0, INVALID_VALUE);
    *address = pages_new(size, alignment, false);
    REQUIRE(*address, OUT_OF_MEMORY);
    struct reservation *range = object_new(RESERVATION, sizeof *range, NULL, NULL);
    range->address = *address;
    range->size = size;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    ENTER();
    struct reservation *range = reservation_around(address, size);
    REQUIRE(range && range->size == size && !block_overlapping(address, size), INVALID_VALUE);
    pages_delete(address, size);
    object_delete(range);
    return CUDA_SUCCESS;
}

struct physical *physical_new(const CUmemAllocationProp *properties, struct place place,
                              struct backing backing) {
    struct physical *physical = object_new(PHYSICAL, sizeof *physical, NULL, NULL);
    physical->properties = *properties;
    physical->place = place;
    physical->backing = backing;
    physical->references = 1;
    return physical;
}

struct physical *physical_of(CUmemGenericAllocationHandle handle) {
    struct physical *physical = (struct physical *)handle;
    return object_is(physical, PHYSICAL) && physical->references > 0 ? physical : NULL;
}

static void delete_if_unused(struct physical *physical) {
    if (physical->references > 0 || physical->mappings > 0)
        return;
    if (physical->place.book != BORROWED) {
        place_give(physical->place, physical->backing.size);
        /* Importers keep the bytes, though this process no longer answers for them. */
        if (!physical->exported)
            backing_delete(&physical->backing);
    }
    object_delete(physical);
}

void physical_unmap(struct physical *physical) {
    physical->mappings--;
    delete_if_unused(physical);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    ENTER();
    REQUIRE(handle && properties && size > 0 && size % GRANULE == 0 && flags == 0, INVALID_VALUE);
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    REQUIRE(!(properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
            NOT_SUPPORTED);
    struct place place;
    struct backing backing;
    TRY(place_of(&properties->location, properties->type, &place));
    if (!place_occupy(place, size))
        return ledger_out_of_memory(place);
    if (!backing_new(&backing, size)) {
        place_vacate(place, size);
        return ledger_out_of_memory(place);
    }
    ledger_charge(place, size);
    *handle = (CUmemGenericAllocationHandle)physical_new(properties, place, backing);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER();
    struct physical *physical = physical_of(handle);
    REQUIRE(physical, INVALID_VALUE);
    physical->references--;
    delete_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    ENTER();
    struct block *block = block_overlapping((CUdeviceptr)address, 1);
    REQUIRE(handle && block && block->kind == MAPPING, INVALID_VALUE);
    block->physical->references++;
    *handle = (CUmemGenericAllocationHandle)block->physical;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
    ENTER();
    REQUIRE(properties && physical_of(handle), INVALID_VALUE);
    *properties = physical_of(handle)->properties;
    return CUDA_SUCCESS;
}

static void release_mapping(void *self) {
    struct block *block = self;
    pages_replace(block->address, block->size, false);
    physical_unmap(block->physical);
    block_forget(block);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    ENTER();
    struct physical *physical = physical_of(handle);
    REQUIRE(physical && size > 0 && size <= physical->backing.size, INVALID_VALUE);
    REQUIRE(address % GRANULE == 0 && size % GRANULE == 0 && offset == 0 && flags == 0,
            INVALID_VALUE);
    REQUIRE(reservation_around(address, size) && !block_overlapping(address, size), INVALID_VALUE);
    REQUIRE(backing_map(&physical->backing, address, size), OUT_OF_MEMORY);
    physical->mappings++;
    block_new((struct block){.kind = MAPPING,
                             .address = address,
                             .size = size,
                             .place = physical->place,
                             .physical = physical},
              NULL, release_mapping);
    return CUDA_SUCCESS;
}

/* Whether the range is exactly a run of whole mappings. */
static bool is_mapped(CUdeviceptr address, size_t size) {
    while (size > 0) {
        struct block *block = block_at(address);
        if (!block || block->kind != MAPPING || block->size > size)
            return false;
        address += block->size;
        size -= block->size;
    }
    return true;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER();
    REQUIRE(size > 0 && is_mapped(address, size), INVALID_VALUE);
    for (struct block *block; (block = block_overlapping(address, size));)
        object_delete(block);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    ENTER();
    REQUIRE(access && count > 0 && size > 0 && is_mapped(address, size), INVALID_VALUE);
    return CUDA_SUCCESS;
}
