// Is killed straight after its peak, as when memory runs out.
#include "common.h"

int main(void) {
    churn_small(1000);
    puts("end_sigkill ok");
    fflush(stdout);
    for (int i = 0; i < 4; i++) CHECK(malloc(16 * MIB));
    raise(SIGKILL);
}
