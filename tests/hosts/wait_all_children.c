// Reaps until there are no children left, as a supervisor does; it must find only its own.
#include "common.h"

int main(void) {
    int reaped = 0;
    for (int i = 0; i < 3; i++)
        if (!fork()) exit(0);
    while (wait(NULL) > 0) reaped++;
    CHECK(errno == ECHILD && reaped == 3);
    puts("wait_all_children ok");
}
