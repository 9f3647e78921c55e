// Loads a plugin by bare name; only the caller's own $ORIGIN run path can find it.
#include "common.h"

#ifdef PLUGIN
int answer = 42;
#else
int main(void) {
    void *lib = dlopen("libbeside.so", RTLD_NOW);
    CHECK(lib && *(int *)dlsym(lib, "answer") == 42);
    CHECK(dlopen("$ORIGIN/plugins/libbeside.so", RTLD_NOW) == lib);
    puts("origin_runpath ok");
}
#endif
