// Enters a user namespace, in a child and then itself. EINVAL means it was not single-threaded.
#include "common.h"

#include <sched.h>

static int enter(void) {
    churn_small(100000);
    return unshare(CLONE_NEWUSER) == 0 || errno != EINVAL; /* a refusal by policy is fine */
}

int main(void) {
    pid_t pid = fork();
    if (!pid) exit(!enter());
    CHECK(exit_code(pid) == 0);
    CHECK(enter());
    free(malloc(64 * MIB));
    puts("unshare_user ok");
}
