/* Device memory is host memory that costs nothing until it is touched. It is mapped by raw system
 * calls, so that a tool which watches the host's mmap does not see it, as on real hardware. */
#include "driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static CUdeviceptr map(CUdeviceptr address, size_t size, int access, int flags, int file,
                       size_t offset) {
    long result = syscall(SYS_mmap, address, size, access, flags, file, offset);
    return result == -1 ? 0 : (CUdeviceptr)result;
}

CUdeviceptr pages_new(size_t size, size_t alignment, bool accessible) {
    size_t page = (size_t)getpagesize();
    if (size > SIZE_MAX / 4 || alignment > SIZE_MAX / 4)
        return 0;
    size = round_up(size, page);
    if (size >= GRANULE && alignment < GRANULE)
        alignment = GRANULE;
    size_t slack = alignment > page ? alignment : 0;
    CUdeviceptr start = map(0, size + slack, accessible ? READ_WRITE : PROT_NONE, ANONYMOUS, -1, 0);
    if (!start || !slack)
        return start;
    CUdeviceptr aligned = round_up(start, alignment);
    if (aligned > start)
        pages_delete(start, aligned - start);
    pages_delete(aligned + size, start + slack - aligned);
    return aligned;
}

void pages_replace(CUdeviceptr address, size_t size, bool accessible) {
    if (!map(address, size, accessible ? READ_WRITE : PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0))
        abort();
}

void pages_delete(CUdeviceptr address, size_t size) {
    syscall(SYS_munmap, address, size);
}

/* Memory that can appear at several addresses is a slice of one sparse file. A file for each
 * would run out of descriptors. */
bool backing_new(struct backing *backing, size_t size) {
    static int file = -1;
    static size_t end;
    if (file < 0)
        file = memfd_create("simgpu", MFD_CLOEXEC);
    size_t new_end = end + round_up(size, GRANULE);
    if (file < 0 || ftruncate(file, (off_t)new_end) != 0)
        return false;
    *backing = (struct backing){.pid = getpid(), .file = file, .offset = end, .size = size};
    end = new_end;
    return true;
}

bool backing_map(const struct backing *backing, CUdeviceptr address, size_t size) {
    bool foreign = backing->pid != getpid();
    int file = backing->file;
    if (foreign) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", backing->pid, backing->file);
        file = open(path, O_RDWR | O_CLOEXEC);
        if (file < 0)
            return false;
    }
    bool mapped = map(address, size, READ_WRITE, MAP_SHARED | MAP_FIXED, file, backing->offset);
    if (foreign)
        close(file);
    return mapped;
}

void backing_delete(const struct backing *backing) {
    fallocate(backing->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)backing->offset,
              (off_t)round_up(backing->size, GRANULE));
}
