// Coroutines allocate on guarded 16 KiB stacks and are resumed by a different thread each round.
#include "common.h"

#include <ucontext.h>

enum { COUNT = 16, ROUNDS = 4, STACK = 16384 };
static ucontext_t scheduler, task[COUNT];
static int steps;
static void body(int id) {
    for (int round = 0; round < ROUNDS; round++) {
        churn_small(100);
        CHECK(malloc(MIB));
        steps++;
        swapcontext(&task[id], &scheduler);
    }
}

static void *run_round(void *arg) {
    for (int i = 0; i < COUNT; i++) swapcontext(&scheduler, &task[i]);
    return arg;
}

int main(void) {
    long page = sysconf(_SC_PAGESIZE);
    for (int i = 0; i < COUNT; i++) {
        char *area = mmap(NULL, STACK + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(!mprotect(area + page, STACK, PROT_READ | PROT_WRITE));
        getcontext(&task[i]);
        task[i].uc_stack = (stack_t){.ss_sp = area + page, .ss_size = STACK};
        task[i].uc_link = &scheduler;
        makecontext(&task[i], (void (*)(void))body, 1, i);
    }
    run_round(NULL);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t t;
        CHECK(!pthread_create(&t, NULL, run_round, NULL) && !pthread_join(t, NULL));
    }
    CHECK(steps == COUNT * ROUNDS);
    puts("coroutines ok");
}
