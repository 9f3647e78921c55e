// Arguments: a number of bytes, then `keep` or `unmap`, then files.
// Maps each file whole, keeps or unmaps it, and then holds those bytes on the heap.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments) {
    for (int index = 3; index < count; index++) {
        int file = open(arguments[index], O_RDONLY);
        off_t size = lseek(file, 0, SEEK_END);
        void *start = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
        if (start == MAP_FAILED) return 1;
        if (strcmp(arguments[2], "unmap") == 0) munmap(start, size);
    }
    return count < 3 || !malloc(strtoul(arguments[1], NULL, 10));
}
