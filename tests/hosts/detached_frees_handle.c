// A detached thread unmaps the record that holds its own handle, before pthread_create has returned.
#include "common.h"

#include <sched.h>
#include <semaphore.h>

static sem_t done;

static void *work(void *record) {
    CHECK(!munmap(record, 4096));
    sem_post(&done);
    return NULL;
}

int main(void) {
    // On one core, the new thread often takes its creator's turn.
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    sched_setaffinity(0, sizeof one_core, &one_core);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sem_init(&done, 0, 0);
    for (int i = 0; i < 20000; i++) {
        pthread_t *record =
            mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(!pthread_create(record, &attributes, work, record));
        sem_wait(&done);
    }
    CHECK(malloc(64 * MIB));
    puts("detached_frees_handle ok");
}
