// Returns from main while detached threads are still allocating.
#include "common.h"

static void *churn(void *arg) {
    for (;;) churn_small(100);
    return arg;
}

int main(void) {
    pthread_t t;
    for (int i = 0; i < 4; i++) CHECK(!pthread_create(&t, NULL, churn, NULL) && !pthread_detach(t));
    usleep(20000);
    CHECK(malloc(64 * MIB));
    puts("exit_busy_threads ok");
}
