/* Memory shared between processes. The importer sees the same bytes and is charged nothing. */
#include "driver.h"

#include <sys/mman.h>
#include <unistd.h>

#define TICKET_MAGIC 0x75706773

/* What an opaque handle says. */
struct ticket {
    unsigned magic;
    enum type type;
    bool on_host;
    int physical_index;
    struct backing backing;
};

_Static_assert(sizeof(struct ticket) <= sizeof(CUipcMemHandle), "a ticket must fit a handle");

static struct ticket ticket_for(enum type type, struct place place, struct backing backing) {
    return (struct ticket){TICKET_MAGIC, type, place.book == PINNED,
                           device_physical_index(place.device), backing};
}

static CUresult redeem(const struct ticket *ticket, enum type type, struct place *place) {
    REQUIRE(ticket->magic == TICKET_MAGIC && ticket->type == type, INVALID_VALUE);
    *place = (struct place){
        BORROWED, ticket->on_host ? 0 : device_with_physical_index(ticket->physical_index)};
    REQUIRE(device_exists(place->device), INVALID_DEVICE);
    return CUDA_SUCCESS;
}

static CUmemLocation location_of(const struct ticket *ticket, struct place place) {
    enum { AT_HOST = 2 };
    return (CUmemLocation){.type = ticket->on_host ? AT_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
                           .id = place.device};
}

/* Moves a block's bytes to where another process can map them. */
static CUresult export_block(struct block *block, void *handle) {
    if (!block->backing.size) {
        struct backing backing;
        REQUIRE(backing_new(&backing, block->size), OUT_OF_MEMORY);
        for (size_t done = 0; done < block->size;) {
            ssize_t written = pwrite(backing.file, (char *)block->address + done,
                                     block->size - done, (off_t)(backing.offset + done));
            REQUIRE(written > 0, OUT_OF_MEMORY);
            done += (size_t)written;
        }
        REQUIRE(backing_map(&backing, block->address, block->size), MAP_FAILED);
        block->backing = backing;
    }
    struct ticket ticket = ticket_for(BLOCK, block->place, block->backing);
    memset(handle, 0, sizeof(CUipcMemHandle));
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

static void release_import(void *self) {
    struct block *block = self;
    pages_delete(block->address, block->size);
    block_forget(block);
}

CUresult import_block(enum block_kind kind, struct backing backing, CUdevice device,
                      CUcontext owner, CUdeviceptr *address) {
    struct block fields = {.kind = kind,
                           .size = backing.size,
                           .place = {BORROWED, device},
                           .backing = backing,
                           .references = 1};
    fields.address = pages_new(backing.size, 0, false);
    REQUIRE(fields.address, OUT_OF_MEMORY);
    if (!backing_map(&backing, fields.address, backing.size)) {
        pages_delete(fields.address, backing.size);
        return CUDA_ERROR_MAP_FAILED;
    }
    *address = block_new(fields, owner, release_import)->address;
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER();
    struct block *block = block_overlapping(address, 1);
    REQUIRE(handle && block && block->kind == PLAIN && block->place.book == ON_DEVICE,
            INVALID_VALUE);
    return export_block(block, handle);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    struct ticket ticket;
    struct place place;
    memcpy(&ticket, &handle, sizeof ticket);
    TRY(redeem(&ticket, BLOCK, &place));
    REQUIRE(ticket.backing.pid != getpid(), INVALID_CONTEXT);
    FOR_EACH (struct block *, block, BLOCK) {
        if (block->kind == IPC_OPENED && block->object.owner == context &&
            block->backing.pid == ticket.backing.pid &&
            block->backing.offset == ticket.backing.offset) {
            block->references++;
            *address = block->address;
            return CUDA_SUCCESS;
        }
    }
    return import_block(IPC_OPENED, ticket.backing, place.device, context, address);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return cuIpcOpenMemHandle_v2(address, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    ENTER();
    struct block *block = block_at(address);
    REQUIRE(block && block->kind == IPC_OPENED, INVALID_VALUE);
    if (--block->references == 0)
        object_delete(block);
    return CUDA_SUCCESS;
}

/* A shareable descriptor is a small file that holds a ticket. */
static CUresult export_descriptor(void *out, CUmemAllocationHandleType type, unsigned allowed,
                                  struct ticket ticket) {
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
    REQUIRE(out && (type & allowed), INVALID_VALUE);
    int file = memfd_create("simgpu-ticket", MFD_CLOEXEC);
    REQUIRE(file >= 0, OPERATING_SYSTEM);
    if (write(file, &ticket, sizeof ticket) != sizeof ticket) {
        close(file);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *(int *)out = file;
    return CUDA_SUCCESS;
}

static CUresult read_descriptor(void *descriptor, CUmemAllocationHandleType type,
                                struct ticket *ticket) {
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
    REQUIRE(pread((int)(intptr_t)descriptor, ticket, sizeof *ticket, 0) == sizeof *ticket,
            INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    ENTER();
    struct physical *physical = physical_of(handle);
    REQUIRE(physical, INVALID_VALUE);
    TRY(export_descriptor(descriptor, type, physical->properties.requestedHandleTypes,
                          ticket_for(PHYSICAL, physical->place, physical->backing)));
    physical->exported = true;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE);
    struct ticket ticket;
    struct place place;
    TRY(read_descriptor(descriptor, type, &ticket));
    TRY(redeem(&ticket, PHYSICAL, &place));
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = location_of(&ticket, place)};
    *handle = (CUmemGenericAllocationHandle)physical_new(&properties, place, ticket.backing);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(void *descriptor, CUmemoryPool pool,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
    ENTER();
    REQUIRE(pool_exists(pool), INVALID_VALUE);
    return export_descriptor(descriptor, type, pool->properties.handleTypes,
                             ticket_for(POOL, pool->reserve.place, (struct backing){0}));
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *descriptor,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags) {
    ENTER();
    REQUIRE(pool, INVALID_VALUE);
    struct ticket ticket;
    struct place place;
    TRY(read_descriptor(descriptor, type, &ticket));
    TRY(redeem(&ticket, POOL, &place));
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = location_of(&ticket, place)};
    *pool = pool_new(&properties, place);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *data, CUdeviceptr address) {
    ENTER();
    struct block *block = block_at(address);
    REQUIRE(data && block && block->kind == POOLED && block->pool->properties.handleTypes,
            INVALID_VALUE);
    return export_block(block, data);
}

CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool,
                                CUmemPoolPtrExportData *data) {
    ENTER();
    REQUIRE(address && data && pool_exists(pool) && pool->reserve.place.book == BORROWED,
            INVALID_VALUE);
    struct ticket ticket;
    struct place place;
    memcpy(&ticket, data, sizeof ticket);
    TRY(redeem(&ticket, BLOCK, &place));
    return import_block(IMPORTED, ticket.backing, place.device, NULL, address);
}
