// A linked library takes half the peak in its constructor and half in its destructor.
#include "common.h"

#ifdef PLUGIN
void *early;
__attribute__((constructor)) static void first(void) { early = realloc(calloc(1, 100), 32 * MIB); }
__attribute__((destructor)) static void last(void) {
    free(malloc(32 * MIB));
    free(early);
    puts("library_ctor_dtor ok");
}
#else
extern void *early;
int main(void) { return !early; }
#endif
