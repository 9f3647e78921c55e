/* Arrays and mipmapped arrays. Each is charged its elements with no padding, and stores nothing. */
#include "driver.h"

#define LARGEST_EXTENT ((size_t)1 << 17)
#define MAX_LEVELS 18
#define TILE_BYTES 65536
#define UNBACKED (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

/* What both kinds have in common. */
struct image {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    struct place place;
    size_t size;
    struct list bindings; /* Of CUarrayMapInfo: the physical memory mapped into it. */
};

struct CUarray_st {
    struct image image;
    bool is_level;
};

struct CUmipmappedArray_st {
    struct image image;
    unsigned level_count;
    CUarray levels[MAX_LEVELS];
};

static size_t channel_size(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

/* The depth of a layered array or a cubemap counts layers, which every level has all of. */
static bool is_layered(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
}

static size_t halve(size_t extent, unsigned times) {
    return extent == 0 ? 0 : extent >> times ?: 1;
}

static CUDA_ARRAY3D_DESCRIPTOR level_shape(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned level) {
    shape.Width = halve(shape.Width, level);
    shape.Height = halve(shape.Height, level);
    if (!is_layered(&shape))
        shape.Depth = halve(shape.Depth, level);
    return shape;
}

static size_t size_of(CUDA_ARRAY3D_DESCRIPTOR shape) {
    return shape.Width * (shape.Height ?: 1) * (shape.Depth ?: 1) * shape.NumChannels *
           channel_size(shape.Format);
}

static CUresult check_shape(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    REQUIRE(shape && shape->Width > 0 && shape->Width <= LARGEST_EXTENT, INVALID_VALUE);
    REQUIRE(shape->Height <= LARGEST_EXTENT && shape->Depth <= LARGEST_EXTENT, INVALID_VALUE);
    REQUIRE(shape->Height > 0 || shape->Depth == 0 || is_layered(shape), INVALID_VALUE);
    REQUIRE(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4,
            INVALID_VALUE);
    REQUIRE(channel_size(shape->Format) > 0, NOT_SUPPORTED);
    return capture_forbid_unsafe_call();
}

static void unbind(struct image *image, size_t index) {
    CUarrayMapInfo *binding = image->bindings.items[index];
    image->bindings.items[index] = image->bindings.items[--image->bindings.count];
    physical_unmap((struct physical *)binding->memHandle.memHandle);
    free(binding);
}

static void release_image(void *self) {
    struct image *image = self;
    place_give(image->place, image->size);
    while (image->bindings.count > 0)
        unbind(image, 0);
    list_clear(&image->bindings);
}

static void release_mipmap(void *self) {
    CUmipmappedArray mipmap = self;
    for (unsigned level = 0; level < mipmap->level_count; level++)
        object_delete(mipmap->levels[level]);
    release_image(self);
}

static CUresult charge(struct image *image, bool borrowed) {
    CUcontext context;
    TRY(context_current(&context));
    bool owns_memory = !borrowed && !(image->shape.Flags & UNBACKED);
    image->place = (struct place){owns_memory ? ON_DEVICE : BORROWED, context->device};
    image->object.owner = context;
    return place_take(image->place, image->size);
}

static void *image_new(enum type type, size_t struct_size, struct image fields,
                       void (*release)(void *)) {
    struct image *image = object_new(type, struct_size, fields.object.owner, release);
    fields.object = image->object;
    *image = fields;
    return image;
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    ENTER();
    REQUIRE(array, INVALID_VALUE);
    TRY(check_shape(shape));
    struct image fields = {.shape = *shape, .size = size_of(*shape)};
    TRY(charge(&fields, false));
    *array = image_new(ARRAY, sizeof **array, fields, release_image);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
    REQUIRE(shape, INVALID_VALUE);
    return cuArray3DCreate_v2(array, &(CUDA_ARRAY3D_DESCRIPTOR){.Width = shape->Width,
                                                                .Height = shape->Height,
                                                                .Format = shape->Format,
                                                                .NumChannels = shape->NumChannels});
}

CUresult cuArrayDestroy(CUarray array) {
    ENTER();
    REQUIRE(object_is(array, ARRAY) && !array->is_level, INVALID_HANDLE);
    TRY(capture_forbid_unsafe_call());
    object_delete(array);
    return CUDA_SUCCESS;
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array) {
    ENTER();
    REQUIRE(object_is(array, ARRAY), INVALID_HANDLE);
    REQUIRE(shape, INVALID_VALUE);
    *shape = array->image.shape;
    return CUDA_SUCCESS;
}

/* A request for more levels than halving allows is clamped. */
static unsigned clamp_levels(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned wanted) {
    size_t extents = shape->Width | shape->Height | (is_layered(shape) ? 0 : shape->Depth);
    unsigned levels = 1;
    while (levels < wanted && extents >> levels)
        levels++;
    return levels;
}

CUresult mipmap_new(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels,
                    bool borrowed) {
    REQUIRE(mipmap, INVALID_VALUE);
    TRY(check_shape(shape));
    levels = clamp_levels(shape, levels);
    struct image fields = {.shape = *shape};
    for (unsigned level = 0; level < levels; level++)
        fields.size += size_of(level_shape(*shape, level));
    TRY(charge(&fields, borrowed));
    *mipmap = image_new(MIPMAP, sizeof **mipmap, fields, release_mipmap);
    (*mipmap)->level_count = levels;
    for (unsigned level = 0; level < levels; level++) {
        CUarray view = object_new(ARRAY, sizeof *view, NULL, NULL);
        view->image.shape = level_shape(*shape, level);
        view->is_level = true;
        (*mipmap)->levels[level] = view;
    }
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels) {
    ENTER();
    return mipmap_new(mipmap, shape, levels, false);
}

CUresult cuMipmappedArrayGetLevel(CUarray *array, CUmipmappedArray mipmap, unsigned level) {
    ENTER();
    REQUIRE(object_is(mipmap, MIPMAP), INVALID_HANDLE);
    REQUIRE(array && level < mipmap->level_count, INVALID_VALUE);
    *array = mipmap->levels[level];
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray mipmap) {
    ENTER();
    REQUIRE(object_is(mipmap, MIPMAP), INVALID_HANDLE);
    TRY(capture_forbid_unsafe_call());
    object_delete(mipmap);
    return CUDA_SUCCESS;
}

static CUresult requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, const void *handle,
                             enum type type) {
    ENTER();
    const struct image *image = handle;
    REQUIRE(out && object_is(image, type) && (image->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING),
            INVALID_VALUE);
    *out = (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = round_up(image->size, TILE_BYTES),
                                            .alignment = TILE_BYTES};
    return CUDA_SUCCESS;
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, CUarray array,
                                      CUdevice device) {
    return requirements(out, array, ARRAY);
}

CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out,
                                               CUmipmappedArray mipmap, CUdevice device) {
    return requirements(out, mipmap, MIPMAP);
}

static struct image *target_of(const CUarrayMapInfo *request) {
    bool is_array = request->resourceType == CU_RESOURCE_TYPE_ARRAY;
    struct image *image = (struct image *)request->resource.array;
    if (!object_is(image, is_array ? ARRAY : MIPMAP) ||
        (is_array && request->resource.array->is_level))
        return NULL;
    return image->shape.Flags & UNBACKED ? image : NULL;
}

/* A deferred array is mapped whole. Regions of a sparse one match only if they are identical. */
static bool same_region(const struct image *image, const CUarrayMapInfo *a,
                        const CUarrayMapInfo *b) {
    if (image->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING)
        return true;
    return a->subresourceType == b->subresourceType &&
           memcmp(&a->subresource, &b->subresource, sizeof a->subresource) == 0;
}

static void apply(const CUarrayMapInfo *request) {
    struct image *image = target_of(request);
    size_t earlier = image->bindings.count;
    if (request->memOperationType == CU_MEM_OPERATION_TYPE_MAP) {
        CUarrayMapInfo *binding = malloc(sizeof *binding);
        if (!binding)
            abort();
        *binding = *request;
        physical_of(request->memHandle.memHandle)->mappings++;
        list_add(&image->bindings, binding);
    }
    while (earlier-- > 0)
        if (same_region(image, image->bindings.items[earlier], request))
            unbind(image, earlier);
}

CUresult cuMemMapArrayAsync(CUarrayMapInfo *requests, unsigned count, CUstream stream) {
    ENTER();
    REQUIRE(requests, INVALID_VALUE);
    TRY(stream_resolve_for_work(&stream));
    if (stream->capture)
        return capture_violation(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    for (unsigned i = 0; i < count; i++) {
        bool unmaps = requests[i].memOperationType == CU_MEM_OPERATION_TYPE_UNMAP;
        bool maps = requests[i].memOperationType == CU_MEM_OPERATION_TYPE_MAP;
        REQUIRE(target_of(&requests[i]) &&
                    (unmaps || (maps && physical_of(requests[i].memHandle.memHandle))),
                INVALID_VALUE);
    }
    for (unsigned i = 0; i < count; i++)
        apply(&requests[i]);
    return CUDA_SUCCESS;
}
