# A server keeps each request's Future. One oversized request fails, and its Future keeps the error
# and so its frames. Small requests go on until an ordinary one fails too, with no handler active.
# Right answer: the oversized request still holds 480 MiB at that failure.
import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import torch


def generate(tokens):
    cache = []
    for _ in range(10):
        cache.append(torch.empty(tokens, 4096, device="cuda"))  # allocates
    return len(cache)


requests, held = {}, 0
try:
    with ThreadPoolExecutor(1) as pool:
        for number, tokens in enumerate([128, 1280, 128, 5120, 128, 64, 128, 1280]):
            held = torch.cuda.memory_allocated()
            requests[number] = pool.submit(generate, tokens)  # guilty
            error = requests[number].exception()
            if error and sys.argv[1] == "healthy":
                traceback.clear_frames(error.__traceback__)
    requests[number].result()
finally:
    print(json.dumps({"bytes": held}))
