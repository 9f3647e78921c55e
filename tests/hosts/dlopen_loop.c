// Loads and unloads a plugin while other threads allocate. The peak's stacks are in unloaded code.
#include "common.h"

#include <stdatomic.h>

#ifdef PLUGIN
static __thread int calls;
void *make(size_t size) {
    void *block = malloc(size);
    calls++;
    return block;
}
#else
static atomic_int stop;
static void *churn(void *arg) {
    while (!stop) {
        churn_small(50);
        usleep(50);
    }
    return arg;
}

int main(int argc, char **argv) {
    pthread_t t[3];
    CHECK(argc == 2);
    for (int i = 0; i < 3; i++) CHECK(!pthread_create(&t[i], NULL, churn, NULL));
    for (int i = 0; i < 128; i++) {
        void *lib = dlopen(argv[1], RTLD_NOW);
        CHECK(lib);
        void *(*make)(size_t) = dlsym(lib, "make");
        CHECK(make(MIB / 2) && !dlclose(lib));
    }
    stop = 1;
    for (int i = 0; i < 3; i++) pthread_join(t[i], NULL);
    CHECK(!dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD)); /* nothing else may keep it loaded */
    puts("dlopen_loop ok");
}
#endif
