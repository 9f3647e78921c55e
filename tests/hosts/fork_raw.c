// Forks by system call, so no fork handler runs. The child's blocks are not the parent's.
#include "common.h"

#include <sys/syscall.h>

int main(void) {
    void *first = malloc(32 * MIB);
    pid_t pid = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!pid) {
        churn_small(200000);
        _exit(malloc(16 * MIB) ? 0 : 1);
    }
    CHECK(exit_code(pid) == 0);
    free(malloc(32 * MIB));
    free(first);
    puts("fork_raw ok");
}
