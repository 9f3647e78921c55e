// Forks while other threads allocate; each child allocates and leaves.
#include "common.h"

#include <stdatomic.h>

static atomic_int stop;
static void *churn(void *arg) {
    for (size_t n = 0; !stop; n++) {
        free(malloc(16 + n % 4000));
        if (n % 64 == 0) usleep(50);
    }
    return arg;
}

int main(void) {
    pthread_t t[3];
    for (int i = 0; i < 3; i++) CHECK(!pthread_create(&t[i], NULL, churn, NULL));
    for (int i = 0; i < 100; i++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (!pid) {
            for (int j = 0; j < 100; j++) free(malloc(100 + j));
            if (i % 2) exit(7);
            _exit(7);
        }
        CHECK(exit_code(pid) == 7);
    }
    stop = 1;
    for (int i = 0; i < 3; i++) pthread_join(t[i], NULL);
    free(malloc(64 * MIB));
    puts("fork_threads ok");
}
