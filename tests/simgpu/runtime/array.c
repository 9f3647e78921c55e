/* Arrays and mipmapped arrays. */
#include "runtime.h"

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   enum cudaChannelFormatKind kind) {
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}

static CUarray_format format_of(const struct cudaChannelFormatDesc *channels) {
    static const CUarray_format formats[][3] = {
        [cudaChannelFormatKindSigned] = {CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16,
                                         CU_AD_FORMAT_SIGNED_INT32},
        [cudaChannelFormatKindUnsigned] = {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16,
                                           CU_AD_FORMAT_UNSIGNED_INT32},
        [cudaChannelFormatKindFloat] = {0, CU_AD_FORMAT_HALF, CU_AD_FORMAT_FLOAT},
    };
    int bits = channels->x;
    if (channels->f > cudaChannelFormatKindFloat || (bits != 8 && bits != 16 && bits != 32))
        return 0;
    return formats[channels->f][bits / 16];
}

cudaError_t describe_array(CUDA_ARRAY3D_DESCRIPTOR *shape,
                           const struct cudaChannelFormatDesc *channels, struct cudaExtent extent,
                           unsigned flags) {
    REQUIRE(channels);
    *shape = (CUDA_ARRAY3D_DESCRIPTOR){
        .Width = extent.width,
        .Height = extent.height,
        .Depth = extent.depth,
        .Format = format_of(channels),
        .NumChannels = 1 + (channels->y > 0) + (channels->z > 0) + (channels->w > 0),
        .Flags = flags,
    };
    return shape->Format ? cudaSuccess : remember(cudaErrorInvalidChannelDescriptor);
}

cudaError_t cudaMalloc3DArray(cudaArray_t *array, const struct cudaChannelFormatDesc *channels,
                              struct cudaExtent extent, unsigned flags) {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    TRY(describe_array(&shape, channels, extent, flags));
    return IN_CONTEXT(cuArray3DCreate, 3020, AS(CUarray, array), &shape);
}

cudaError_t cudaMallocArray(cudaArray_t *array, const struct cudaChannelFormatDesc *channels,
                            size_t width, size_t height, unsigned flags) {
    return cudaMalloc3DArray(array, channels, (struct cudaExtent){width, height, 0}, flags);
}

cudaError_t cudaFreeArray(cudaArray_t array) {
    return array ? IN_CONTEXT(cuArrayDestroy, 2000, (CUarray)array) : cudaSuccess;
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t *mipmap,
                                     const struct cudaChannelFormatDesc *channels,
                                     struct cudaExtent extent, unsigned levels, unsigned flags) {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    TRY(describe_array(&shape, channels, extent, flags));
    return IN_CONTEXT(cuMipmappedArrayCreate, 5000, AS(CUmipmappedArray, mipmap), &shape, levels);
}

cudaError_t cudaGetMipmappedArrayLevel(cudaArray_t *array, cudaMipmappedArray_const_t mipmap,
                                       unsigned level) {
    return IN_CONTEXT(cuMipmappedArrayGetLevel, 5000, AS(CUarray, array), (CUmipmappedArray)mipmap,
                      level);
}

cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t mipmap) {
    return mipmap ? IN_CONTEXT(cuMipmappedArrayDestroy, 5000, (CUmipmappedArray)mipmap)
                  : cudaSuccess;
}
