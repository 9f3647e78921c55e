// Threads with the smallest allowed stack allocate with 4 KiB of it already in use.
#include "common.h"

#include <limits.h>

static void *work(void *arg) {
    volatile char used[4096];
    for (size_t i = 0; i < sizeof used; i++) used[i] = 1;
    churn_small(20000);
    arg = malloc(16 * MIB);
    return used[0] ? arg : NULL;
}

int main(void) {
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    CHECK(!pthread_attr_setstacksize(&attr, PTHREAD_STACK_MIN));
    for (int i = 0; i < 4; i++) {
        pthread_t t;
        void *block;
        CHECK(!pthread_create(&t, &attr, work, NULL) && !pthread_join(t, &block) && block);
    }
    puts("tiny_stacks ok");
}
