// Uses C23's sized free where some library has it.
#include "common.h"

void free_sized(void *, size_t) __attribute__((weak));

int main(void) {
    for (int i = 0; i < 3; i++) {
        void *block = malloc(64 * MIB);
        free_sized ? free_sized(block, 64 * MIB) : free(block);
    }
    puts("weak_free_sized ok");
}
