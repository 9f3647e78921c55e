// A library wraps a libc function through RTLD_NEXT. The lookup must start after that library, every time.
#include "common.h"

#include <sys/syscall.h>

#ifdef PLUGIN
pid_t getppid(void) {
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
    CHECK(next && next != getppid);
    return next() + 1;
}
#else
int main(void) {
    for (int i = 0; i < 3; i++) CHECK(getppid() == syscall(SYS_getppid) + 1);
    puts("dlsym_next ok");
}
#endif
