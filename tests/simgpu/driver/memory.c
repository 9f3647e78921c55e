/* Memory that belongs to a context: plain, pitched, managed, pinned and registered. */
#include "driver.h"

#include <sys/mman.h>

#define PITCH_ALIGNMENT 512

/* A real driver gets pinned memory from the C library's mmap too, where host-side tools see it. */
static CUdeviceptr host_pages_new(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? 0 : (CUdeviceptr)pages;
}

static void release(void *self) {
    struct block *block = self;
    place_give(block->place, block->size);
    if (block->kind == PLAIN)
        pages_delete(block->address, block->size);
    if (block->kind == HOST_ALLOCATED)
        munmap((void *)block->address, block->size);
    block_forget(block);
}

static CUresult allocate(CUdeviceptr *out, size_t size, int book) {
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(out && size > 0, INVALID_VALUE);
    TRY(capture_forbid_unsafe_call());
    struct block fields = {.kind = book == PINNED ? HOST_ALLOCATED : PLAIN,
                           .size = size,
                           .place = {book, context->device}};
    if (!place_occupy(fields.place, size))
        return ledger_out_of_memory(fields.place);
    fields.address = book == PINNED ? host_pages_new(size) : pages_new(size, 0, true);
    if (!fields.address) {
        place_vacate(fields.place, size);
        return ledger_out_of_memory(fields.place);
    }
    ledger_charge(fields.place, size);
    *out = block_new(fields, context, release)->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER();
    return allocate(address, size, ON_DEVICE);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_size) {
    ENTER();
    REQUIRE(pitch && (element_size == 4 || element_size == 8 || element_size == 16), INVALID_VALUE);
    size_t row = round_up(width, PITCH_ALIGNMENT), size;
    REQUIRE(!__builtin_mul_overflow(row, height, &size), INVALID_VALUE);
    TRY(allocate(address, size, ON_DEVICE));
    *pitch = row;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    ENTER();
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE);
    return allocate(address, size, MANAGED);
}

CUresult memory_free(CUdeviceptr address) {
    struct block *block = block_at(address);
    REQUIRE(block, INVALID_VALUE);
    if (block->kind == GRAPH_OWNED && block->live)
        graph_block_free(block);
    else if (block->kind == PLAIN || block->kind == POOLED || block->kind == IMPORTED)
        object_delete(block);
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER();
    if (!address)
        return CUDA_SUCCESS;
    TRY(capture_forbid_unsafe_call());
    return memory_free(address);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    ENTER();
    REQUIRE(pointer, INVALID_VALUE);
    CUdeviceptr address;
    TRY(allocate(&address, size, PINNED));
    *pointer = (void *)address;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size) {
    return cuMemHostAlloc(pointer, size, 0);
}

CUresult cuMemFreeHost(void *pointer) {
    ENTER();
    if (!pointer)
        return CUDA_SUCCESS;
    struct block *block = block_at((CUdeviceptr)pointer);
    REQUIRE(block && block->kind == HOST_ALLOCATED, INVALID_VALUE);
    TRY(capture_forbid_unsafe_call());
    object_delete(block);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(pointer && size > 0, INVALID_VALUE);
    struct block fields = {.kind = HOST_REGISTERED,
                           .address = (CUdeviceptr)pointer,
                           .size = size,
                           .place = {PINNED, context->device}};
    REQUIRE(!block_overlapping(fields.address, size), HOST_MEMORY_ALREADY_REGISTERED);
    TRY(capture_forbid_unsafe_call());
    TRY(place_take(fields.place, size));
    block_new(fields, context, release);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
    return cuMemHostRegister_v2(pointer, size, flags);
}

CUresult cuMemHostUnregister(void *pointer) {
    ENTER();
    struct block *block = block_at((CUdeviceptr)pointer);
    REQUIRE(block && block->kind == HOST_REGISTERED, HOST_MEMORY_NOT_REGISTERED);
    TRY(capture_forbid_unsafe_call());
    object_delete(block);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *pointer, unsigned flags) {
    ENTER();
    struct block *block = block_overlapping((CUdeviceptr)pointer, 1);
    REQUIRE(address && block && block->place.book == PINNED, INVALID_VALUE);
    *address = (CUdeviceptr)pointer;
    return CUDA_SUCCESS;
}
