// Calls _exit straight after its peak.
#include "common.h"

int main(void) {
    churn_small(1000);
    puts("end_exit_now ok");
    fflush(stdout);
    for (int i = 0; i < 4; i++) CHECK(malloc(16 * MIB));
    _exit(3);
}
