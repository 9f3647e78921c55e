// Forked workers share a table, but each lookup counts a hit inside the entry, which copies its page.
// Right answer: each of three workers copies the guilty line's 96 MiB. The twin counts in a side array.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ENTRIES = 96 << 10, WORKERS = 3 };
struct entry { volatile int hits; char body[1020]; };
static volatile int side_hits[ENTRIES];

int main(int argc, char **argv) {
    int healthy = argc > 1 && !strcmp(argv[1], "healthy");
    struct entry *table = malloc(ENTRIES * sizeof *table); // guilty
    memset(table, 1, ENTRIES * sizeof *table);
    pid_t workers[WORKERS];
    for (int w = 0; w < WORKERS; w++) {
        if ((workers[w] = fork())) continue;
        for (int i = 0; i < ENTRIES; i++) {
            *(healthy ? &side_hits[i] : &table[i].hits) += table[i].body[0];
            if (i % 2048 == 0) usleep(10000);
        }
        usleep(2500000);
        _exit(0);
    }
    usleep(2400000);
    long copied = 0, kib;
    for (int w = 0; w < WORKERS; w++) {
        char text[200];
        snprintf(text, sizeof text, "/proc/%d/smaps_rollup", workers[w]);
        FILE *rollup = fopen(text, "r");
        while (fgets(text, sizeof text, rollup))
            if (sscanf(text, "Private_Dirty: %ld", &kib) == 1) copied += kib << 10;
        fclose(rollup);
    }
    while (wait(NULL) > 0) {}
    printf("{\"bytes\": %ld}\n", copied);
}
