// A thread with a cancel request pending allocates. malloc is not a cancellation point.
#include "common.h"

#include <sched.h>
#include <stdatomic.h>

static atomic_int requested, finished;
static void *work(void *arg) {
    while (!requested) sched_yield();
    churn_small(200000);
    finished = 1;
    pthread_testcancel();
    return arg;
}

int main(void) {
    pthread_t t;
    void *result;
    CHECK(!pthread_create(&t, NULL, work, NULL) && !pthread_cancel(t));
    requested = 1;
    CHECK(!pthread_join(t, &result) && result == PTHREAD_CANCELED && finished);
    free(malloc(64 * MIB));
    puts("thread_cancel ok");
}
