// soak AT_ONCE WAVES PAIRS: runs WAVES of AT_ONCE threads, each of which allocates and frees PAIRS
// blocks. It prints its highest resident size in KiB.
#include "common.h"

#include <sys/resource.h>

static long pairs;
static pthread_barrier_t all_here;

static void *work(void *unused) {
    free(malloc(1));
    pthread_barrier_wait(&all_here);
    for (long i = 1; i < pairs; i++) free(malloc(1 + i % 64));
    pthread_barrier_wait(&all_here);
    return unused;
}

int main(int argc, char **argv) {
    static pthread_t threads[256];
    struct rusage usage;
    CHECK(argc == 4);
    int at_once = atoi(argv[1]);
    pairs = atol(argv[3]);
    pthread_barrier_init(&all_here, NULL, at_once);
    for (int wave = atoi(argv[2]); wave > 0; wave--) {
        for (int i = 0; i < at_once; i++) CHECK(!pthread_create(&threads[i], NULL, work, NULL));
        for (int i = 0; i < at_once; i++) pthread_join(threads[i], NULL);
    }
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss);
}
