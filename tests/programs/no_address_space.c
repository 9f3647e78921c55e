/* Goes on allocating from malloc's free blocks once nothing more can be mapped. */
#include <stdlib.h>
#include <sys/resource.h>

int main(void) {
    for (int turn = 0; turn < 100000; turn++) {
        free(malloc(1000));
        if (turn == 10 && setrlimit(RLIMIT_AS, &(struct rlimit){0, 0})) return 1;
    }
}
