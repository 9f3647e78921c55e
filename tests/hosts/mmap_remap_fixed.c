// MAP_FIXED and MREMAP_FIXED replace pages and add none. Mapped memory peaks at 96 MiB.
#include "common.h"

int main(void) {
    int rw = PROT_READ | PROT_WRITE, anon = MAP_PRIVATE | MAP_ANONYMOUS;
    char *a = mmap(NULL, 64 * MIB, rw, anon, -1, 0);
    CHECK(mmap64(a + 16 * MIB, 32 * MIB, rw, anon | MAP_FIXED, -1, 0) == a + 16 * MIB); /* 64 */
    char *b = mmap(NULL, 8 * MIB, rw, anon, -1, 0);                                     /* 72 */
    strcpy(b, "kept");
    b = mremap(b, 8 * MIB, 32 * MIB, MREMAP_MAYMOVE);                                   /* 96 */
    CHECK(b != MAP_FAILED && mremap(b, 32 * MIB, 16 * MIB, 0) == b);                    /* 80 */
    CHECK(mremap(b, 16 * MIB, 16 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, a) == a);        /* 64 */
    CHECK(!strcmp(a, "kept") && !munmap(a, 64 * MIB));
    puts("mmap_remap_fixed ok");
}
