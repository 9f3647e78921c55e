// Blocks cross both ways between the program and an RTLD_DEEPBIND plugin, whose own symbols must win.
#include "common.h"

#ifdef PLUGIN
pid_t getppid(void) { return -1; }
void *make(size_t size) {
    CHECK(getppid() == -1); /* libc's would be called if the flag were dropped */
    return malloc(size);
}

void drop(void *block) {
    free(strdup("allocated inside libc"));
    free(block);
}
#else
int main(int argc, char **argv) {
    CHECK(argc == 2);
    void *lib = dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND);
    void *(*make)(size_t) = dlsym(lib, "make");
    void (*drop)(void *) = dlsym(lib, "drop");
    drop(malloc(16 * MIB));
    free(make(64 * MIB));
    puts("deepbind ok");
}
#endif
