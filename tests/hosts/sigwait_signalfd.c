// Blocks signals in main and collects them later. No other thread may take them.
#include "common.h"

#include <sys/signalfd.h>

int main(void) {
    sigset_t set;
    struct signalfd_siginfo info;
    int sig;
    churn_small(100000);
    usleep(20000);
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGUSR1);
    CHECK(!sigprocmask(SIG_BLOCK, &set, NULL));
    kill(getpid(), SIGTERM);
    usleep(50000);
    CHECK(!sigwait(&set, &sig) && sig == SIGTERM);
    int fd = signalfd(-1, &set, 0);
    kill(getpid(), SIGUSR1);
    usleep(50000);
    CHECK(read(fd, &info, sizeof info) == sizeof info && info.ssi_signo == SIGUSR1);
    puts("sigwait_signalfd ok");
}
