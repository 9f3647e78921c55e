/* Memory owned by graphs. Nodes, executable graphs and a live allocation each hold a reference
 * to the address, so an allocation outlives the graph that made it. */
#include "driver.h"

static struct reserve *reserve_of(CUdevice device) {
    static struct reserve reserves[MAX_DEVICES];
    reserves[device].place = (struct place){ON_DEVICE, device};
    return &reserves[device];
}

static void release(void *self) {
    struct block *block = self;
    pages_delete(block->address, block->size);
    block_forget(block);
}

CUresult graph_block_new(struct place place, size_t size, struct block **block) {
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(place.book == ON_DEVICE, NOT_SUPPORTED);
    CUdeviceptr address = pages_new(size, 0, false);
    if (!address)
        return ledger_out_of_memory(place);
    *block = block_new(
        (struct block){.kind = GRAPH_OWNED, .address = address, .size = size, .place = place}, NULL,
        release);
    return CUDA_SUCCESS;
}

CUresult graph_block_claim_free(CUdeviceptr address, struct block **block) {
    *block = block_at(address);
    REQUIRE(*block && (*block)->kind == GRAPH_OWNED && !(*block)->has_free_node, INVALID_VALUE);
    (*block)->has_free_node = true;
    return CUDA_SUCCESS;
}

void graph_block_drop(struct block *block) {
    if (--block->references == 0)
        object_delete(block);
}

CUresult graph_memory_make_room(CUdevice device, size_t size) {
    return reserve_make_room(reserve_of(device), size);
}

void graph_block_allocate(struct block *block) {
    pages_replace(block->address, block->size, true);
    reserve_use(reserve_of(block->place.device), block->size);
    ledger_charge(block->place, block->size);
    block->live = true;
    block->references++;
}

void graph_block_free(struct block *block) {
    pages_replace(block->address, block->size, false);
    reserve_return(reserve_of(block->place.device), block->size);
    ledger_credit(block->place, block->size);
    block->live = false;
    graph_block_drop(block);
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
    ENTER();
    REQUIRE(device_exists(device), INVALID_DEVICE);
    reserve_trim(reserve_of(device), 0);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                      void *value) {
    ENTER();
    REQUIRE(device_exists(device), INVALID_DEVICE);
    REQUIRE(value, INVALID_VALUE);
    const struct reserve *reserve = reserve_of(device);
    cuuint64_t *bytes = value;
    switch (attribute) {
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT:
        *bytes = reserve->used;
        break;
    case CU_GRAPH_MEM_ATTR_USED_MEM_HIGH:
        *bytes = reserve->used_high;
        break;
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
        *bytes = reserve->reserved;
        break;
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH:
        *bytes = reserve->reserved_high;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                      void *value) {
    ENTER();
    REQUIRE(device_exists(device), INVALID_DEVICE);
    REQUIRE(value && *(cuuint64_t *)value == 0, INVALID_VALUE);
    struct reserve *reserve = reserve_of(device);
    if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH)
        reserve->used_high = reserve->used;
    else if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
        reserve->reserved_high = reserve->reserved;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}
