// Closes every descriptor above 2 and reuses the numbers. Its files must hold only its own bytes.
#include "common.h"

#include <sys/stat.h>
#include <sys/syscall.h>

int main(void) {
    int fd[32];
    char name[32];
    struct stat st;
    churn_small(1000);
    if (syscall(SYS_close_range, 3, ~0U, 0))
        for (long n = sysconf(_SC_OPEN_MAX) - 1; n > 2; n--) close(n);
    for (int i = 0; i < 32; i++) {
        sprintf(name, "data%d", i);
        fd[i] = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
        CHECK(write(fd[i], "mine", 4) == 4);
    }
    churn_small(200000);
    free(malloc(64 * MIB));
    usleep(250000);
    for (int i = 0; i < 32; i++) {
        CHECK(!fstat(fd[i], &st) && st.st_size == 4);
        CHECK(pread(fd[i], name, 4, 0) == 4 && !memcmp(name, "mine", 4));
    }
    puts("close_all_fds ok");
}
