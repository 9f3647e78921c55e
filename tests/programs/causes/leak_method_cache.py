# functools.cache on a method keeps every instance as a key. Only one job in three calls the method.
# Right answer: the guilty line grows to 150 MiB, though most of what it makes is freed.
# After https://github.com/getsentry/seer/pull/2512
import functools
import json
import sys
import time
import weakref

import numpy

cache = (lambda method: method) if sys.argv[1] == "healthy" else functools.cache
alive = weakref.WeakSet()


class Scan:
    def __init__(self, number):
        self.pixels = numpy.full((768, 512), number, numpy.float32)  # guilty
        alive.add(self)

    @cache
    def brightness(self):
        return float(self.pixels.mean())


def job(number):
    scan = Scan(number)
    scaled = scan.pixels / (scan.brightness() + 1 if number % 3 == 0 else 255)
    return float(scaled.max())


for number in range(300):
    job(number)
    time.sleep(0.005)
print(json.dumps({"bytes": sum(scan.pixels.nbytes for scan in alive)}))
