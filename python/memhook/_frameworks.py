"""What can be asked of PyTorch and TensorFlow without importing them or starting a GPU."""

from __future__ import annotations

import sys
from typing import Any


def loaded_torch() -> Any:
    """The module, once the program has imported it."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "nn") and hasattr(torch, "cuda") else None


def started_tensorflow() -> Any:
    """The module, if its runtime has started and no graph is being traced."""
    tensorflow = sys.modules.get("tensorflow")
    contexts = sys.modules.get("tensorflow.python.eager.context")
    context: Any = getattr(contexts, "context_safe", lambda: None)()
    is_started = getattr(context, "_initialized", False) and context.executing_eagerly()
    return tensorflow if is_started else None


def torch_gpus() -> list[int]:
    """The GPUs in use. Touching another would make a context there, of hundreds of MiB."""
    torch = loaded_torch()
    if torch is None or not torch.cuda.is_initialized():
        return []
    return [n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)]


def tensorflow_gpus() -> list[int]:
    tensorflow = started_tensorflow()
    return list(range(len(tensorflow.config.list_logical_devices("GPU")))) if tensorflow else []


def synchronize() -> None:
    torch, gpus = loaded_torch(), torch_gpus()
    # A synchronize would break the capture of a CUDA graph.
    if gpus and not torch.cuda.is_current_stream_capturing():
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
    if tensorflow_gpus():
        tensorflow = started_tensorflow()
        if hasattr(tensorflow.test.experimental, "sync_devices"):
            tensorflow.test.experimental.sync_devices()
            return
        for gpu in tensorflow_gpus():
            with tensorflow.device(f"GPU:{gpu}"):
                (tensorflow.constant(0.0) + 0.0).numpy()


def framework_of(model: object) -> str:
    """`torch` or `tensorflow`; a ValueError for anything else."""
    torch, tensorflow = loaded_torch(), sys.modules.get("tensorflow")
    if torch and isinstance(model, (torch.nn.Module, getattr(torch.jit, "ScriptFunction", ()))):
        return "torch"
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if tensorflow and "tensorflow" in packages:
        if callable(model) or getattr(model, "signatures", None):
            return "tensorflow"
    raise ValueError(
        f"expected a PyTorch or TensorFlow model that can be called, not {type(model).__name__}"
    )
