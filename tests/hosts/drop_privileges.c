// Clears its environment and, when it is root, becomes an ordinary user before the real work.
#include "common.h"

int main(void) {
    clearenv();
    CHECK(!setgid(geteuid() ? getgid() : 65534) && !setuid(geteuid() ? getuid() : 65534));
    churn_small(200000);
    free(malloc(64 * MIB));
    puts("drop_privileges ok");
}
