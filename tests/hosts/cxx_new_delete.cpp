// Plain, array, nothrow, aligned and sized new and delete each count once; a failed new throws.
#include "common.h"

#include <new>

static int handler_calls;
int main() {
    const std::align_val_t align{4096};
    for (int i = 0; i < 3; i++) {
        void *a = operator new(16 * MIB), *b = operator new[](16 * MIB, std::nothrow);
        void *c = operator new(16 * MIB, align), *d = operator new[](16 * MIB, align, std::nothrow);
        CHECK((uintptr_t)c % 4096 == 0 && (uintptr_t)d % 4096 == 0);
        operator delete(a, 16 * MIB);
        operator delete[](b);
        operator delete(c, 16 * MIB, align);
        operator delete[](d, align);
    }
#ifdef WITHOUT_FAILURES
    return 0;
#endif
    volatile size_t huge = SIZE_MAX / 4;
    CHECK(!operator new(huge, std::nothrow));
    std::set_new_handler([] {
        handler_calls++;
        std::set_new_handler(nullptr);
    });
    try {
        CHECK(!operator new(huge));
    } catch (const std::bad_alloc &) {
        CHECK(handler_calls == 1);
        puts("cxx_new_delete ok");
    }
}
