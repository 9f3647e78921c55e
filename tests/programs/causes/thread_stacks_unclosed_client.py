# Each request makes a client with a keep-alive thread and never closes it, so the threads stay,
# asleep. Right answer: the guilty line piles up 60 stacks of 8 MiB, 480 MiB of address space.
import json
import sys
import threading
import time

STACK = 8 << 20
threading.stack_size(STACK)


class Client:
    def __init__(self):
        self.closed = threading.Event()
        self.keep_alive = threading.Thread(target=self.closed.wait, daemon=True)
        self.keep_alive.start()  # guilty

    def close(self):
        self.closed.set()
        self.keep_alive.join()


def handle():
    client = Client()
    time.sleep(0.025)
    if sys.argv[1] == "healthy":
        client.close()


for _ in range(60):
    handle()
with open("/proc/self/status") as status:
    threads = next(int(row.split()[1]) for row in status if row.startswith("Threads"))
print(json.dumps({"bytes": (threads - 1) * STACK}))
