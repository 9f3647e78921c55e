/* NVML: the machine seen from outside any process. It ignores CUDA_VISIBLE_DEVICES. */
#include "types.h"

#include "../common/state.h"

#include <cuda.h>
#include <stdio.h>
#include <string.h>

#define IDLE_MILLIWATTS 50000
#define MILLIWATTS_PER_PROCESS 100000
#define LIMIT_MILLIWATTS 400000
#define NO_INSTANCE 0xffffffffu

#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return NVML_ERROR_##error;                                                             \
    } while (0)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        nvmlReturn_t result_ = (call);                                                             \
        if (result_ != NVML_SUCCESS)                                                               \
            return result_;                                                                        \
    } while (0)

static _Atomic int users;

nvmlReturn_t nvmlInit_v2(void) {
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit(void) {
    return nvmlInit_v2();
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    return nvmlInit_v2();
}

nvmlReturn_t nvmlShutdown(void) {
    REQUIRE(users > 0, UNINITIALIZED);
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t error) {
    switch (error) {
    case NVML_SUCCESS:
        return "Success";
    case NVML_ERROR_UNINITIALIZED:
        return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
        return "Insufficient Size";
    default:
        return "Unknown Error";
    }
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    REQUIRE(version, INVALID_ARGUMENT);
    *version = CUDA_VERSION;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    REQUIRE(users > 0, UNINITIALIZED);
    REQUIRE(count, INVALID_ARGUMENT);
    *count = machine_device_count();
    return NVML_SUCCESS;
}

/* A handle is the device's index plus one. */
static int index_of(nvmlDevice_t device) {
    return (int)(uintptr_t)device - 1;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    REQUIRE(users > 0, UNINITIALIZED);
    REQUIRE(device && index < (unsigned)machine_device_count(), INVALID_ARGUMENT);
    *device = (nvmlDevice_t)((uintptr_t)index + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    REQUIRE(uuid, INVALID_ARGUMENT);
    for (int index = 0; index < machine_device_count(); index++) {
        char text[UUID_TEXT_SIZE];
        machine_uuid_text(index, text);
        if (strcmp(text, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(index, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *device) {
    unsigned bus;
    REQUIRE(bus_id && sscanf(bus_id, "%*x:%x:", &bus) == 1, INVALID_ARGUMENT);
    for (int index = 0; index < machine_device_count(); index++)
        if ((int)bus == machine_pci_bus(index))
            return nvmlDeviceGetHandleByIndex_v2(index, device);
    return NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t check(nvmlDevice_t device, const void *out) {
    REQUIRE(users > 0, UNINITIALIZED);
    REQUIRE(out && index_of(device) >= 0 && index_of(device) < machine_device_count(),
            INVALID_ARGUMENT);
    return NVML_SUCCESS;
}

static nvmlReturn_t check_measurement(nvmlDevice_t device, const void *out) {
    TRY(check(device, out));
    REQUIRE(!machine_flag("SIMGPU_NVML_UNSUPPORTED"), NOT_SUPPORTED);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    TRY(check(device, index));
    *index = index_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    TRY(check(device, name));
    REQUIRE(length >= sizeof DEVICE_NAME, INSUFFICIENT_SIZE);
    strcpy(name, DEVICE_NAME);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    TRY(check(device, uuid));
    REQUIRE(length >= UUID_TEXT_SIZE, INSUFFICIENT_SIZE);
    machine_uuid_text(index_of(device), uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    TRY(check(device, pci));
    *pci = (nvmlPciInfo_t){.bus = machine_pci_bus(index_of(device))};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", pci->bus & 0xff);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    TRY(check_measurement(device, memory));
    memory->total = machine_capacity();
    memory->used = state_bytes_of_others(index_of(device));
    memory->free = memory->used < memory->total ? memory->total - memory->used : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    TRY(check_measurement(device, memory));
    REQUIRE(memory->version == nvmlMemory_v2, ARGUMENT_VERSION_MISMATCH);
    nvmlMemory_t plain;
    TRY(nvmlDeviceGetMemoryInfo(device, &plain));
    *memory = (nvmlMemory_v2_t){
        .version = nvmlMemory_v2, .total = plain.total, .free = plain.free, .used = plain.used};
    return NVML_SUCCESS;
}

/* The processes that have a context or memory on the device. */
static unsigned list_processes(nvmlDevice_t device, nvmlProcessInfo_v1_t found[MAX_PROCESSES]) {
    struct process_state all[MAX_PROCESSES];
    int index = index_of(device), total = state_others(all);
    unsigned count = 0;
    for (int i = 0; i < total; i++)
        if (all[i].contexts[index] || all[i].bytes[index])
            found[count++] = (nvmlProcessInfo_v1_t){all[i].pid, all[i].bytes[index]};
    return count;
}

static nvmlReturn_t query_processes(nvmlDevice_t device, unsigned *count, const void *out,
                                    nvmlProcessInfo_v1_t found[MAX_PROCESSES]) {
    TRY(check_measurement(device, count));
    unsigned room = *count;
    *count = list_processes(device, found);
    REQUIRE(*count <= room, INSUFFICIENT_SIZE);
    REQUIRE(out || *count == 0, INVALID_ARGUMENT);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *processes) {
    nvmlProcessInfo_v1_t found[MAX_PROCESSES];
    TRY(query_processes(device, count, processes, found));
    for (unsigned i = 0; i < *count; i++)
        processes[i] = found[i];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_v2_t *processes) {
    nvmlProcessInfo_v1_t found[MAX_PROCESSES];
    TRY(query_processes(device, count, processes, found));
    for (unsigned i = 0; i < *count; i++)
        processes[i] =
            (nvmlProcessInfo_v2_t){found[i].pid, found[i].usedGpuMemory, NO_INSTANCE, NO_INSTANCE};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    return nvmlDeviceGetComputeRunningProcesses_v2(device, count,
                                                   (nvmlProcessInfo_v2_t *)processes);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    TRY(check_measurement(device, milliwatts));
    nvmlProcessInfo_v1_t found[MAX_PROCESSES];
    unsigned draw = IDLE_MILLIWATTS + MILLIWATTS_PER_PROCESS * list_processes(device, found);
    *milliwatts = draw < LIMIT_MILLIWATTS ? draw : LIMIT_MILLIWATTS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned *milliwatts) {
    TRY(check_measurement(device, milliwatts));
    *milliwatts = LIMIT_MILLIWATTS;
    return NVML_SUCCESS;
}
