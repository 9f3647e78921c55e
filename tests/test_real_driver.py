"""The table of hooks, against NVIDIA's own libcuda, which answers lookups without a GPU.

A program asks the driver for a function by its base name, a CUDA version and flags. memhook must
know which signature it then gets, or its hook would read the wrong arguments.
"""

import itertools
import re
from typing import NamedTuple

import pytest
from harness import CACHE, ROOT, call, preloaded

# scripts/test installs these, which hold the drivers 575 and 595.
RELEASES = ["12.9.1", "13.2.0"]
VERSIONS = [0, 1000, 99999, *(1000 * a + 10 * b for a in range(2, 15) for b in range(10))]
PER_THREAD_FLAG = 2
# Before this, sizes and addresses had 32 bits. Those functions have no hook.
FIRST_64_BIT_VERSION = 3020
NOT_FOUND = "-"


class Lookup(NamedTuple):
    route: str
    name: str
    version: int = 0
    flags: int = 0


class Answer(NamedTuple):
    status: str
    detail: str
    symbol: str
    offset: str
    is_wrapped: bool
    is_faithful: bool


def read_table():
    """For each base name of the driver's, its symbols and the version that each came with."""
    text = (ROOT / "interceptor/src/hooks/cuda/table.rs").read_text()
    return {
        base: {base + suffix: int(since) for suffix, since in re.findall(r'"(\w*)" (\d+)', forms)}
        for base, forms in re.findall(r'^\s*"(cu[A-Z]\w+)" (.*?) =>', text, re.M)
    }


TABLE = read_table()
SYMBOLS = [symbol for forms in TABLE.values() for symbol in forms]
ROUTES = ["cuGetProcAddress", "cuGetProcAddress_v2"]
LOOKUPS = [
    *itertools.starmap(Lookup, itertools.product(ROUTES, TABLE, VERSIONS, range(4))),
    # A driver that took names with a suffix too would hand out functions past our hooks.
    *(
        Lookup(ROUTES[1], symbol, version)
        for symbol in SYMBOLS
        for version in (11030, 12000, 12080, 13000)
        if symbol not in TABLE
    ),
    *(Lookup("dlsym", symbol) for symbol in SYMBOLS),
]


def implied_symbol(lookup):
    """What the table says that the driver gives: the newest that fits, or None for no hook."""
    if lookup.route == "dlsym":
        return lookup.name
    wants_twin = bool(lookup.flags & PER_THREAD_FLAG)
    fitting = [
        (since, symbol.endswith("_ptsz") == wants_twin, symbol)
        for symbol, since in TABLE.get(lookup.name, {}).items()
        if since <= lookup.version
    ]
    return max(fitting)[2] if fitting else None


@pytest.fixture(params=RELEASES)
def ask(request, program):
    """Makes every lookup in one release's driver, with these variables."""
    driver = CACHE / f"cuda-compat-{request.param}/cuda-compat/libcuda.so.1"
    questions = "".join(" ".join(map(str, lookup)) + "\n" for lookup in LOOKUPS)

    def run(variables):
        command = [program("real_driver_probe.c"), driver.resolve(strict=True)]
        rows = map(str.split, call(command, env=variables, input=questions).stdout.splitlines())
        answers = [Answer(*row[:4], row[4] == "1", row[5] == "1") for row in rows]
        return dict(zip(LOOKUPS, answers, strict=True))

    return run


def test_the_driver_gives_the_symbol_that_the_table_implies(ask):
    given = {lookup: it.symbol for lookup, it in ask({}).items() if it.symbol != NOT_FOUND}
    wrong = {
        (lookup.name, symbol, implied)
        for lookup, symbol in given.items()
        if (implied := implied_symbol(lookup)) != symbol
        and (implied or lookup.version >= FIRST_64_BIT_VERSION)
    }
    assert wrong == set()
    # So that no row of the table has gone unchecked. The older driver predates CUDA 13.
    looked_up = {symbol for lookup, symbol in given.items() if lookup.route != "dlsym"}
    before_13 = {name for forms in TABLE.values() for name, since in forms.items() if since < 13000}
    assert len(before_13) > 60 and before_13 - looked_up == set()


def test_each_wrapper_enters_the_same_function_with_the_same_arguments(ask, tmp_path):
    bare, hooked = ask({}), ask(preloaded(tmp_path))
    wrong = {}
    for lookup, answer in bare.items():
        has_hook = answer.symbol != NOT_FOUND and implied_symbol(lookup) is not None
        if hooked[lookup] != answer._replace(is_wrapped=has_hook):
            wrong.setdefault(lookup.name, (lookup, answer, hooked[lookup]))
    assert wrong == {}
    assert sum(answer.is_wrapped for answer in hooked.values()) > 10_000
