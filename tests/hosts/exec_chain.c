// One process id, five images. The peak is in the third, and no block outlives an exec.
#include "common.h"

int main(int argc, char **argv) {
    int stage = argc > 1 ? atoi(argv[1]) : 0;
    char next[] = {'1' + stage, 0}, *args[] = {argv[0], next, NULL}, *no_env[] = {NULL};
    CHECK(malloc((stage == 2 ? 64 : 16) * MIB));
    switch (stage) {
    case 0: execl(argv[0], argv[0], next, (char *)NULL); break;
    case 1: execvp(argv[0], args); break;
    case 2: fexecve(open(argv[0], O_RDONLY), args, environ); break;
    case 3: execve(argv[0], args, no_env); break;
    }
    CHECK(stage == 4);
    puts("exec_chain ok");
}
