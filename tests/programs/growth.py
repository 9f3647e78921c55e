"""Ways in which a plain program's memory may grow. The argument names one."""

import collections
import json
import sys
import time

MIB = 1 << 20
kept = []


def make(size):
    return bytearray(size)  # helper


def serve(count):
    for _ in range(count):
        json.dumps({"pad": "x" * 2000})
        make(MIB)
        time.sleep(0.005)


def leak(count=40):
    for _ in range(count):
        kept.append(make(MIB))  # leaks steadily
        time.sleep(0.02)


def load():
    for _ in range(60):
        kept.append(b"x" * (len(sys.argv) * MIB))


def leak_then_idle():
    leak()
    time.sleep(3)


def leak_then_probes():
    leak()
    for _ in range(15):
        json.dumps({"pad": "x" * 2000})
        time.sleep(0.2)


def leak_with_spike():
    for step in range(40):
        kept.append(make(MIB))  # leaks around a spike
        if step == 20:
            [make(256 * MIB), make(MIB)]
        time.sleep(0.02)


def leak_after_load():
    table = [make(MIB) for _ in range(200)]
    leak()
    return table


def load_then_work():
    load()
    serve(100)


def load_then_idle():
    load()
    time.sleep(1)


def slow_load_then_work():
    leak()
    serve(400)


def bounded_cache():
    cache = collections.deque(maxlen=30)
    for _ in range(100):
        cache.append(make(MIB))
        time.sleep(0.01)


def batches():
    for _ in range(3):
        kept.clear()
        leak(20)


def one_large_parse():
    text = json.dumps([{"text": "x" * 600, "number": number} for number in range(60_000)])
    kept.append(json.loads(text))


def brief():
    serve(2)


globals()[sys.argv[1]]()
