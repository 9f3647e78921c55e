// Reserves 1 GiB, opens 12 MiB of it in two overlapping steps, and maps 3 MiB of its own file.
#include "common.h"

int main(void) {
    char *area = mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!mprotect(area, 8 * MIB, PROT_READ) && !mprotect(area + 4 * MIB, 8 * MIB, PROT_WRITE));
    CHECK(mmap(NULL, 3 * MIB, PROT_READ, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0));
    return munmap(area, 1024 * MIB);
}
