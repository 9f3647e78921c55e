// spaced_blocks COUNT BYTES: leaves COUNT small blocks, and after each one a block of BYTES.
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long count = atol(argv[1]), bytes = atol(argv[2]);
    for (long made = 0; made < count; made++)
        if (!malloc(32) || !malloc(bytes)) return 1;
    return 0;
}
