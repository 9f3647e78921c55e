// Stands in for libtorch_python.so: an operator that allocates with the GIL released.
#include <stdlib.h>

void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *state);

enum { BLOCKS_PER_CALL = 3 };
void *volatile last_block;

// What this library's calls of PyEval_SaveThread go to.
void *bound_function(void) { return PyEval_SaveThread; }

__attribute__((noinline)) void keep(size_t bytes) {
    for (int block = 0; block < BLOCKS_PER_CALL; block++) last_block = malloc(bytes);
}

// It keeps blocks twice: before and after the callback, if there is one.
void operate(size_t bytes, int releases_gil, void (*callback)(void)) {
    void *state = releases_gil ? PyEval_SaveThread() : NULL;
    keep(bytes);
    if (callback) callback();
    keep(bytes);
    if (releases_gil) PyEval_RestoreThread(state);
}

// Two ways back into Python whose frames have the same size, so that only one return address far
// out in the stack tells them apart.
int by_left(void (*callback)(void)) { return callback(), 1; }
int by_right(void (*callback)(void)) { return callback(), 2; }
