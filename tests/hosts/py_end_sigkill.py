# Is killed straight after its peak.
import os
import signal

print("py_end_sigkill ok", flush=True)
blocks = [bytes(16 << 20) for _ in range(4)]
os.kill(os.getpid(), signal.SIGKILL)
