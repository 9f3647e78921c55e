/* What entry_points.py generates from NVIDIA's headers. */
#pragma once
#include <stdbool.h>

/* True inside a _ptsz or _ptds entry point, where stream 0 is the per-thread stream. */
extern __thread bool per_thread_default;

/* The enumerator's name, or NULL. */
const char *error_name(int code);

/* One signature of a driver function, as cudaTypedefs.h lists them. The table ends with NULL. */
struct entry_point {
    const char *name;
    int since;
    void *legacy, *per_thread;
};
extern const struct entry_point entry_points[];
