// A thread on a stack without a guard runs a coroutine on the memory just below, and then frees that.
#include "common.h"

#include <ucontext.h>

enum { STACK_BYTES = 256 << 10 };
static char *below;

static char *map_at(void *address, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
}

__attribute__((noinline)) static void allocate_at_depth(int depth) {
    volatile char page[4096];
    page[0] = depth;
    if (depth) allocate_at_depth(depth - 1);
    else free(malloc(10));
    page[1] = 0;
}

static void body(void) {
    for (int i = 0; i < 3; i++) allocate_at_depth(2);
}

static void run_coroutine_and_free(char *stack, size_t bytes) {
    ucontext_t back, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    coroutine.uc_link = &back;
    makecontext(&coroutine, body, 0);
    swapcontext(&back, &coroutine);
    CHECK(!munmap(stack, bytes));
    allocate_at_depth(1);
}

static void *work(void *argument) {
    allocate_at_depth(1);
    run_coroutine_and_free(below, STACK_BYTES);
    run_coroutine_and_free(map_at(below, STACK_BYTES / 2), STACK_BYTES / 2);
    CHECK(malloc(64 * MIB));
    return argument;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    below = map_at(NULL, 2 * STACK_BYTES);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, below + STACK_BYTES, STACK_BYTES);
    CHECK(!pthread_create(&thread, &attributes, work, NULL) && !pthread_join(thread, NULL));
    puts("freed_coroutine_stack ok");
}
