// Loads 40 plugins with thread-local data, so the loader regrows each thread's TLS table with malloc.
#include "common.h"

#ifdef PLUGIN
static __thread char data[4096];
int touch(void) { return ++data[100]; }
#else
static int (*touch[40])(void);
static pthread_barrier_t step;
static void *work(void *arg) {
    free(malloc(10));
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    free(malloc(10));
    for (int i = 0; i < 40; i++) CHECK(touch[i]() == 1);
    return arg;
}

int main(int argc, char **argv) {
    static char image[1 << 20];
    char name[32];
    pthread_t t;
    CHECK(argc == 2);
    ssize_t size = read(open(argv[1], O_RDONLY), image, sizeof image);
    pthread_barrier_init(&step, NULL, 2);
    CHECK(!pthread_create(&t, NULL, work, NULL));
    pthread_barrier_wait(&step);
    for (int i = 0; i < 40; i++) {
        sprintf(name, "./copy%d.so", i);
        int fd = open(name, O_WRONLY | O_CREAT, 0700);
        CHECK(write(fd, image, size) == size && !close(fd));
        void *lib = dlopen(name, RTLD_NOW);
        CHECK(lib && (touch[i] = dlsym(lib, "touch")) && touch[i]() == 1);
        unlink(name);
    }
    pthread_barrier_wait(&step);
    pthread_join(t, NULL);
    puts("dlopen_many_tls ok");
}
#endif
