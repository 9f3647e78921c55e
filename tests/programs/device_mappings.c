// Maps 8 MiB of each file that it is given.
#include "common.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        int file = open(argv[i], O_RDWR);
        CHECK(mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != MAP_FAILED);
    }
}
