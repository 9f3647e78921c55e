// Asks TensorFlow's pool for more than it has: as optional scratch space, or as a tensor that is needed.
#include <cstdlib>
#include <memory>
#include <string>

#include "xla/tsl/framework/bfc_allocator.h"

struct HostMemory : tsl::SubAllocator {
    HostMemory() : tsl::SubAllocator({}, {}) {}
    void *Alloc(size_t, size_t bytes, size_t *given) override {
        return aligned_alloc(4096, *given = bytes);
    }
    void Free(void *block, size_t) override { free(block); }
    bool SupportsCoalescing() const override { return false; }
};

int main(int, char **words) {
    tsl::BFCAllocator::Options options;
    options.allow_retry_on_failure = false;
    tsl::BFCAllocator pool(std::make_unique<HostMemory>(), 64 << 20, "pool", options);
    tsl::AllocationAttributes attributes;
    attributes.retry_on_failure = std::string(words[1]) == "needed";
    // Through the table of virtual functions, as TensorFlow's kernels call it.
    tsl::Allocator *volatile allocator = &pool;
    return allocator->AllocateRaw(64, 100 << 20, attributes) != nullptr;
}
