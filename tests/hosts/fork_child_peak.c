// The peak is in a forked child, which also frees blocks it inherited.
#include "common.h"

int main(void) {
    void *inherited[100];
    for (int i = 0; i < 100; i++) inherited[i] = malloc(1000);
    pid_t pid = fork();
    if (!pid) {
        for (int i = 0; i < 100; i++) free(inherited[i]);
        churn_small(100000);
        free(malloc(64 * MIB));
        exit(0);
    }
    void *own = malloc(16 * MIB); /* must not be added to the child's total */
    CHECK(exit_code(pid) == 0);
    free(own);
    puts("fork_child_peak ok");
}
