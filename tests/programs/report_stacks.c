/* Churn over 2^18 distinct stacks, far more than a page has room for, from two lines. */
#include <stdint.h>
#include <stdlib.h>

enum { SLOTS = 1 << 16, DEPTH = 18, ROUNDS = 500000 };
typedef void *step(size_t size, unsigned path, int depth);
static step left, right;
static volatile int calls;

__attribute__((noinline)) static void *left(size_t size, unsigned path, int depth) {
    void *block = depth ? (path & 1 ? left : right)(size, path >> 1, depth - 1) : malloc(size);
    calls += 1;
    return block;
}

__attribute__((noinline)) static void *right(size_t size, unsigned path, int depth) {
    void *block = depth ? (path & 1 ? left : right)(size, path >> 1, depth - 1) : malloc(size);
    calls += 2;
    return block;
}

int main(void) {
    static void *slots[SLOTS];
    uint64_t x = 88172645463325252u;
    for (int round = 0; round < ROUNDS; round++) {
        x ^= x << 13, x ^= x >> 7, x ^= x << 17;
        free(slots[x % SLOTS]);
        slots[x % SLOTS] = left(16 + (x >> 20) % 1000, x >> 40, DEPTH);
    }
}
