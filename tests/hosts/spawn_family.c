// Starts children by vfork, posix_spawn, system and popen; the peak spans all of them.
#include "common.h"

#include <spawn.h>

int main(void) {
    void *first = malloc(32 * MIB);
    char *args[] = {"sh", "-c", "exit 5", NULL}, line[16];
    pid_t pid = vfork();
    if (!pid) {
        execv("/bin/sh", args);
        _exit(127);
    }
    CHECK(exit_code(pid) == 5);
    pid = vfork();
    if (!pid) { /* _exit runs in the parent's memory here */
        execv("./missing", args);
        _exit(127);
    }
    CHECK(exit_code(pid) == 127);
    CHECK(!posix_spawnp(&pid, "sh", NULL, NULL, args, environ) && exit_code(pid) == 5);
    CHECK(system("exit 6") == 6 << 8);
    FILE *pipe_in = popen("echo hello", "r");
    CHECK(fgets(line, sizeof line, pipe_in) && !strcmp(line, "hello\n") && !pclose(pipe_in));
    free(malloc(32 * MIB));
    free(first);
    puts("spawn_family ok");
}
