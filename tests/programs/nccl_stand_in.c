// What scripts/gpu-check needs of NCCL, which cannot run on the simulated GPU. Like NCCL, it
// allocates inside an NVTX range named after the call, which it ends by the payload extension.
// With -DNEVER_ENDS_RANGE it leaves the range open.
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <string.h>

typedef struct {
    char internal[128];
} UniqueId;

const char *ncclGetErrorString(int status) { return "an error of the stand-in"; }

int ncclGetUniqueId(UniqueId *id) {
    memset(id, 7, sizeof *id);
    return 0;
}

int ncclCommInitRank(void **communicator, int rank_count, UniqueId id, int rank) {
    if (rank_count != 1 || rank != 0 || id.internal[0] != 7 || id.internal[127] != 7) return 4;
    nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
    nvtxEventAttributes_t range = {
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtxDomainRegisterStringA(domain, __func__),
    };
    nvtxDomainRangePushEx(domain, &range);
    int status = cudaMalloc(communicator, 6 << 20) != cudaSuccess;
#ifndef NEVER_ENDS_RANGE
    nvtxPayloadData_t payload = {NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, sizeof rank, &rank};
    nvtxRangePopPayload(domain, &payload, 1);
#endif
    return status;
}

int ncclCommDestroy(void *communicator) { return cudaFree(communicator) != cudaSuccess; }
