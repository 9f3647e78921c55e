// Uses NVIDIA's NVTX headers as NCCL and TensorFlow do, and prints which domains it was given.
#include "common.h"

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
    printf("NCCL %d, TSL %d\n", domain != NULL, nvtxDomainCreateA("TSL") != NULL);
    int rank = 0;
    nvtxPayloadData_t payload = {NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, sizeof rank, &rank};
    nvtxEventAttributes_t start_up = {
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = "start-up",
    };

    nvtxDomainRangePushEx(domain, &start_up);
    CHECK(malloc(1 * MIB));
    nvtxRangePushPayload(domain, &payload, 1);
    nvtxDomainRangePop(domain);
    CHECK(malloc(2 * MIB));
    nvtxRangePopPayload(domain, &payload, 1);
    CHECK(malloc(4 * MIB));

    nvtxRangeId_t id = nvtxDomainRangeStartEx(domain, &start_up);
    CHECK(malloc(8 * MIB));
    nvtxRangeEndPayload(domain, id, &payload, 1);
    CHECK(malloc(16 * MIB));
}
