/* A loop over deep stacks that differ in one frame, at the same depth. Each keeps blocks of its own size.
 * With an argument, their order is random. */
#include <stdlib.h>

enum { ROUNDS = 100, DEPTH = 70 };
typedef char *step(int depth, int fork_depth, void *branch, size_t bytes);
static void *volatile kept;

#define STEP(name, salt)                                                                        \
    __attribute__((noinline)) static char *name(int depth, int fork_depth, void *branch, size_t bytes) { \
        step *next = depth == fork_depth ? (step *)branch : plain;                               \
        char *block = depth ? next(depth - 1, fork_depth, branch, bytes) : malloc(bytes);        \
        block[0] = salt;                                                                        \
        return block;                                                                           \
    }
static step plain;
STEP(plain, 0)
STEP(red, 1)
STEP(green, 2)
STEP(blue, 3)

int main(int argc, char **argv) {
    step *branches[] = {red, green, blue};
    for (int turn = 0; turn < 3 * DEPTH * ROUNDS; turn++) {
        int choice = argc > 1 ? rand() : turn, branch = choice % 3, fork_depth = 1 + choice / 3 % DEPTH;
        kept = plain(DEPTH, fork_depth, branches[branch], 1 + 3 * fork_depth + branch);
    }
}
