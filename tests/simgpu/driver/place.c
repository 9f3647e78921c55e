/* Where memory lies, and so which book and which capacity it counts against. */
#include "driver.h"

/* Host and managed memory is not limited by a device, but an absurd request must still fail. */
#define LARGEST_HOST_BLOCK ((size_t)1 << 40)

/* By number, since older headers lack most of the names. */
enum { AT_NONE, AT_DEVICE, AT_HOST, AT_NUMA_NODE, AT_CURRENT_NUMA_NODE, AT_DEVICE_PART = 6 };
enum { TYPE_PINNED = 1, TYPE_MANAGED };

CUresult place_of(const CUmemLocation *location, CUmemAllocationType type, struct place *place) {
    bool managed = (int)type == TYPE_MANAGED;
    REQUIRE(managed || (int)type == TYPE_PINNED, INVALID_VALUE);
    int at = location->type;
    if (at == AT_DEVICE || at == AT_DEVICE_PART) {
        CUdevice device = at == AT_DEVICE ? location->id : location->id & 0xff;
        REQUIRE(device_exists(device), INVALID_DEVICE);
        *place = (struct place){managed ? MANAGED : ON_DEVICE, device};
        return CUDA_SUCCESS;
    }
    REQUIRE((at >= AT_HOST && at <= AT_CURRENT_NUMA_NODE) || (at == AT_NONE && managed),
            INVALID_VALUE);
    *place = (struct place){managed ? MANAGED : PINNED, 0};
    return CUDA_SUCCESS;
}

bool place_occupy(struct place place, size_t size) {
    if (place.book == ON_DEVICE)
        return capacity_occupy(place.device, size);
    return place.book == BORROWED || size <= LARGEST_HOST_BLOCK;
}

void place_vacate(struct place place, size_t size) {
    if (place.book == ON_DEVICE)
        capacity_vacate(place.device, size);
}

CUresult place_take(struct place place, size_t size) {
    if (!place_occupy(place, size))
        return ledger_out_of_memory(place);
    ledger_charge(place, size);
    return CUDA_SUCCESS;
}

void place_give(struct place place, size_t size) {
    place_vacate(place, size);
    ledger_credit(place, size);
}
