// Holds as many bytes as its argument says.
#include <stdlib.h>

int main(int count, char **arguments) {
    return count != 2 || !malloc(strtoul(arguments[1], NULL, 10));
}
