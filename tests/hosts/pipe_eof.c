// Closes an inherited pipe end and keeps running; the reader must see end of file at once.
#include "common.h"

int main(int argc, char **argv) {
    int out[2], go[2];
    char byte;
    if (argc > 1) {
        churn_small(100000);
        close(1);
        return read(0, &byte, 1) != 1;
    }
    CHECK(!pipe2(out, O_CLOEXEC) && !pipe2(go, O_CLOEXEC));
    pid_t pid = fork();
    if (!pid) {
        dup2(go[0], 0);
        dup2(out[1], 1);
        execl(argv[0], argv[0], "child", (char *)NULL);
        _exit(127);
    }
    close(out[1]);
    CHECK(read(out[0], &byte, 1) == 0);
    CHECK(write(go[1], "x", 1) == 1 && exit_code(pid) == 0);
    puts("pipe_eof ok");
}
