// Allocates from 2^15 distinct stacks, twice over. A block's size spells its way through the calls.
#include <stdlib.h>

static void *volatile kept;
static void descend(int depth, size_t way);

static void left(int depth, size_t way) { descend(depth, 2 * way); }
static void right(int depth, size_t way) { descend(depth, 2 * way + 1); }

static void descend(int depth, size_t way) {
    if (depth == 0) {
        kept = malloc(1 + way);
        return;
    }
    left(depth - 1, way);
    right(depth - 1, way);
}

int main(void) {
    for (int pass = 0; pass < 2; pass++) descend(15, 0);
}
