/* Which block an address lies in, and the queries about pointers. */
#include "driver.h"

#include <search.h>

static void *by_range;

static int compare_ranges(const void *left, const void *right) {
    const struct block *a = left, *b = right;
    if (a->address + a->size <= b->address)
        return -1;
    return b->address + b->size <= a->address;
}

struct block *block_new(struct block fields, CUcontext owner, void (*release)(void *)) {
    struct block *block = object_new(BLOCK, sizeof *block, owner, release);
    fields.object = block->object;
    *block = fields;
    if (!tsearch(block, &by_range, compare_ranges))
        abort();
    return block;
}

void block_forget(struct block *block) {
    if (block->backing.size && block->place.book != BORROWED)
        backing_delete(&block->backing);
    tdelete(block, &by_range, compare_ranges);
}

struct block *block_overlapping(CUdeviceptr address, size_t size) {
    struct block key = {.address = address, .size = size};
    struct block **found = tfind(&key, &by_range, compare_ranges);
    return found ? *found : NULL;
}

struct block *block_at(CUdeviceptr address) {
    struct block *block = block_overlapping(address, 1);
    return block && block->address == address ? block : NULL;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    ENTER();
    struct block *block = block_overlapping(address, 1);
    REQUIRE(block, NOT_FOUND);
    if (base)
        *base = block->address;
    if (size)
        *size = block->size;
    return CUDA_SUCCESS;
}

/* With an empty block, this gives the defaults of cuPointerGetAttributes. */
static CUresult describe(void *out, CUpointer_attribute attribute, const struct block *block,
                         CUdeviceptr address) {
    REQUIRE(out, INVALID_VALUE);
    bool known = block->size > 0, on_host = block->place.book == PINNED;
    bool managed = block->place.book == MANAGED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)out = block->object.owner;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)out = !known ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)out = known ? address : 0;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(CUdeviceptr *)out = !known || on_host || managed ? address : 0;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)out = managed;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)out = known ? block->place.device : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)out = block->address;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)out = block->size;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)out = block->pool;
        break;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER();
    struct block *block = block_overlapping(address, 1);
    REQUIRE(block, INVALID_VALUE);
    return describe(out, attribute, block, address);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                CUdeviceptr address) {
    ENTER();
    REQUIRE(attributes && out, INVALID_VALUE);
    struct block unknown = {0}, *block = block_overlapping(address, 1);
    for (unsigned i = 0; i < count; i++)
        TRY(describe(out[i], attributes[i], block ? block : &unknown, address));
    return CUDA_SUCCESS;
}
