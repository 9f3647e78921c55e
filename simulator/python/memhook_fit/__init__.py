"""The part of a dry run that lives in the job's Python. The simulator loads it with CUDA's runtime.

It ends the job after enough steps, and gives it the small values that decide its path.
"""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec

from . import autograd_exit, renames  # noqa: F401 (it registers itself)


def _watch() -> None:
    import torch

    from . import kernels, steps, triton

    steps.watch()
    # Until the job uses the GPU, its operators run at full speed.
    for prepare in (kernels.install, triton.show_driver):
        torch.cuda._lazy_call(prepare)  # type: ignore[no-untyped-call]


class _WatchedSpec(ModuleSpec):
    """This package is mostly loaded in the middle of PyTorch's import, and waits for its end."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value and self.name in sys.modules:
            _watch()


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec:
            spec.__class__ = _WatchedSpec
        return spec


renames.allow_for_folders()
if "torch" not in sys.modules:
    sys.meta_path.insert(0, _Finder())
elif getattr(sys.modules["torch"].__spec__, "_initializing", False):
    sys.modules["torch"].__spec__.__class__ = _WatchedSpec
else:
    _watch()
