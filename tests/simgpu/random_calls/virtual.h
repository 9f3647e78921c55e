/* Virtual memory management, which only the driver offers. */
#pragma once
#include "memory.h"

static void release_handle(struct item *item) {
    CHECK(cuMemRelease(item->handle));
}

static struct item new_handle(void) {
    int device = (int)below(device_count);
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = on_device(device)};
    struct book *book = &device_books[device];
#if CUDA_VERSION >= 12020
    if (one_in(6)) {
        properties.location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
        book = &pinned_book;
    }
#endif
    struct item item = {release_handle, .size = (1 + below(3)) * GRANULE};
    CHECK(cuMemCreate(&item.handle, item.size, &properties, 0));
    item.charges[0] = charge(book, item.size);
    return item;
}

static void create_handle(void) {
    keep(new_handle());
}

static void unmap(struct item *item) {
    CHECK(cuMemUnmap(item->address, item->size));
    CHECK(cuMemAddressFree(item->address, item->size));
}

static void map_side_by_side(const struct item *handles, int count) {
    struct item range = {unmap};
    for (int i = 0; i < count; i++)
        range.size += handles[i].size;
    CHECK(cuMemAddressReserve(&range.address, range.size, 0, 0, 0));
    CUdeviceptr next = range.address;
    for (int i = 0; i < count; i++) {
        CHECK(cuMemMap(next, handles[i].size, 0, handles[i].handle, 0));
        range.charges[i] = share(handles[i].charges[0]);
        next += handles[i].size;
    }
    CUmemAccessDesc access = {on_device(current->device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemSetAccess(range.address, range.size, &access, 1));
    keep(range);
}

static void map_handle(void) {
    struct item *handle = pick(release_handle);
    if (handle)
        map_side_by_side(handle, 1);
}

/* As llama.cpp does: the handles go at once, and one call later unmaps them all. */
static void map_and_release(void) {
    struct item handles[MAX_CHARGES] = {0};
    int count = 1 + (int)below(MAX_CHARGES);
    for (int i = 0; i < count; i++)
        handles[i] = new_handle();
    map_side_by_side(handles, count);
    for (int i = 0; i < count; i++) {
        release_handle(&handles[i]);
        forget(&handles[i]);
    }
}

static void retain_handle(void) {
    struct item *range = pick(unmap);
    if (!range)
        return;
    struct item item = {release_handle, .size = range->charges[0]->size,
                        .charges = {share(range->charges[0])}};
    CHECK(cuMemRetainAllocationHandle(&item.handle, (char *)range->pointer + below(item.size)));
    keep(item);
}

static void map_in_array(void *array, CUmemOperationType operation,
                         CUmemGenericAllocationHandle handle) {
    CUarrayMapInfo request = {
        .resourceType = CU_RESOURCE_TYPE_ARRAY,
        .resource.array = array,
        .subresourceType = CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL,
        .subresource.miptail.size = 65536,
        .memOperationType = operation,
        .memHandleType = CU_MEM_HANDLE_TYPE_GENERIC,
        .memHandle.memHandle = handle,
        .deviceBitMask = 1u << current->device,
    };
    CHECK(TWIN(cuMemMapArrayAsync)(&request, 1, current->stream));
}

static void unmap_and_destroy_array(struct item *item) {
    if (one_in(2))
        map_in_array(item->pointer, CU_MEM_OPERATION_TYPE_UNMAP, 0);
    destroy_array(item);
}

/* Such an array owns nothing, but keeps alive what is mapped into it. */
static void create_unbacked_array(void) {
    struct shape shape =
        random_shape(one_in(2) ? CUDA_ARRAY3D_SPARSE : CUDA_ARRAY3D_DEFERRED_MAPPING);
    struct item array = {destroy_array, .pointer = new_array(&shape), .owner = current};
    struct item *handle = pick(release_handle);
    if (handle) {
        map_in_array(array.pointer, CU_MEM_OPERATION_TYPE_MAP, handle->handle);
        array.give_back = unmap_and_destroy_array;
        array.charges[0] = share(handle->charges[0]);
    }
    keep(array);
}
