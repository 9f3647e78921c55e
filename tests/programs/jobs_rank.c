/* One rank's heap: a block of BYTES, after some churn. jobs_rank BYTES [CHURN_COUNT] */
#include <stdlib.h>

int main(int count, char **words) {
    for (long churn = count > 2 ? atol(words[2]) : 0; churn > 0; churn--)
        free(malloc(16 + churn % 512));
    free(malloc(atol(words[1])));
    return 0;
}
