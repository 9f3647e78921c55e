"""Loads saved models. What would run code from the file needs the caller's consent."""

from __future__ import annotations

import importlib
import pickletools
import warnings
import zipfile
from pathlib import Path
from typing import Any

from ._binary import MemhookError

CONSENT_FLAG = "--allow-pickle"
_PICKLE_START = b"\x80"
_HDF5_START = b"\x89HDF"
_WEIGHTS_ONLY = (
    "this holds weights but no model; save the whole model with torch.export or torch.save"
)


def _refusal(what: str) -> MemhookError:
    return MemhookError(
        f"this is {what}, which runs code when it is loaded; if you trust it, add {CONSENT_FLAG}"
    )


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _holds_only_tensors(pickled: bytes) -> bool:
    """Judges by the names in the pickle, and runs nothing."""
    names = [str(name) for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL"]
    return bool(names) and all(
        name.split()[0] in ("torch", "torch._utils", "collections") for name in names
    )


def load_torch(torch: Any, path: Path, device: str, has_consent: bool) -> Any:
    if path.is_dir():
        raise MemhookError("this is a folder; give the model's file, or --framework tensorflow")
    members = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] or name: name for name in archive.namelist()}
            pickled = archive.read(members["data.pkl"]) if "data.pkl" in members else b""
        if "constants.pkl" not in members and pickled and _holds_only_tensors(pickled):
            raise MemhookError(_WEIGHTS_ONLY)
    if "constants.pkl" in members:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.load")
            # Later releases still have the loader, but no longer export it.
            load = getattr(torch.jit, "load", None) or torch.jit._serialization.load
            return load(str(path), map_location=device)
    if "archive_format" in members or "serialized_exported_program.json" in members:
        if not has_consent:
            raise _refusal("an exported program with pickled parts")
        with path.open("rb") as file:
            return torch.export.load(file).module().to(device)
    if "data.pkl" not in members and not _start_of(path).startswith(_PICKLE_START):
        raise MemhookError("this is not a saved PyTorch model, or it is cut short; save it again")
    if not has_consent:
        raise _refusal("a pickled model")
    with path.open("rb") as file:
        model = torch.load(file, map_location=device, weights_only=False)
    if isinstance(model, dict):
        model = next((it for it in model.values() if isinstance(it, torch.nn.Module)), None)
        if model is None:
            raise MemhookError(_WEIGHTS_ONLY)
    return model


def _keras_config(path: Path) -> str:
    if _start_of(path).startswith(_HDF5_START):
        with importlib.import_module("h5py").File(path, "r") as file:
            return str(file.attrs.get("model_config", ""))
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "config.json" in archive.namelist():
                return archive.read("config.json").decode(errors="replace")
    return ""


def load_tensorflow(tensorflow: Any, path: Path, has_consent: bool) -> Any:
    if path.name == "saved_model.pb":
        path = path.parent
    if path.is_dir():
        if not tensorflow.saved_model.contains_saved_model(str(path)):
            raise MemhookError("no saved_model.pb here; give a SavedModel, .keras or .h5 model")
        return tensorflow.saved_model.load(str(path))
    config = _keras_config(path)
    if not config:
        raise MemhookError("this holds no Keras model; give a SavedModel, .keras or .h5 model")
    # Keras has a safe mode, but older releases ignore it for .h5 files.
    if '"Lambda"' in config and not has_consent:
        raise _refusal("a model with a Lambda layer")
    return tensorflow.keras.models.load_model(str(path), compile=False, safe_mode=not has_consent)
