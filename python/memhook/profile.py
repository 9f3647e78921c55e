"""Measures one forward pass of a saved model."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from ._binary import BAD_INPUT, MemhookError
from ._inference import describe, profile_memory
from ._saved import CONSENT_FLAG, load_tensorflow, load_torch

_IMAGE_SHAPES = {"torch": (1, 3, 224, 224), "tensorflow": (1, 224, 224, 3)}
_DTYPES = "float32 float16 bfloat16 float64 int64 int32 int16 int8 uint8 bool".split()


def _sizes(text: str) -> list[int]:
    words = re.split(r"[\s,x×]+", text.strip("()[], "))
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise argparse.ArgumentTypeError(f"expected sizes such as 1,3,224,224, not {text!r}")
    return [int(word) for word in words]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m memhook.profile",
        description=__doc__,
        epilog="Example: python -m memhook.profile --model_path model.pt --framework torch",
        allow_abbrev=False,
    )

    def add(flag: str, **options: Any) -> None:
        name = flag.removeprefix("--")
        spellings = (flag, "--" + name.replace("_", "-"), "--" + name.replace("-", "_"))
        parser.add_argument(*dict.fromkeys(spellings), **options)

    kinds = "TorchScript, .pt2 or a pickled model; a SavedModel, .keras or .h5"
    add("--model_path", required=True, type=Path, metavar="PATH", help=kinds)
    add("--framework", required=True, choices=list(_IMAGE_SHAPES))
    add("--log_file", metavar="FILE", help="append timestamped lines to this file")
    image = "with the batch, such as 8,128 (default: one 224×224 image)"
    add("--input-shape", type=_sizes, nargs="+", metavar="N", help=image)
    dtypes = f"{', '.join(_DTYPES)} (default: float32)"
    add("--input-dtype", choices=_DTYPES, default="float32", metavar="TYPE", help=dtypes)
    add("--device", default="cpu", help="where to put a PyTorch model (default: cpu)")
    add(CONSENT_FLAG, action="store_true", help="load a model that runs code when it is loaded")
    add("--json", action="store_true", help="print JSON")
    return parser


def _cause(error: Exception) -> str:
    """The gist of a message that may hold a whole traceback."""
    lines = [line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines()]
    lines = [line for line in lines if line] or [type(error).__name__]
    if "TorchScript" in lines[0]:
        return lines[-1]
    return " ".join(lines[:2]) if lines[0].startswith("Exception encountered") else lines[0]


def _load(module: Any, arguments: argparse.Namespace) -> Any:
    path, has_consent = arguments.model_path, arguments.allow_pickle
    try:
        if arguments.framework == "torch":
            return load_torch(module, path, arguments.device, has_consent)
        return load_tensorflow(module, path, has_consent)
    except MemhookError as error:
        raise MemhookError(f"{path}: {error}") from error
    except (ImportError, AttributeError) as error:
        advice = "make the model's classes importable, as by PYTHONPATH"
        raise MemhookError(f"{path}: cannot load it: {_cause(error)}; {advice}") from error
    except Exception as error:
        raise MemhookError(f"{path}: cannot load it: {_cause(error)}") from error


def _make_input(module: Any, arguments: argparse.Namespace, shape: tuple[int, ...]) -> Any:
    dtype = getattr(module, arguments.input_dtype)
    # Zero is a valid index into any table.
    if "float" not in arguments.input_dtype:
        return module.zeros(shape, dtype=dtype)
    if arguments.framework == "torch":
        return module.rand(shape).to(arguments.device, dtype)
    return module.cast(module.random.uniform(shape), dtype)


def _profile(arguments: argparse.Namespace) -> dict[str, Any]:
    path, framework = arguments.model_path, arguments.framework
    if not path.exists():
        raise MemhookError(f"{path}: no such file or folder; check the path")
    try:
        if arguments.log_file:
            open(arguments.log_file, "a").close()
    except OSError as error:
        raise MemhookError(f"{error.filename}: {error.strerror}; give another log file") from error
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        module = importlib.import_module(framework)
    except ImportError as error:
        raise MemhookError(f"cannot import {framework}: {_cause(error)}; install it") from error
    model = _load(module, arguments)
    shape = tuple(sum(arguments.input_shape or [], [])) or _IMAGE_SHAPES[framework]
    try:
        return profile_memory(model, _make_input(module, arguments, shape), arguments.log_file)
    except Exception as error:
        raise MemhookError(
            f"{path}: it fails on a {arguments.input_dtype} input of shape {shape}: "
            f"{_cause(error)}; set --input-shape and --input-dtype"
        ) from error


def main() -> int:
    arguments = _parser().parse_args()
    try:
        result = _profile(arguments)
    except MemhookError as error:
        print(f"memhook: {error}", file=sys.stderr)
        return BAD_INPUT
    print(json.dumps(result) if arguments.json else "\n".join(describe(result)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
