/* Memory that CUDA does not own: another API's, for which any mappable file stands in, and
 * multicast objects. */
#include "driver.h"

#include <unistd.h>

struct CUextMemory_st {
    struct object object;
    struct backing backing;
};

static void release(void *self) {
    close(((CUexternalMemory)self)->backing.file);
}

CUresult cuImportExternalMemory(CUexternalMemory *memory,
                                const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *description) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(memory && description && description->size > 0, INVALID_VALUE);
    REQUIRE(description->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, NOT_SUPPORTED);
    *memory = object_new(EXTERNAL_MEMORY, sizeof **memory, context, release);
    (*memory)->backing = (struct backing){
        .pid = getpid(), .file = description->handle.fd, .size = description->size};
    return CUDA_SUCCESS;
}

CUresult cuDestroyExternalMemory(CUexternalMemory memory) {
    ENTER();
    REQUIRE(object_is(memory, EXTERNAL_MEMORY), INVALID_HANDLE);
    object_delete(memory);
    return CUDA_SUCCESS;
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr *address, CUexternalMemory memory,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *buffer) {
    ENTER();
    REQUIRE(object_is(memory, EXTERNAL_MEMORY), INVALID_HANDLE);
    struct backing slice = memory->backing;
    REQUIRE(address && buffer && buffer->size > 0 && buffer->size <= slice.size &&
                buffer->offset <= slice.size - buffer->size,
            INVALID_VALUE);
    slice.offset = buffer->offset;
    slice.size = buffer->size;
    CUcontext owner = memory->object.owner;
    return import_block(IMPORTED, slice, owner->device, owner, address);
}

CUresult cuExternalMemoryGetMappedMipmappedArray(
    CUmipmappedArray *mipmap, CUexternalMemory memory,
    const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *description) {
    ENTER();
    REQUIRE(object_is(memory, EXTERNAL_MEMORY), INVALID_HANDLE);
    REQUIRE(description, INVALID_VALUE);
    return mipmap_new(mipmap, &description->arrayDesc, description->numLevels, true);
}

#if CUDA_VERSION >= 12010
CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *properties,
                                   CUmulticastGranularity_flags option) {
    REQUIRE(granularity && properties, INVALID_VALUE);
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

/* The handle can be mapped and released. Binding memory to it is not modelled. */
CUresult cuMulticastCreate(CUmemGenericAllocationHandle *handle,
                           const CUmulticastObjectProp *properties) {
    ENTER();
    REQUIRE(handle && properties && properties->numDevices > 0, INVALID_VALUE);
    REQUIRE(properties->size > 0 && properties->size % GRANULE == 0, INVALID_VALUE);
    struct backing backing;
    REQUIRE(backing_new(&backing, properties->size), OUT_OF_MEMORY);
    *handle = (CUmemGenericAllocationHandle)physical_new(&(CUmemAllocationProp){0},
                                                         (struct place){BORROWED, 0}, backing);
    return CUDA_SUCCESS;
}
#endif
