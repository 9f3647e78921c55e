/* How full each device is: the figure behind cuMemGetInfo, NVML and running out of memory. */
#include "driver.h"

#include "../common/state.h"

static struct process_state *self;
static size_t total, context_overhead;

void capacity_start(void) {
    total = machine_capacity();
    context_overhead = machine_context_overhead();
    self = state_join();
}

size_t capacity_total(void) {
    return total;
}

size_t capacity_free(CUdevice device) {
    int index = device_physical_index(device);
    size_t used = self->bytes[index] + state_bytes_of_others(index);
    return used < total ? total - used : 0;
}

bool capacity_occupy(CUdevice device, size_t size) {
    if (size > capacity_free(device))
        return false;
    self->bytes[device_physical_index(device)] += size;
    return true;
}

void capacity_vacate(CUdevice device, size_t size) {
    self->bytes[device_physical_index(device)] -= size;
}

bool capacity_add_context(CUdevice device) {
    if (!capacity_occupy(device, context_overhead))
        return false;
    self->contexts[device_physical_index(device)]++;
    return true;
}

void capacity_remove_context(CUdevice device) {
    capacity_vacate(device, context_overhead);
    self->contexts[device_physical_index(device)]--;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    ENTER();
    CUcontext context;
    TRY(context_current(&context));
    if (free_bytes)
        *free_bytes = capacity_free(context->device);
    if (total_bytes)
        *total_bytes = total;
    return CUDA_SUCCESS;
}
