/* Two plateaus in named ranges, a spike of a few microseconds amid churn, and a leak. */
#include <stdlib.h>
#include <unistd.h>

enum { MIB = 1 << 20 };
void memhook_range_push(const char *name) __attribute__((weak));
void memhook_range_pop(void) __attribute__((weak));
void *volatile kept;

__attribute__((noinline)) static void load_weights(void) {
    kept = malloc(40 * MIB); /* weights */
}

__attribute__((noinline)) static void fill_cache(void **blocks) {
    for (int i = 0; i < 10; i++) blocks[i] = malloc(2 * MIB); /* cache */
}

__attribute__((noinline)) static void serve(int step) {
    for (int i = 0; i < 2000; i++) free(kept = malloc(100 + i));
    if (step == 100) free(kept = malloc(200 * MIB)); /* spike */
    kept = malloc(4096);                             /* leak */
}

int main(void) {
    void *cache[10];
    memhook_range_push("load");
    load_weights();
    usleep(400000);
    memhook_range_pop();
    memhook_range_push("warm");
    fill_cache(cache);
    usleep(400000);
    memhook_range_pop();
    for (int i = 0; i < 10; i++) free(cache[i]);
    for (int step = 0; step < 200; step++) serve(step), usleep(1000);
}
