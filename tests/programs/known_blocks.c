// Allocates known amounts by known calls, in two named threads. It prints nothing, so libc adds none
// of its own but the new thread's table.
#include "common.h"

static void *work(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    (void)unused;
    return calloc(3, MIB);
}

int main(void) {
    pthread_t thread;
    void *kept, *first = malloc(8 * MIB), *second = malloc(8 * MIB);
    CHECK(!pthread_create(&thread, NULL, work, NULL) && !pthread_join(thread, &kept));
    void *aligned = aligned_alloc(4096, 5 * MIB);
    usleep(200000);
    free(first), free(second), free(aligned);
    usleep(200000);
    return !kept;
}
