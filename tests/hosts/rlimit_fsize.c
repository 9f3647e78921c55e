// Caps file size at 4 KiB and then allocates a lot. It must not receive SIGXFSZ.
#include "common.h"

#include <sys/resource.h>

int main(void) {
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}));
    churn_small(300000);
    usleep(200000);
    puts("rlimit_fsize ok");
}
