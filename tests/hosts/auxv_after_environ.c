// Finds the auxiliary vector behind the environment, as some language runtimes do.
#include "common.h"

#include <sys/auxv.h>

int main(void) {
    char **end = environ;
    while (*end) end++;
    unsigned long *entry = (unsigned long *)(end + 1);
    while (entry[0] != AT_NULL && entry[0] != AT_PAGESZ) entry += 2;
    CHECK(entry[1] == getauxval(AT_PAGESZ));
    puts("auxv_after_environ ok");
}
