"""endless_names.py KIND COUNT: keeps making new names, code or threads, and lets them all go.

Prints its peak RSS. The block that it keeps at the end must still get its name.
"""

import ctypes
import random
import resource
import sys
import threading

own = ctypes.CDLL(None)


def work():
    return len(bytearray(2000))


def left(depth, path):
    return (left if path & 1 else right)(depth - 1, path >> 1) if depth else work()


def right(depth, path):
    return (left if path & 1 else right)(depth - 1, path >> 1) if depth else work()


def ranges(number):
    own.memhook_range_push(b"step %d" % number)
    work()
    own.memhook_range_pop()


def code(number):
    exec(compile("work()", f"<generated {number}>", "exec"))


def stacks(_):
    left(24, random.getrandbits(24))


def threads(_):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def main(make, count):
    early = bytearray(30 << 20)  # before
    for number in range(count):
        make(number)
    late = bytearray(20 << 20)  # after
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
    return early, late


main(globals()[sys.argv[1]], int(sys.argv[2]))
