// A program that is only a main over its library.
#include <stdlib.h>

void *load_weights(void);

#ifdef LIBRARY
void *load_weights(void) { return calloc(1, 32 << 20); }
#else
int main(void) { return !load_weights(); }
#endif
