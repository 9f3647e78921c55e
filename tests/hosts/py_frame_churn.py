# Allocates while frames are half built or torn down: generators, finalisers and freed code objects.
import gc


class Cycle:
    def __init__(self):
        self.me = self

    def __del__(self):
        bytes(2000)


gc.set_threshold(5)
for n in range(1000):
    scope = {"Cycle": Cycle}
    source = f"def gen{n}():\n try:\n  yield Cycle(), bytes(900)\n finally:\n  bytes(900)\n"
    exec(compile(source, f"<généré {n}>", "exec"), scope)
    next(scope[f"gen{n}"]())
assert len(bytes(64 << 20))
print("py_frame_churn ok", flush=True)
