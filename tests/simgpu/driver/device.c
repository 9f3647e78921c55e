/* Which devices a process sees, and what they say about themselves. */
#include "driver.h"

#include <stdio.h>

static int physical_index[MAX_DEVICES];
static int visible;

/* The device that an entry of CUDA_VISIBLE_DEVICES names, by index or unique UUID prefix, or -1. */
static int parse_entry(const char *entry, size_t length) {
    char *end;
    long number = strtol(entry, &end, 10);
    if (length > 0 && end == entry + length)
        return number >= 0 && number < machine_device_count() ? (int)number : -1;
    int match = -1, matches = 0;
    for (int index = 0; index < machine_device_count(); index++) {
        char uuid[UUID_TEXT_SIZE];
        machine_uuid_text(index, uuid);
        if (length > strlen("GPU-") && strncmp(uuid, entry, length) == 0) {
            match = index;
            matches++;
        }
    }
    return matches == 1 ? match : -1;
}

void devices_discover(void) {
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    if (!entry) {
        for (; visible < machine_device_count(); visible++)
            physical_index[visible] = visible;
        return;
    }
    bool seen[MAX_DEVICES] = {0};
    for (;;) {
        size_t length = strcspn(entry, ",");
        int index = parse_entry(entry, length);
        if (index < 0 || seen[index])
            return; /* An invalid entry hides all that follow it. */
        seen[index] = true;
        physical_index[visible++] = index;
        if (!entry[length])
            return;
        entry += length + 1;
    }
}

int device_count(void) {
    return visible;
}

bool device_exists(CUdevice device) {
    return device >= 0 && device < visible;
}

int device_physical_index(CUdevice device) {
    return physical_index[device];
}

CUdevice device_with_physical_index(int index) {
    for (CUdevice device = 0; device < visible; device++)
        if (physical_index[device] == index)
            return device;
    return CU_DEVICE_INVALID;
}

static CUresult check_query(const void *out, CUdevice device) {
    REQUIRE(driver_ready(), NOT_INITIALIZED);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    REQUIRE(out, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    TRY(check_query(count, 0));
    *count = visible;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(check_query(device, ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    TRY(check_query(name, device));
    REQUIRE(length > 0, INVALID_VALUE);
    snprintf(name, length, DEVICE_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    TRY(check_query(bytes, device));
    *bytes = capacity_total();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    TRY(check_query(uuid, device));
    machine_uuid(physical_index[device], uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice device) {
    TRY(check_query(text, device));
    REQUIRE(length > 0, INVALID_VALUE);
    snprintf(text, length, "0000:%02X:00.0", machine_pci_bus(physical_index[device]));
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    TRY(check_query(can, device));
    REQUIRE(device_exists(peer), INVALID_DEVICE);
    *can = device != peer;
    return CUDA_SUCCESS;
}

/* Those of an A100, so that frameworks take their usual paths. The rest are zero. */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = 0x7fffffff,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 49152,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 166912,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 167936,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 << 20,
    [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1410000,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS] = 1,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES] = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    [CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    TRY(check_query(value, device));
    REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? machine_pci_bus(physical_index[device])
                                                         : attributes[attribute];
    return CUDA_SUCCESS;
}
