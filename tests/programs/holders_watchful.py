"""Prints all that a census could disturb. Argument: the device."""

import gc
import json
import sys
import weakref

import torch
from holders_common import DEVICE, block, fail

calls = []
METHODS = "repr str hash eq bool len iter getitem getattr getattribute dir sizeof".split()


def watchful(base):
    """A subclass whose special methods and properties tell on their callers."""

    def telling(name):
        def method(*arguments):
            calls.append(name)
            return getattr(base, name)(*arguments)

        return method

    names = [f"__{name}__" for name in METHODS] + ["keys", "items", "values"]
    body = {name: telling(name) for name in names}
    for name in ["__class__", "__dict__", "data", "grad", "grad_fn", "_base", "_modules"]:
        body[name] = property(telling(name))
    return type(f"Watchful{base.__name__}", (base,), body)


class Tensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        calls.append(function.__name__)
        return super().__torch_function__(function, types, arguments, options)


class Mortal:
    def __del__(self):
        calls.append("__del__")


def disturbance():
    gc.collect()
    dead = Mortal()
    dead.itself, dead.value = dead, block(64)
    del dead
    calls.clear()
    counts = [sys.getrefcount(it) for it in (instance, elements, plain)]
    stats, young_count = gc.get_stats(), gc.get_count()[0]
    gc.callbacks.append(lambda *_: calls.append("collection"))
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    fail()
    sys.setprofile(None)
    return {
        "new objects": gc.get_count()[0] - young_count,
        "calls": list(calls),
        "collections": gc.get_stats() != stats,
        "references": [sys.getrefcount(it) for it in (instance, elements, plain)] != counts,
    }


instance = watchful(object)()
instance.value = block(1)
elements = watchful(list)([block(2)])
mapping = watchful(dict)({watchful(str)("key"): block(4)})
kind = watchful(type)("Kind", (), {"value": block(8)})
subclassed = block(16).as_subclass(Tensor)
plain = block(32)
leaf = torch.ones(128, device=DEVICE, requires_grad=True)
with torch.autograd.graph.saved_tensors_hooks(lambda it: block(128), calls.append):
    output = leaf.sin()

seen = disturbance()
reference = weakref.ref(plain)
plain = None
print(json.dumps(seen | {"kept alive": reference() is not None}))
sys.exit(3)
