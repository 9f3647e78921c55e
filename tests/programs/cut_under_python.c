/* A thread of C's own that allocates by turns outside Python and in a callback. In the callback its
 * native stack is cut before it reaches the interpreter, so the two look alike. */
#include <pthread.h>
#include <stdlib.h>

enum { DEPTH = 60, ROUNDS = 3000 };
static void *volatile kept;

__attribute__((noinline)) static void keep(int depth, size_t bytes) {
    if (depth) keep(depth - 1, bytes);
    else kept = malloc(bytes);
}

void keep_inside(void) { keep(DEPTH, 1000); }

/* Stacks that repeat in no order, so that the recorder builds its tables for deep ones. */
static void warm_up(void) {
    for (int round = 0; round < ROUNDS; round++) {
        keep(DEPTH + rand() % 300, 8);
        free(kept);
    }
}

static void *alternate(void *callback) {
    warm_up();
    for (int round = 0; round < ROUNDS; round++) {
        keep(DEPTH, 3000);
        ((void (*)(void))callback)();
    }
    return NULL;
}

void run(void *callback) {
    pthread_t thread;
    pthread_create(&thread, NULL, alternate, callback);
    pthread_join(thread, NULL);
}
