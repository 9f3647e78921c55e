// Defines C23's sized frees, over the C library's heap.
//
// -DWITH_MALLOC: it has the malloc family too, as a C library or an allocator does.
// -DTHROUGH_FREE: its sized frees call the process's `free`, as glibc's do from 2.43. Without this
// they go straight to the heap, as an allocator's do, and print their arguments.
#include "common.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), *__libc_valloc(size_t), *__libc_pvalloc(size_t);
void __libc_free(void *);

#ifdef WITH_MALLOC
void *malloc(size_t bytes) { return __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return __libc_calloc(count, bytes); }
void *realloc(void *block, size_t bytes) { return __libc_realloc(block, bytes); }
void *memalign(size_t alignment, size_t bytes) { return __libc_memalign(alignment, bytes); }
void *aligned_alloc(size_t alignment, size_t bytes) { return __libc_memalign(alignment, bytes); }
void *valloc(size_t bytes) { return __libc_valloc(bytes); }
void *pvalloc(size_t bytes) { return __libc_pvalloc(bytes); }
void free(void *block) { __libc_free(block); }

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    return (*block = __libc_memalign(alignment, bytes)) ? 0 : ENOMEM;
}
#endif

static void give_back(void *block, size_t alignment, size_t bytes) {
#ifdef THROUGH_FREE
    free(block);
#else
    __libc_free(block);
    dprintf(STDOUT_FILENO, "%zu %zu\n", alignment, bytes / MIB);
#endif
}

void free_sized(void *block, size_t bytes) { give_back(block, 0, bytes); }

void free_aligned_sized(void *block, size_t alignment, size_t bytes) {
    give_back(block, alignment, bytes);
}
