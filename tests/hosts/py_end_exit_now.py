# Calls os._exit straight after its peak.
import os

print("py_end_exit_now ok", flush=True)
blocks = [bytes(16 << 20) for _ in range(4)]
os._exit(3)
