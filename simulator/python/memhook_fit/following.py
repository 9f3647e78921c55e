"""Works out, on the host, what an operator would have left in small tensors, and gives those values
to a job that asks for them. It notes each place where the job got one that was never computed."""

from __future__ import annotations

import threading
from typing import Any, Callable

import torch
from torch import Tensor

from . import notes, values
from .call import Call, Operator, mapped, on_gpu

_CHOOSING = {"argmax", "argmin", "kthvalue", "max", "min", "multinomial", "sort", "topk"}
# Their kernels read a count straight from the GPU's memory.
_COUNTING = {"nonzero", "_unique", "_unique2", "unique_consecutive", "unique_dim"}
_UNSCALING = "_amp_foreach_non_finite_check_and_unscale_"
# Floats that mix stand-ins with real values, as those of a beam search do, are followed if few.
_MOST_SCORES = 512

_thread = threading.local()
# The job's own generator on the host must give what it would in a real run.
_generator = torch.Generator()


def follow(call: Call) -> Any:
    # Kernels call other operators. The job knows only of the outermost.
    outer: Operator | None = getattr(_thread, "outer", None)
    _thread.outer = outer or call.operator
    try:
        if call.operator.name in _COUNTING or call.operator.name == "mode":
            return _count(call)
        if call.operator.name == "_local_scalar_dense":
            call.run()
            is_inside_equal = _thread.outer.name == "equal"
            return (values.read if is_inside_equal else _give)(call["self"]).item()
        if call.operator.name == "equal":  # Its kernel compares behind the dispatcher's back.
            call.run()
            return torch.equal(_give(call["self"]), _give(call["other"]))
        if call.operator.name == "copy_" and len(list(on_gpu([call["self"], call["src"]]))) == 1:
            return _copy_across(call)
        result = call.run()
        _compute(call, call.outputs(result))
        return result
    finally:
        _thread.outer = outer


def _give(tensor: Tensor) -> Tensor:
    outer = _thread.outer
    if origin := values.origin(tensor):
        if outer.name in _COUNTING or torch.Tag.dynamic_output_shape in outer.overload.tags:
            name = (
                "a mask" if outer.name in ("index", "_index_put_impl_") else outer.name.strip("_2")
            )
            name += " after topk, as in expert routing," if origin == "topk" else ""
            notes.write("guessed_shape", name, notes.place(names_function=True))
        elif outer.name in ("_local_scalar_dense", "copy_", "equal"):
            kind = (
                "stand_in" if values.is_float(tensor) or origin == values.UNCOMPUTED else "choice"
            )
            notes.write(kind, origin, notes.place())
    return values.read(tensor)


def _copy_across(call: Call) -> Any:
    target, source = call["self"], call["src"]
    is_small = values.is_small(target)
    if target.is_cuda and not is_small and not call["non_blocking"]:
        # PyTorch would convert it on the host, and so read a whole checkpoint into memory.
        call.arguments["src"] = torch.empty_like(target, device="cpu")
    result = call.run()
    if target.is_cuda and is_small and not target.requires_grad:
        values.write(target, source, None)
    elif target.is_cuda:
        values.forget(target)
    else:
        given = _give(source)
        if is_small or values.has_twin(source):
            target.copy_(given)
    return result


def _count(call: Call) -> Any:
    source = call["self"]
    given, origin = _give(source), values.origin(source)
    if call.operator.name == "nonzero" and not values.is_small(source):
        # At most this many, which gives the highest peak.
        shape = (source.dim(), source.numel())
        results = [torch.empty(shape, dtype=torch.long, device=source.device).t()]
    else:
        if call.operator.name == "nonzero":
            found = [(given if values.has_twin(source) else torch.ones_like(given)).nonzero()]
        else:
            found = call.run_on_host(call.arguments | {"self": given})
        results = [torch.empty_like(it, device=source.device) for it in found]
        for result, on_host in zip(results, found):
            values.write(result, on_host, origin)
    if call["out"] is not None:
        return call["out"].resize_(results[0].shape).copy_(results[0])
    return results[0] if len(results) == 1 else tuple(results)


def _compute(call: Call, outputs: list[Tensor]) -> None:
    if call.operator.name == _UNSCALING:
        # A healthy run finds no infinity, and leaves its flag as it was.
        outputs = list(on_gpu(call["self"]))
    elif outputs and _try_on_host(call, outputs):
        return
    for output in outputs:
        values.forget(output)


def _try_on_host(call: Call, outputs: list[Tensor]) -> bool:
    inputs, name = call.inputs(), call.operator.name
    floats = [output for output in outputs if values.is_float(output)]
    if len(floats) == len(outputs) and not _is_worth_computing(inputs, floats):
        return False
    origins = {origin for tensor in inputs if (origin := values.origin(tensor))}
    origin = min(origins - {values.UNCOMPUTED} or origins, default=None)
    if name in _CHOOSING and values.is_float(inputs[0]) and not values.has_twin(inputs[0]):
        return _choose(call, outputs)
    try:
        if all(map(values.is_small, inputs + outputs)):
            for output, found in zip(outputs, _run_on_host(call, values.read)):
                values.write(output, found, origin)
            return True
        if len(outputs) == 1 and outputs[0].dtype == torch.bool:
            # So that `isfinite(x).all()` is true of a large tensor too, and `isnan(x).any()` false.
            (found,) = _run_on_host(call, lambda it: values.read(it)[(slice(1),) * it.dim()])
            values.write_everywhere(outputs[0], bool(found.all()), origin)
            return True
    except (RuntimeError, IndexError):
        pass  # The host has no such kernel, or a stand-in is out of range.
    return False


def _is_worth_computing(inputs: list[Tensor], floats: list[Tensor]) -> bool:
    """The model's own work is not: it would be slow, and a dry run's answer would vary with it."""
    if inputs and not any(map(values.is_followed, inputs)):
        return False
    if any(it.requires_grad for it in inputs + floats) or torch._C._current_graph_task_id() != -1:
        return False
    has_scores = any(values.is_float(it) and values.origin(it) for it in inputs)
    return not has_scores or all(it.numel() <= _MOST_SCORES for it in floats)


def _run_on_host(call: Call, read: Callable[[Tensor], Tensor]) -> list[Tensor]:
    operator = call.operator
    arguments = {
        name: mapped(value, lambda it: read(it) if it.is_cuda else it)
        for name, value in call.arguments.items()
    }
    for name in operator.written:
        arguments[name] = mapped(arguments[name], lambda it: it.contiguous().clone())
    if operator.name == "histc":  # Experts count their tokens so. The host counts only floats.
        arguments["self"] = arguments["self"].double()
    if "generator" in operator.names:
        arguments["generator"] = _generator
    result = call.run_on_host(arguments)
    found = [arguments[name] for name in operator.written] or result
    return list(found) if isinstance(found, (list, tuple)) else [found]


def _choose(call: Call, outputs: list[Tensor]) -> bool:
    """Consecutive indices from near the middle, where a vocabulary has no end token. They also
    spread tokens evenly over experts."""
    *others, indices = outputs
    if values.is_float(indices) or not values.is_small(indices):
        return False
    source, axis = call["self"], -1 if call.operator.name == "multinomial" else call["dim"]
    choices = source.numel() if axis is None or source.dim() == 0 else source.shape[axis]
    if axis is not None and indices.dim() == source.dim():
        indices = indices.movedim(axis, -1)
    picked = (torch.arange(indices.numel(), device="cpu") + choices * 3 // 7) % max(choices, 1)
    values.write(indices, picked.view(indices.shape), call.operator.name)
    for output in others:
        values.forget(output)
    return True
