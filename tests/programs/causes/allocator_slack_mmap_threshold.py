# Freeing one large buffer raises glibc's mmap threshold, so later frames come from the heap, where
# the thumbnails between them keep it from shrinking. Right answer: about 240 MiB is resident but
# free. After https://github.com/pop-os/cosmic-bg/pull/73
import ctypes
import json
import os
import sys
import time

M_MMAP_THRESHOLD = -3
libc = ctypes.CDLL(None)


class Mallinfo(ctypes.Structure):
    names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in names.split()]


def resident_beyond_heap():
    with open("/proc/self/statm") as statm:
        _, resident, shared = map(int, statm.read().split()[:3])
    info = libc.mallinfo2()
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE") - info.uordblks - info.hblkhd


libc.mallinfo2.restype = Mallinfo
if sys.argv[1] == "healthy":
    libc.mallopt(M_MMAP_THRESHOLD, 128 << 10)
before = resident_beyond_heap()
wallpaper = bytearray(24 << 20)
del wallpaper
frames, thumbnails = [], []
for number in range(60):
    frames.append(bytes([number]) * (4 << 20))
    thumbnails.append(frames[-1][::64])  # guilty
frames.clear()
time.sleep(2.3)
print(json.dumps({"bytes": max(0, resident_beyond_heap() - before)}))
