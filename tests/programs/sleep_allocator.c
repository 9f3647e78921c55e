// An allocator for PyTorch that sleeps and wakes as vLLM's does: the addresses stay, the memory goes.
#include <cuda.h>

static struct Block {
    CUdeviceptr address;
    size_t bytes;
    CUmemGenericAllocationHandle memory;
} blocks[64];
static int count;

static void back(struct Block *block) {
    CUmemLocation gpu = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = gpu};
    CUmemAccessDesc access = {gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cuMemCreate(&block->memory, block->bytes, &kind, 0);
    cuMemMap(block->address, block->bytes, 0, block->memory, 0);
    cuMemSetAccess(block->address, block->bytes, &access, 1);
}

void *take(size_t bytes, int device, void *stream) {
    struct Block *block = &blocks[count++];
    block->bytes = bytes;
    cuMemAddressReserve(&block->address, bytes, 0, 0, 0);
    back(block);
    return (void *)block->address;
}

void give(void *address, size_t bytes, int device, void *stream) {}

void fall_asleep(void) {
    for (int i = 0; i < count; i++) {
        cuMemUnmap(blocks[i].address, blocks[i].bytes);
        cuMemRelease(blocks[i].memory);
    }
}

void wake_up(void) {
    for (int i = 0; i < count; i++) back(&blocks[i]);
}
