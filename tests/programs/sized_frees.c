// Frees one block with each of C23's sized frees, where some library has them.
#include "common.h"

#include <malloc.h>

void free_sized(void *, size_t) __attribute__((weak));
void free_aligned_sized(void *, size_t, size_t) __attribute__((weak));

int main(void) {
    CHECK(free_sized && free_aligned_sized);
    free_sized(malloc(64 * MIB), 64 * MIB);
    free_aligned_sized(aligned_alloc(4096, 32 * MIB), 4096, 32 * MIB);
    // The C library maps blocks this large, so it holds none only if both were really freed.
    CHECK(mallinfo2().hblks == 0);
}
