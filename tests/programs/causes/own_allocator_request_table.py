# A server keeps a small record of each request. Those lie in Python's arenas, which the line
# before, with its short-lived strings, mostly happens to open.
import json
import sys

finished = {}


def handle(number):
    pieces = [f"{number:0200}{word}" for word in range(20)]
    finished[number if sys.argv[1] != "healthy" else 0] = f"{number:0200}{len(pieces)}"  # guilty


for number in range(150_000):
    handle(number)
small = [*finished, *finished.values()]
print(json.dumps({"bytes": sum(-(-sys.getsizeof(it) // 16) * 16 for it in small)}))
