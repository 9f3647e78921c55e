// dlerror starts empty, keeps its message across allocations, and is empty after a good lookup.
#include "common.h"

static void *work(void *arg) {
    CHECK(!dlerror());
    CHECK(!dlopen("libabsent.so", RTLD_NOW));
    churn_small(1000);
    free(aligned_alloc(64, 64));
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    const char *message = dlerror();
    churn_small(1000);
    CHECK(message && strstr(message, "libabsent.so"));
    CHECK(!dlerror());
    CHECK(dlsym(RTLD_DEFAULT, "puts") && !dlerror());
    CHECK(!dlsym(RTLD_DEFAULT, "cuAbsent") && (message = dlerror()) && strstr(message, "cuAbsent"));
    return arg;
}

int main(void) {
    pthread_t t;
    work(NULL);
    CHECK(!pthread_create(&t, NULL, work, NULL) && !pthread_join(t, NULL));
    puts("dlerror_state ok");
}
