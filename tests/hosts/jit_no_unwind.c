// Generated x86-64 code with no unwind tables and data in the frame pointer calls malloc.
#include "common.h"

int main(void) {
    static const unsigned char code[] = {
        0x55,             /* push rbp */
        0x48, 0x89, 0xd5, /* mov rbp, rdx */
        0xff, 0xd6,       /* call rsi */
        0x5d, 0xc3,       /* pop rbp; ret */
    };
    char *area = mmap(NULL, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!mprotect(area, 4096, PROT_READ | PROT_WRITE));
    memcpy(area, code, sizeof code);
    CHECK(!mprotect(area, 4096, PROT_READ | PROT_EXEC));
    void *(*call)(size_t, void *(*)(size_t), uintptr_t) = (void *)area;
    uintptr_t loop[2] = {(uintptr_t)loop, (uintptr_t)area + 6};
    uintptr_t values[] = {0, 8, (uintptr_t)area + 4096, (uintptr_t)loop, UINTPTR_MAX - 7, 1UL << 62};
    for (int i = 0; i < 6; i++) free(call(64 * MIB, malloc, values[i]));
    puts("jit_no_unwind ok");
}
