// Threads that run one after the other share a handle. Each is named before its first allocation.
#include "common.h"

#include <semaphore.h>

static sem_t named;

static void *work(void *mebibytes) {
    sem_wait(&named);
    return malloc((size_t)mebibytes * MIB);
}

int main(void) {
    const char *names[] = {"first", "second", "third"};
    sem_init(&named, 0, 0);
    for (size_t i = 0; i < 3; i++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, work, (void *)(i + 1)));
        CHECK(!pthread_setname_np(thread, names[i]));
        sem_post(&named);
        pthread_join(thread, NULL);
    }
}
