// The main thread leaves first; the process must end when its last own thread does.
#include "common.h"

static void *work(void *arg) {
    usleep(50000);
    free(malloc(64 * MIB));
    puts("main_pthread_exit ok");
    return arg;
}

int main(void) {
    pthread_t t;
    CHECK(!pthread_create(&t, NULL, work, NULL));
    pthread_exit(NULL);
}
