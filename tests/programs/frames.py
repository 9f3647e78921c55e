"""Allocates through a generator, a class, a callback from C, a thread, and short-lived code."""

import threading

kept = []


def produce():
    yield bytearray(11 << 20)  # generator


class Größe:
    def __init__(self):
        kept.append(bytearray(12 << 20))  # constructor


def key(_):
    kept.append(bytearray(13 << 20))  # callback


kept.extend(produce())
Größe()
sorted([1], key=key)  # sorts
thread = threading.Thread(target=kept.extend, args=(map(bytearray, [14 << 20]),))
thread.start()  # starts
thread.join()
for number in range(300):
    exec(compile("kept.append(bytearray(100_000))", f"/made/{number:03}.py", "exec"))
