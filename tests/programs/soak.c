// soak AT_ONCE WAVES PAIRS: runs WAVES of AT_ONCE threads, each of which allocates and frees PAIRS
// blocks. It prints its highest resident size in KiB.
#include "common.h"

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
    CHECK(argc == 4);
    int at_once = atoi(argv[1]);
    pairs = atol(argv[3]);
    pthread_barrier_init(&all_here, NULL, at_once);
    for (int wave = atoi(argv[2]); wave > 0; wave--) {
        for (int i = 0; i < at_once; i++) CHECK(!pthread_create(&threads[i], NULL, work, NULL));
        for (int i = 0; i < at_once; i++) pthread_join(threads[i], NULL);
    }
    // Not getrusage, whose figure starts at that of the process that ran this one.
    static char status[8192];
    CHECK(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0);
    printf("%ld\n", atol(strstr(status, "VmHWM:") + 6));
}
