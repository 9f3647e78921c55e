// errno is zero at start, survives successful calls, and is set by failed ones.
#include "common.h"

static void *work(void *arg) {
    volatile size_t huge = SIZE_MAX / 4;
    for (int i = 0; i < 50000; i++) {
        errno = EDOM;
        free(realloc(malloc(1 + i % 500), 600));
        CHECK(errno == EDOM);
    }
    CHECK(!malloc(huge) && errno == ENOMEM);
    CHECK(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, -1, 0) == MAP_FAILED && errno == EBADF);
    CHECK(munmap((void *)1, 4096) == -1 && errno == EINVAL);
    return arg;
}

int main(void) {
    pthread_t t;
    CHECK(errno == 0);
    work(NULL);
    CHECK(!pthread_create(&t, NULL, work, NULL) && !pthread_join(t, NULL));
    puts("errno_kept ok");
}
