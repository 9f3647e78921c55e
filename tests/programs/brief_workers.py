"""Workers copy a large parent's pages and end, too soon to have earned a usual reading of PSS."""

import os
import time

PAGE_BYTES = 4096
table = bytearray(b"x") * (512 << 20)
for _ in range(3):
    if os.fork() == 0:
        time.sleep(0.3)
        for offset in range(0, len(table), PAGE_BYTES):
            table[offset] = 0
        time.sleep(1)
        os._exit(0)
for _ in range(3):
    os.wait()
