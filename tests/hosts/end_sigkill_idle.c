// Threads take one large block each and go idle; the process is killed half a second later.
#include "common.h"

static pthread_barrier_t ready;
static void *hold(void *arg) {
    CHECK(malloc(16 * MIB));
    pthread_barrier_wait(&ready);
    for (;;) pause();
    return arg;
}

int main(void) {
    pthread_t t;
    puts("end_sigkill_idle ok");
    fflush(stdout);
    pthread_barrier_init(&ready, NULL, 5);
    for (int i = 0; i < 4; i++) CHECK(!pthread_create(&t, NULL, hold, NULL));
    pthread_barrier_wait(&ready);
    usleep(500000);
    raise(SIGKILL);
}
