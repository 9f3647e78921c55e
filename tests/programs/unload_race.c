// One thread unloads a plugin just as another loads the next, which may get the same addresses.
// Each plugin leaves blocks of its own size. unload_race FIRST SECOND ROUNDS
#include "common.h"

#ifdef BYTES
void *volatile kept;
void work(void) { kept = malloc(BYTES); }
#else
static pthread_barrier_t barrier;
static void *volatile first;
static int rounds;

static void use(void *plugin) { ((void (*)(void))dlsym(plugin, "work"))(); }

static void *use_both(void *second_path) {
    for (int round = 0; round < rounds; round++) {
        pthread_barrier_wait(&barrier);
        use(first);
        pthread_barrier_wait(&barrier);
        void *second = dlopen(second_path, RTLD_NOW);
        use(second);
        dlclose(second);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(argc == 4);
    rounds = atoi(argv[3]);
    pthread_barrier_init(&barrier, NULL, 2);
    CHECK(!pthread_create(&thread, NULL, use_both, argv[2]));
    for (int round = 0; round < rounds; round++) {
        first = dlopen(argv[1], RTLD_NOW);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        dlclose(first);
        pthread_barrier_wait(&barrier);
    }
    pthread_join(thread, NULL);
}
#endif
