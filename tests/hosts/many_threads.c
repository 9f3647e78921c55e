// 4096 short threads each hand back one block. Per-thread state must not pile up.
#include "common.h"

static void *work(void *arg) {
    (void)arg;
    return malloc(16384);
}

static long mapping_count(void) {
    long lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

int main(void) {
    static void *kept[4096];
    pthread_t t[16];
    for (int done = 0; done < 4096; done += 16) {
        for (int i = 0; i < 16; i++) CHECK(!pthread_create(&t[i], NULL, work, NULL));
        for (int i = 0; i < 16; i++) CHECK(!pthread_join(t[i], &kept[done + i]));
    }
    CHECK(mapping_count() < 2000);
    for (int i = 0; i < 4096; i++) free(kept[i]);
    puts("many_threads ok");
}
