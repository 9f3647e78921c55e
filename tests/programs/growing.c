// growing MODE: a table that is loaded once, a bounded cache, scratch space that grows, and in
// mode `leak` a list and a reallocated buffer that keep growing. All is freed before exit.
#include "common.h"

enum { STEPS = 400, CACHED = 50 };

int main(int argc, char **argv) {
    static void *table[100], *cache[CACHED], *list[STEPS];
    void *buffer = NULL;
    int leaks = argc > 1 && !strcmp(argv[1], "leak");
    for (int i = 0; i < 100; i++) table[i] = malloc(MIB);
    for (int step = 0; step < STEPS; step++) {
        free(cache[step % CACHED]);
        cache[step % CACHED] = malloc(50000 + rand() % 50000);
        free(malloc(10000 * step));
        if (leaks) list[step] = malloc(20000);  // list
        if (leaks) buffer = realloc(buffer, 5000 * (step + 1));  // buffer
        usleep(500);
    }
    for (int i = 0; i < 100; i++) free(table[i]);
    for (int i = 0; i < CACHED; i++) free(cache[i]);
    for (int i = 0; i < STEPS; i++) free(list[i]);
    free(buffer);
}
