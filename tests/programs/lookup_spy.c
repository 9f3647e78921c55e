// Loads one of NVIDIA's own runtimes, and prints whose function it is given for each name that it
// looks up. Its dlsym comes before the preload's, so it sees exactly what the runtime does.
#include "common.h"

typedef int (*LookUp)(const char *, void **, int, uint64_t, void *);
static LookUp look_ups[2];

static int spy(int which, const char *name, void **out, int version, uint64_t flags, void *status);
static int first(const char *name, void **out, int version, uint64_t flags, void *status) {
    return spy(0, name, out, version, flags, status);
}
static int second(const char *name, void **out, int version, uint64_t flags, void *status) {
    return spy(1, name, out, version, flags, status);
}

static int spy(int which, const char *name, void **out, int version, uint64_t flags, void *status) {
    Dl_info owner;
    int result = look_ups[which](name, out, version, flags, status);
    if (!result && *out && dladdr(*out, &owner)) printf("%s %s\n", name, owner.dli_fname);
    if (!result && *out && !strcmp(name, "cuGetProcAddress")) look_ups[1] = *out, *out = second;
    return result;
}

void *dlsym(void *handle, const char *name) {
    void *(*libc)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *(*next)(void *, const char *) = libc(RTLD_NEXT, "dlsym");
    void *found = next(handle, name);
    if (found && !strncmp(name, "cuGetProcAddress", 16)) look_ups[0] = found, found = first;
    return found;
}

int main(int argc, char **argv) {
    int count;
    CHECK(argc == 2);
    int (*get_device_count)(int *) = dlsym(dlopen(argv[1], RTLD_NOW), "cudaGetDeviceCount");
    get_device_count(&count);
}
