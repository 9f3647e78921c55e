// Has a malloc of its own, which no preload can replace.
#include "common.h"

static char arena[1 << 20], *next = arena;

void *malloc(size_t bytes) { return (next += (bytes + 15) & ~15ul) - ((bytes + 15) & ~15ul); }
void free(void *block) { (void)block; }

int main(void) { return !malloc(1000); }
