/* Prints what NVML says about each device, as JSON. */
#include "nvml_types.h"

#include <stdio.h>

#if !__has_include(<nvml.h>)
nvmlReturn_t nvmlInit_v2(void);
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned, nvmlDevice_t *);
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t, nvmlMemory_v2_t *);
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t, unsigned *, nvmlProcessInfo_t *);
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned *);
#endif

int main(void) {
    nvmlDevice_t device;
    nvmlInit_v2();
    for (unsigned index = 0; nvmlDeviceGetHandleByIndex_v2(index, &device) == NVML_SUCCESS;
         index++) {
        nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
        nvmlProcessInfo_t processes[8];
        unsigned count = 8, milliwatts = 0;
        int statuses[] = {nvmlDeviceGetMemoryInfo_v2(device, &memory),
                          nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes),
                          nvmlDeviceGetPowerUsage(device, &milliwatts)};
        printf("{\"statuses\":[%d,%d,%d],\"used\":%llu,\"milliwatts\":%u,\"processes\":{",
               statuses[0], statuses[1], statuses[2], memory.used, milliwatts);
        for (unsigned i = 0; statuses[1] == NVML_SUCCESS && i < count; i++)
            printf("%s\"%u\":%llu", i ? "," : "", processes[i].pid, processes[i].usedGpuMemory);
        puts("}}");
    }
    return 0;
}
