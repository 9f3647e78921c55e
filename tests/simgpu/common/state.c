/* A process owns an entry by locking its first byte. The kernel drops the lock however the
 * process ends, so a killed one holds no memory. */
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int file = -1;
static struct process_state *table;

static void fail(const char *cause) {
    fprintf(stderr, "simgpu: SIMGPU_STATE=%s: %s\n", getenv("SIMGPU_STATE"), cause);
    _Exit(2);
}

static void map_table(void) {
    const char *path = getenv("SIMGPU_STATE");
    if (!path || !*path)
        return;
    size_t size = MAX_PROCESSES * sizeof *table;
    file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, (off_t)size) != 0)
        fail(strerror(errno));
    /* A raw call keeps the simulator's own bookkeeping out of the program's mappings. */
    table = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (table == MAP_FAILED)
        fail(strerror(errno));
}

static bool have_table(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_table);
    return table != NULL;
}

static struct flock lock_of(int entry) {
    return (struct flock){.l_type = F_WRLCK, .l_start = entry * (off_t)sizeof *table, .l_len = 1};
}

struct process_state *state_join(void) {
    static struct process_state private_entry;
    if (!have_table())
        return &private_entry;
    for (int entry = 0; entry < MAX_PROCESSES; entry++) {
        struct flock lock = lock_of(entry);
        if (fcntl(file, F_OFD_SETLK, &lock) == 0) {
            table[entry] = (struct process_state){.pid = (uint64_t)getpid()};
            return &table[entry];
        }
    }
    fail("too many processes");
    return NULL;
}

int state_others(struct process_state others[MAX_PROCESSES]) {
    int count = 0;
    for (int entry = 0; have_table() && entry < MAX_PROCESSES; entry++) {
        struct flock lock = lock_of(entry);
        if (table[entry].pid && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
            others[count++] = table[entry];
    }
    return count;
}

uint64_t state_bytes_of_others(int index) {
    struct process_state others[MAX_PROCESSES];
    uint64_t bytes = 0;
    for (int i = state_others(others); i-- > 0;)
        bytes += others[i].bytes[index];
    return bytes;
}
