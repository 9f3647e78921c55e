/* Holds COUNT small blocks at once. */
#include <stdlib.h>

int main(int argc, char **argv) {
    for (long count = argc > 1 ? atol(argv[1]) : 0; count > 0; count--) *(volatile char *)malloc(8) = 1;
}
