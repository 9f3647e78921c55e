// Uses up its address space, and then allocates from deeper than it ever has.
#include "common.h"

#include <sys/resource.h>

static int descend(int depth) {
    if (depth == 0) free(malloc(32));
    volatile int below = depth ? descend(depth - 1) : 0;
    return below + 1;
}

int main(void) {
    descend(200);
    struct rlimit limit = {300 * MIB, 300 * MIB};
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    for (size_t bytes = MIB; bytes >= 4096; bytes /= 2)
        while (mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {}
    for (int depth = 300; depth < 1200; depth += 100) descend(depth);
    const char done[] = "exhausted_deep_stack ok\n";
    return write(1, done, strlen(done)) < 0;
}
