// A release of PyTorch that has its allocator and one signal, and none of the others.
#include <cstdlib>

namespace c10 {
struct Device {
    char type, index;
};
void *alloc_cpu(unsigned long bytes) { return malloc(bytes); }
void free_cpu(void *block) { free(block); }
void reportMemoryUsageToProfiler(void *, long, unsigned long, unsigned long, Device) {}
} // namespace c10

namespace at::sequence_number {
unsigned long get_and_increment() { return 0; }
} // namespace at::sequence_number

extern "C" void work() { c10::free_cpu(c10::alloc_cpu(1 << 20)); }
