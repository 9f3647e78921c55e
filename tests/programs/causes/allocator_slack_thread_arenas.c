// Each thread builds a large temporary tree and keeps one record that it made after that, so glibc
// cannot shrink the thread's arena. The twin makes its record first.
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 6, NODES = 20000, NODE_BYTES = 2000 };
static void *records[THREADS];
static int is_healthy;

static void *serve(void *argument) {
    long number = (long)argument;
    void *nodes[NODES];
    usleep(number * 200000);
    if (is_healthy) records[number] = malloc(NODE_BYTES);
    for (int i = 0; i < NODES; i++) nodes[i] = memset(malloc(NODE_BYTES), 1, NODE_BYTES);
    if (!is_healthy) records[number] = malloc(NODE_BYTES); // guilty
    for (int i = 0; i < NODES; i++) free(nodes[i]);
    usleep((THREADS + 2 - number) * 200000);
    return NULL;
}

int main(int argc, char **argv) {
    is_healthy = argc > 1 && !strcmp(argv[1], "healthy");
    pthread_t pool[THREADS];
    for (long i = 0; i < THREADS; i++) pthread_create(&pool[i], NULL, serve, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(pool[i], NULL);
    printf("{\"bytes\": %zu}\n", mallinfo2().fordblks);
}
