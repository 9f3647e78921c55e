"""Has two children in turn hold 40 MiB each, by the start method that is asked for."""

import multiprocessing
import os
import sys


def hold():
    block = bytearray(40 << 20)
    os._exit(not block)


if __name__ == "__main__":
    for _ in range(2):
        child = multiprocessing.get_context(sys.argv[1]).Process(target=hold)
        child.start()
        child.join()
