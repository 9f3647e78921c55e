"""Regions in a program with no framework. Runs the case that it is given, and prints them."""

import asyncio
import ctypes
import json
import os
import sys
import threading
import time

import memhook

MIB = 1 << 20
libc = ctypes.CDLL(None)


def transient(mib):
    block = b"x" * (mib * MIB)
    del block


def nested():
    transient(300)
    with memhook.region("outer") as outer:
        transient(200)
        with memhook.region("first") as first:
            kept = b"x" * (40 * MIB)
        first.as_dict()
        with memhook.region("second") as second:
            transient(100)
            time.sleep(0.2)
    assert kept and "torch" not in sys.modules and "tensorflow" not in sys.modules
    assert str(outer).startswith("outer: ")
    return [outer, first, second]


def decorated():
    @memhook.region("recursive")
    def recursive(depth):
        transient(40 * depth)
        return depth and recursive(depth - 1) + 1

    @memhook.region
    def generator():
        yield transient(50)

    @memhook.region("failing \0\udcff")
    def failing():
        transient(60)
        raise KeyError

    assert recursive(2) == 2 and recursive.__name__ == "recursive"
    assert list(generator()) == [None]
    try:
        failing()
    except KeyError:
        return [recursive.region, generator.region, failing.region]


def tasks():
    """The first ends while the second is open, on one thread."""

    @memhook.region("first")
    async def first(ended):
        await asyncio.sleep(0)
        transient(50)
        ended.set()

    @memhook.region("second")
    async def second(ended):
        await ended.wait()
        transient(150)

    async def both():
        ended = asyncio.Event()
        await asyncio.gather(first(ended), second(ended))

    asyncio.run(both())
    return [first.region, second.region]


def repeated():
    """One name many times, among ranges of that name from the C API, and a busy thread."""
    stop, regions = threading.Event(), []

    def churn():
        while not stop.wait(0.0001):
            with memhook.region("step"):
                bytes(1000)

    thread = threading.Thread(target=churn)
    thread.start()
    for number in range(200):
        libc.memhook_range_push(b"step")
        libc.memhook_range_pop()
        with memhook.region("step") as step:
            transient(1 + number % 7)
        regions.append(step)
        if number % 50 == 0:
            step.as_dict()
    stop.set()
    thread.join()
    return regions


def forked():
    with memhook.region("parent") as parent:
        transient(50)
    parent.as_dict()
    if os.fork() == 0:
        with memhook.region("child") as child:
            transient(70)
        print(json.dumps([child.as_dict()]), flush=True)
        sys.exit()
    assert os.wait()[1] == 0
    with memhook.region("later") as later:
        transient(90)
    return [later]


def overflowing():
    with memhook.region("overflowing") as overflowing:
        for number in range(2_000_000):
            bytes(600 + number * number % 9973)
        transient(100)
    return [overflowing]


def unresettable():
    """As in a sandbox that has no clear_refs."""
    opener = open

    def refuse(path, *arguments, **options):
        return opener(path.replace("clear_refs", "missing/clear_refs"), *arguments, **options)

    memhook._counters.open = refuse
    with memhook.region("higher") as higher:
        transient(200)
    with memhook.region("lower") as lower:
        transient(100)
    return [higher, lower]


print(json.dumps([region.as_dict() for region in globals()[sys.argv[1]]()]))
