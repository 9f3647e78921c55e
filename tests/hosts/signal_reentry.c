// A fast timer's handler maps and unmaps memory while the interrupted code is inside malloc.
#include "common.h"

static volatile sig_atomic_t ticks;
static void tick(int sig) {
    int saved = errno;
    (void)sig;
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    ticks++;
    errno = saved;
}

int main(void) {
    signal(SIGALRM, tick);
    ualarm(500, 500);
    while (ticks < 200) churn_small(100);
    ualarm(0, 0);
    free(malloc(64 * MIB));
    puts("signal_reentry ok");
}
