// Forks while another thread closes handles. Each child then needs the loader's lock.
#include "common.h"

#include <link.h>
#include <stdatomic.h>

static atomic_int stop;
static void *close_handles(void *arg) {
    while (!stop) CHECK(!dlclose(dlopen(NULL, RTLD_LAZY)));
    return arg;
}

static int visit(struct dl_phdr_info *info, size_t size, void *data) {
    return info && size && data;
}

int main(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, close_handles, NULL));
    for (int i = 0; i < 200; i++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (!pid) {
            alarm(10);
            _exit(7 + dl_iterate_phdr(visit, NULL));
        }
        CHECK(exit_code(pid) == 7);
    }
    stop = 1;
    pthread_join(thread, NULL);
    puts("fork_while_closing ok");
}
