// One thread allocates and another frees, with the same addresses reused. Replay order decides the peak.
#include "common.h"

#include <semaphore.h>

static sem_t full, empty;
static void *slot[2];
static void *consume(void *arg) {
    for (int i = 0; i < 2000; i++) {
        sem_wait(&full);
        free(slot[0]);
        free(slot[1]);
        sem_post(&empty);
    }
    return arg;
}

int main(void) {
    pthread_t t;
    sem_init(&full, 0, 0);
    sem_init(&empty, 0, 0);
    CHECK(!pthread_create(&t, NULL, consume, NULL));
    for (int i = 0; i < 2000; i++) {
        slot[0] = malloc(24 * MIB);
        slot[1] = malloc(40 * MIB);
        sem_post(&full);
        sem_wait(&empty);
    }
    pthread_join(t, NULL);
    puts("cross_thread_free ok");
}
