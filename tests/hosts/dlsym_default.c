// RTLD_DEFAULT from a locally loaded plugin sees the plugin's own symbols; from the program it does not.
#include "common.h"

#ifdef PLUGIN
int cursor_count; /* starts with "cu" but has nothing to do with CUDA */
int probe(void) { return dlsym(RTLD_DEFAULT, "cursor_count") == &cursor_count; }
#else
int main(int argc, char **argv) {
    CHECK(argc == 2);
    void *lib = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    int (*probe)(void) = dlsym(lib, "probe");
    CHECK(probe && probe() && dlsym(lib, "cursor_count"));
    CHECK(!dlsym(RTLD_DEFAULT, "cursor_count"));
    puts("dlsym_default ok");
}
#endif
