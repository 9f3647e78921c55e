# One call parses a catalogue into small objects, all of which sit in pymalloc's arenas. Nothing
# leaks. Right answer: about 140 MiB of arenas, whose blocks PYTHONMALLOC=malloc shows; the twin
# starts again with that setting.
import json
import os
import re
import sys
import tempfile
import time

if sys.argv[1] == "healthy" and os.environ.get("PYTHONMALLOC") != "malloc":
    os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "PYTHONMALLOC": "malloc"})


def arena_bytes():
    with tempfile.TemporaryFile("w+") as report:
        stderr = os.dup(2)
        os.dup2(report.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        report.seek(0)
        found = re.search(r"(\d+) arenas \* (\d+) bytes", report.read())
    return int(found[1]) * int(found[2]) if found else 0


record = json.dumps({"file": "images/000123.jpg", "box": [1.5, 2.5, 30.5, 40.5], "label": "cat"})
catalogue = json.loads("[" + ",".join([record] * 250_000) + "]")  # guilty
for _ in range(10):
    sum(entry["box"][2] for entry in catalogue)
    time.sleep(0.08)
print(json.dumps({"bytes": arena_bytes()}))
