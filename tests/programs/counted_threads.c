// Threads allocate without end. In a shared file each counts the calls it has begun and finished.
// Thread n asks for 1000 + n bytes, and frees all but every 64th block.
#include "common.h"

enum { THREADS = 4 };
static volatile uint64_t (*counts)[8];

static void *work(void *argument) {
    long index = (long)argument;
    for (uint64_t count = 1;; count++) {
        counts[index][0] = count;
        void *block = malloc(1000 + index);
        counts[index][1] = count;
        if (count % 64) free(block);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(argc == 2);
    counts = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(&thread, NULL, work, (void *)i));
    CHECK(write(1, "\n", 1) == 1);
    pause();
}
