"""Each way in which Python's objects hold a tensor."""

import collections
import ctypes
import functools
import gc
import sys
import threading
import types

from holders_common import KIB, block, census, play


class Plain:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    def method(self):
        pass


class Slotted:
    __slots__ = ("other", "value")


def in_bytes(kib_by_holder):
    return {holder: kib * KIB for holder, kib in kib_by_holder.items()}


def named(function, name):
    """A function's name has its scope's before it, from Python 3.11."""
    return f"{function}.<locals>.{name}" if sys.version_info >= (3, 11) else name


def containers():
    global history, by_name, by_number, rows, recent, single
    history = [block(4) for _ in range(100)]
    by_name = {"logits": block(1), "labels": block(2)}
    by_number = {number: block(3) for number in range(5)}
    rows = [{"pair": (block(1), block(2))} for _ in range(7)]
    recent = collections.deque([block(5), block(6)])
    single = block(9)
    census()
    return in_bytes(
        {
            "__main__.history[*]": 400,
            "__main__.by_name['logits']": 1,
            "__main__.by_name['labels']": 2,
            "__main__.by_number[*]": 15,
            "__main__.rows[*]['pair'][*]": 21,
            "__main__.recent[*]": 11,
            "__main__.single": 9,
        }
    )


def attributes():
    global plain, with_dict, slotted, callback
    plain = Plain(first=block(1), inner=Plain(second=block(2)))
    with_dict = Plain(third=block(3))
    vars(with_dict)
    slotted = Slotted()
    slotted.value = block(4)
    Plain.shared = block(5)
    callback = Plain(fourth=block(6)).method
    census()
    return in_bytes(
        {
            "__main__.plain.first": 1,
            "__main__.plain.inner.second": 2,
            "__main__.with_dict.third": 3,
            "__main__.slotted.value": 4,
            "__main__.Plain.shared": 5,
            "__main__.callback.__self__.fourth": 6,
        }
    )


def functions():
    def enclose(other, kept):
        return lambda: (other, kept)

    def generate():
        batch = block(4)
        yield
        yield batch

    global hook, with_default, bound, batches
    hook = enclose(None, block(1))
    with_default = types.FunctionType(enclose.__code__, {}, argdefs=(block(2),))
    bound = functools.partial(print, block(3))
    next(batches := generate())
    census()
    return in_bytes(
        {
            "__main__.hook.__closure__[kept]": 1,
            "__main__.with_default.__defaults__[*]": 2,
            "__main__.bound.args[*]": 3,
            f"__main__.batches > {named('functions', 'generate')}() local batch": 4,
        }
    )


def shortest():
    global far, near, chain
    far = Plain(inner=Plain(value=block(1)))
    near = [far.inner.value]
    chain = None
    for _ in range(10_000):
        chain = Plain(value=block(1), previous=chain)
    census()
    return in_bytes(
        {
            "__main__.near[*]": 1,
            "__main__.chain.value": 1,
            "__main__.chain.previous.value": 1,
            "__main__.chain.previous...value": 9998,
        }
    )


def huge():
    global rows
    rows = [None] * 200_000 + [block(1)]
    census()
    return in_bytes({"__main__.rows[*]": 1})


def library():
    types.cache = {0: block(1)}
    census()
    return in_bytes({"types.cache[*]": 1})


def wait(is_ready, is_over):
    _waiting = block(3)
    is_ready.set()
    is_over.wait()


def call_with(argument):
    census()


def frames():
    _own, captured = block(1), [block(2)]
    is_ready, is_over = threading.Event(), threading.Event()
    threading.Thread(target=wait, args=(is_ready, is_over)).start()
    is_ready.wait()
    (lambda: captured and call_with(block(4)))()
    is_over.set()
    return in_bytes(
        {
            "frames() local _own": 1,
            "frames() local captured[*]": 2,
            "wait() local _waiting": 3,
            "call_with() local argument": 4,
        }
    )


def attempt(kib):
    _saved = [block(kib), block(kib)]
    raise ValueError


def tracebacks():
    global errors
    try:
        attempt(1)
    except ValueError as error:
        errors = [error]
    try:
        attempt(2)
    except ValueError:
        census()
    return in_bytes(
        {
            "__main__.errors[*].__traceback__ > attempt() local _saved[*]": 2,
            "exception.__traceback__ > attempt() local _saved[*]": 4,
        }
    )


def cycle(kib):
    made = Plain(buffer=block(kib))
    made.callback = made.method
    return made


def garbage():
    cycle(1)
    gc.freeze()
    cycle(2)
    census()
    return in_bytes({"garbage": 3})


def living_cycles():
    """One has a variable, one is an operand, and one has a reference that no object shows."""
    global living
    living = cycle(1)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(cycle(2)))
    (cycle(4), census())
    return in_bytes(
        {
            "__main__.living.buffer": 1,
            "Plain.buffer (held by a running expression or native code)": 6,
        }
    )


play(globals())
