// NVML on a machine whose first GPU is split into two MIG instances, and whose second is whole.
#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, NOT_FOUND = 6 };
static const struct Device {
    const char *uuid;
    uint64_t used_mib;
} gpus[] = {{"GPU-aaaa", 30}, {"GPU-bbbb", 300}}, instances[] = {{"MIG-cccc", 10}, {"MIG-dddd", 20}};
typedef const struct Device *Handle;

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *gpu) { return *gpu = &gpus[index], SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(Handle gpu, unsigned *count) { return *count = 7, SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(Handle gpu, unsigned index, Handle *instance) {
    if (gpu != &gpus[0] || index >= 2) return NOT_FOUND;
    *instance = &instances[index];
    return SUCCESS;
}

int nvmlDeviceGetUUID(Handle device, char *text, unsigned length) {
    snprintf(text, length, "%s", device->uuid);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Handle device, uint64_t total_free_used[3]) {
    uint64_t total = 1 << 30, used = device->used_mib << 20;
    total_free_used[0] = total, total_free_used[1] = total - used, total_free_used[2] = used;
    return SUCCESS;
}
