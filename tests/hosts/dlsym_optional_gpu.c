// Probes for optional GPU support by symbol. None is linked, so every probe must come back empty.
#include "common.h"

#include <gnu/lib-names.h>

int main(void) {
    const char *names[] = {"cuInit", "cuMemAlloc_v2", "cuGetProcAddress_v2", "cudaMalloc"};
    void *libc = dlopen(LIBC_SO, RTLD_NOW);
    for (int i = 0; i < 4; i++) CHECK(!dlsym(RTLD_DEFAULT, names[i]) && !dlsym(libc, names[i]));
    puts("dlsym_optional_gpu ok");
}
