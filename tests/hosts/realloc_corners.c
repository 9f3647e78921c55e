// A failed realloc keeps its block, realloc to zero frees, and failed or overflowing requests count nothing.
#include "common.h"

int main(void) {
    volatile size_t huge = SIZE_MAX / 4;
    free(NULL);
    free(malloc(0));
    free(realloc(malloc(48 * MIB), 0));
    char *block = realloc(NULL, 8 * MIB);
    strcpy(block, "kept");
    block = realloc(block, 40 * MIB);
    block = reallocarray(block, 32, MIB);
    char *volatile same = block;
    CHECK(!realloc(same, huge) && errno == ENOMEM);
    CHECK(!reallocarray(same, huge, 8) && !calloc(huge, 8) && !malloc(huge));
    CHECK(!strcmp(block, "kept"));
    free(calloc(32, MIB));
    free(block);
    puts("realloc_corners ok");
}
