// A thread is started for each job, and is never joined or detached. The twin detaches it.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *play(void *unused) { return unused; }

static long mapped_bytes(void) {
    long pages = 0;
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (fscanf(sizes, "%ld", &pages) != 1) pages = 0;
    fclose(sizes);
    return pages * getpagesize();
}

int main(int argc, char **argv) {
    long before = mapped_bytes();
    for (int job = 0; job < 100; job++) {
        pthread_t thread;
        pthread_create(&thread, NULL, play, NULL); // guilty
        if (argc > 1 && !strcmp(argv[1], "healthy")) pthread_detach(thread);
        usleep(5000);
    }
    printf("{\"bytes\": %ld}\n", mapped_bytes() - before);
}
