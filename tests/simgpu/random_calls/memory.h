/* Memory that belongs to a context. */
#pragma once
#include "model.h"

static void free_now(struct item *item) {
    CALL(cuMemFree(item->address), cudaFree(item->pointer));
}

static void free_now_or_in_order(struct item *item) {
    CUstream stream = random_stream(NULL);
    if (one_in(3))
        free_now(item);
    else
        CALL(TWIN(cuMemFreeAsync)(item->address, stream),
             TWIN(cudaFreeAsync)(item->pointer, stream));
}

static void keep_in_context(struct item item, struct book *book) {
    item.owner = current;
    item.charges[0] = charge(book, item.size);
    keep(item);
}

static void allocate_plain(void) {
    struct item item = {free_now_or_in_order, .size = random_size()};
    CALL(cuMemAlloc(&item.address, item.size), cudaMalloc(&item.pointer, item.size));
    keep_in_context(item, &device_books[current->device]);
}

static void allocate_pitched(void) {
    struct item item = {free_now};
    size_t width = 1 + below(3000), height = 1 + below(100), depth = 1, pitch;
    if (use_runtime && one_in(2)) {
        struct cudaPitchedPtr volume;
        depth += below(8);
        CHECK(cudaMalloc3D(&volume, (struct cudaExtent){width, height, depth}));
        item.pointer = volume.ptr;
        pitch = volume.pitch;
    } else {
        CALL(cuMemAllocPitch(&item.address, &pitch, width, height, 4),
             cudaMallocPitch(&item.pointer, &pitch, width, height));
    }
    item.size = pitch * height * depth;
    keep_in_context(item, &device_books[current->device]);
}

static void allocate_managed(void) {
    struct item item = {free_now, .size = random_size()};
    CALL(cuMemAllocManaged(&item.address, item.size, CU_MEM_ATTACH_GLOBAL),
         cudaMallocManaged(&item.pointer, item.size, cudaMemAttachGlobal));
    keep_in_context(item, &managed_books[current->device]);
}

static void free_pinned(struct item *item) {
    CALL(cuMemFreeHost(item->pointer), cudaFreeHost(item->pointer));
}

static void allocate_pinned(void) {
    struct item item = {free_pinned, .size = random_size()};
    if (one_in(2))
        CALL(cuMemAllocHost(&item.pointer, item.size), cudaMallocHost(&item.pointer, item.size));
    else
        CALL(cuMemHostAlloc(&item.pointer, item.size, 0),
             cudaHostAlloc(&item.pointer, item.size, 0));
    keep_in_context(item, &pinned_book);
}

static void unregister(struct item *item) {
    CALL(cuMemHostUnregister(item->pointer), cudaHostUnregister(item->pointer));
    free(item->pointer);
}

static void register_host_memory(void) {
    struct item item = {unregister, .size = 1 + below(MIB)};
    item.pointer = malloc(item.size);
    CALL(cuMemHostRegister(item.pointer, item.size, 0),
         cudaHostRegister(item.pointer, item.size, 0));
    keep_in_context(item, &pinned_book);
}

static void destroy_array(struct item *item) {
    CALL(cuArrayDestroy(item->pointer), cudaFreeArray(item->pointer));
}

static void destroy_mipmap(struct item *item) {
    CALL(cuMipmappedArrayDestroy(item->pointer), cudaFreeMipmappedArray(item->pointer));
}

/* One description of an array, for both APIs. */
struct shape {
    CUDA_ARRAY3D_DESCRIPTOR driver;
    struct cudaChannelFormatDesc channels;
    struct cudaExtent extent;
    size_t element_size;
};

static struct shape random_shape(unsigned flags) {
    static const CUarray_format formats[] = {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_HALF,
                                             CU_AD_FORMAT_FLOAT};
    int format = (int)below(3), bits = 8 << format;
    unsigned count = 1u << below(3);
    struct cudaExtent extent = {.width = 1 + below(300)};
    extent.height = below(4) ? 1 + below(200) : 0;
    extent.depth =
        (extent.height && one_in(2)) || (flags & CUDA_ARRAY3D_LAYERED) ? 1 + below(8) : 0;
    return (struct shape){
        .driver = {extent.width, extent.height, extent.depth, formats[format], count, flags},
        .channels = {bits, count > 1 ? bits : 0, count > 2 ? bits : 0, count > 2 ? bits : 0,
                     format ? cudaChannelFormatKindFloat : cudaChannelFormatKindUnsigned},
        .extent = extent,
        .element_size = count << format,
    };
}

static size_t level_size(const struct shape *shape, unsigned level) {
    size_t depth = shape->extent.depth >> (shape->driver.Flags & CUDA_ARRAY3D_LAYERED ? 0 : level);
    return (shape->extent.width >> level ?: 1) * (shape->extent.height >> level ?: 1) *
           (depth ?: 1) * shape->element_size;
}

static void *new_array(const struct shape *shape) {
    union {
        CUarray driver;
        cudaArray_t runtime;
    } array;
    const CUDA_ARRAY3D_DESCRIPTOR *full = &shape->driver;
    CUDA_ARRAY_DESCRIPTOR flat = {full->Width, full->Height, full->Format, full->NumChannels};
    if (full->Depth == 0 && full->Flags == 0)
        CALL(cuArrayCreate(&array.driver, &flat),
             cudaMallocArray(&array.runtime, &shape->channels, flat.Width, flat.Height, 0));
    else
        CALL(cuArray3DCreate(&array.driver, full),
             cudaMalloc3DArray(&array.runtime, &shape->channels, shape->extent, full->Flags));
    return array.driver;
}

static void create_array(void) {
    struct shape shape = random_shape(one_in(4) ? CUDA_ARRAY3D_LAYERED : 0);
    struct item item = {destroy_array, .pointer = new_array(&shape), .size = level_size(&shape, 0)};
    keep_in_context(item, &device_books[current->device]);
}

static void create_mipmap(void) {
    struct shape shape = random_shape(one_in(4) ? CUDA_ARRAY3D_LAYERED : 0);
    struct item item = {destroy_mipmap};
    unsigned levels = 1;
    while (shape.extent.width >> levels && !one_in(4))
        levels++;
    union {
        CUmipmappedArray driver;
        cudaMipmappedArray_t runtime;
    } mipmap;
    CALL(cuMipmappedArrayCreate(&mipmap.driver, &shape.driver, levels),
         cudaMallocMipmappedArray(&mipmap.runtime, &shape.channels, shape.extent, levels,
                                  shape.driver.Flags));
    item.pointer = mipmap.driver;
    for (unsigned level = 0; level < levels; level++)
        item.size += level_size(&shape, level);
    keep_in_context(item, &device_books[current->device]);
}

/* Calls that fail, and so must change nothing. */
static void fail_to_allocate(void) {
    struct item item = {.size = (size_t)1 << 42};
    EXPECT(CUDA_ERROR_OUT_OF_MEMORY,
           EITHER(cuMemAlloc(&item.address, item.size), cudaMalloc(&item.pointer, item.size)));
    device_books[current->device].ooms++;
}

static void fail_to_free(void) {
    struct item *item = pick(free_pinned);
    if (item)
        EXPECT(CUDA_ERROR_INVALID_VALUE, EITHER(cuMemFree(item->address), cudaFree(item->pointer)));
}
