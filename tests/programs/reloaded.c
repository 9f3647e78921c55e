// Loads two plugins in turn, which the loader puts at the same address. Each leaves one block.
#include "common.h"

#ifdef NAME
void *NAME(size_t bytes) { return memset(malloc(bytes), 1, 1); }
#else
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *plugin = dlopen(argv[i], RTLD_NOW);
        void *(*allocate)(size_t) = dlsym(plugin, i == 1 ? "first" : "other");
        CHECK(allocate(i * MIB) && !dlclose(plugin));
    }
}
#endif
