// Reaches its peak in a new thread, and forks, while no descriptor is free.
#include "common.h"

#include <sys/resource.h>

static void *work(void *arg) {
    churn_small(200000);
    free(malloc(64 * MIB));
    return arg;
}

int main(void) {
    pthread_t t;
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}));
    while (open("/dev/null", O_RDONLY) >= 0) {}
    CHECK(errno == EMFILE);
    CHECK(!pthread_create(&t, NULL, work, NULL) && !pthread_join(t, NULL));
    pid_t pid = fork();
    if (!pid) exit(!malloc(100));
    CHECK(exit_code(pid) == 0);
    puts("rlimit_nofile ok");
}
