// Unmaps the middle, the ends and a range with holes. Mapped memory peaks at 80 MiB.
#include "common.h"

static char *map(size_t size) {
    char *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(area != MAP_FAILED);
    return area;
}

int main(void) {
    char *a = map(64 * MIB);
    CHECK(!munmap(a + 16 * MIB, 32 * MIB)); /* 32 left */
    CHECK(munmap(a + 1, 8 * MIB) == -1);    /* fails, still 32 */
    CHECK(!munmap(a, 8 * MIB));             /* 24 */
    CHECK(!munmap(a + 56 * MIB, 8 * MIB));  /* 16 */
    char *b = map(64 * MIB);                /* 80 */
    CHECK(!munmap(b + MIB, 4096) && !munmap(b, 64 * MIB)); /* 16 */
    map(60 * MIB);                          /* 76 */
    puts("mmap_partial_unmap ok");
}
