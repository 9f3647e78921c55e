// A double-forked daemon closes all descriptors and opens its own files, which are checked after it exits.
#include "common.h"

#include <sys/prctl.h>
#include <sys/stat.h>

static void serve(void) {
    char name[32];
    alarm(15);
    for (long n = sysconf(_SC_OPEN_MAX) - 1; n >= 0; n--) close(n);
    for (int i = 0; i < 16; i++) {
        sprintf(name, "data%d", i);
        CHECK(write(open(name, O_RDWR | O_CREAT | O_TRUNC, 0600), "mine", 4) == 4);
    }
    CHECK(!chdir("/"));
    churn_small(200000);
    free(malloc(64 * MIB));
    usleep(250000);
    exit(0);
}

int main(void) {
    char name[32];
    int status;
    struct stat st;
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1));
    if (!fork()) {
        setsid();
        if (!fork()) serve();
        _exit(0);
    }
    for (int i = 0; i < 2; i++) CHECK(wait(&status) > 0 && status == 0);
    for (int i = 0; i < 16; i++) {
        sprintf(name, "data%d", i);
        CHECK(!stat(name, &st) && st.st_size == 4);
    }
    puts("daemonize ok");
}
