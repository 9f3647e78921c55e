// Installs handlers only where none is set, as interpreters do, and expects no stray timers.
#include "common.h"

#include <sys/time.h>

int main(void) {
    struct sigaction action;
    struct itimerval timer;
    for (int sig = 1; sig < 32; sig++) {
        CHECK(!sigaction(sig, NULL, &action));
        CHECK(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
    for (int which = 0; which < 3; which++)
        CHECK(!getitimer(which, &timer) && !timer.it_value.tv_sec && !timer.it_value.tv_usec);
    CHECK(usleep(100000) == 0);
    puts("signal_defaults ok");
}
