// Allocates inside dl_iterate_phdr callbacks while another thread allocates and a third loads a library.
#include "common.h"

#include <gnu/lib-names.h>
#include <link.h>
#include <stdatomic.h>

static atomic_int stop;
static int visit(struct dl_phdr_info *info, size_t size, void *arg) {
    (void)size, (void)arg;
    free(strdup(info->dlpi_name));
    return 0;
}

static void *walk(void *arg) {
    while (!stop) {
        dl_iterate_phdr(visit, NULL);
        usleep(10);
    }
    return arg;
}

static void *load(void *arg) {
    while (!stop) dlclose(dlopen(LIBRESOLV_SO, RTLD_NOW));
    return arg;
}

int main(void) {
    pthread_t a, b;
    CHECK(!pthread_create(&a, NULL, walk, NULL) && !pthread_create(&b, NULL, load, NULL));
    for (int i = 0; i < 1000; i++) {
        churn_small(50);
        usleep(50);
    }
    stop = 1;
    pthread_join(a, NULL);
    pthread_join(b, NULL);
    puts("phdr_callback_alloc ok");
}
