// An address given up by realloc in one thread is at once taken by another. Every kept block must be counted.
#include "common.h"

#include <malloc.h>

enum { THREADS = 4, BLOCKS = 2048 };
static void *work(void *arg) {
    for (int i = 0; i < BLOCKS; i++) {
        void *block = malloc(2048), *fence = malloc(2048);
        CHECK(realloc(block, 8192));
        free(fence);
    }
    return arg;
}

int main(void) {
    pthread_t t[THREADS];
    mallopt(M_ARENA_MAX, 1);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&t[i], NULL, work, NULL));
    for (int i = 0; i < THREADS; i++) pthread_join(t[i], NULL);
    puts("realloc_race ok");
}
