// Starts with standard input closed, then relies on open returning the lowest free descriptor.
#include "common.h"

int main(int argc, char **argv) {
    if (argc == 1) {
        close(0);
        execl(argv[0], argv[0], "again", (char *)NULL);
        return 1;
    }
    for (int i = 0; i < 2000; i++) {
        churn_small(50);
        CHECK(open("/dev/null", O_RDONLY) == 0);
        close(0);
    }
    puts("closed_stdin ok");
}
