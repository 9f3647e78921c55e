// Each of the five aligned allocators holds 16 MiB at the peak; a bad alignment counts nothing.
#include "common.h"

#include <malloc.h>

int main(void) {
    void *block[5], *untouched = block;
    CHECK(posix_memalign(&untouched, 3, 16 * MIB) == EINVAL && untouched == block);
    CHECK(!posix_memalign(&block[0], 4096, 16 * MIB));
    block[1] = aligned_alloc(4096, 16 * MIB);
    block[2] = memalign(4096, 16 * MIB);
    block[3] = valloc(16 * MIB);
    block[4] = pvalloc(16 * MIB);
    for (int i = 0; i < 5; i++) {
        CHECK(block[i] && (uintptr_t)block[i] % 4096 == 0);
        free(block[i]);
    }
    puts("aligned_family ok");
}
