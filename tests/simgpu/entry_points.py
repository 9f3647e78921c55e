"""Generates, from NVIDIA's headers, the twins, refusals and tables of each library."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

TWIN_SUFFIXES = ("_ptsz", "_ptds")


@dataclass(frozen=True)
class Prototype:
    """A function as a header declares it."""

    result: str
    parameters: str

    @property
    def arguments(self) -> str:
        """The parameters' names, as a call passes them on."""
        names = [re.findall(r"\w+", parameter)[-1] for parameter in self.parameters.split(",")]
        return "" if names == ["void"] else ", ".join(names)


class Signature(NamedTuple):
    """One version of a driver function, and its symbols for both kinds of default stream."""

    base: str
    since: int
    symbol: str
    twin: str


def prototypes(preprocessed: str) -> dict[str, Prototype]:
    """Finds the CUDA functions that a preprocessed header declares."""
    pattern = r"\b(CUresult|cudaError_t)\s+(cu\w+)\s*\(([^()]*)\)\s*;"
    return {
        name: Prototype(result, " ".join(parameters.split()))
        for result, name, parameters in re.findall(pattern, preprocessed)
    }


def twins(declared: dict[str, Prototype], implemented: set[str]) -> dict[str, str]:
    """Defines the per-thread-stream twin of each implemented function that has one."""
    definitions = {}
    for name, prototype in declared.items():
        base = name.rpartition("_")[0]
        if name.endswith(TWIN_SUFFIXES) and base in implemented:
            definitions[name] = (
                f"{prototype.result} {name}({prototype.parameters}) {{\n"
                "    per_thread_default = true;\n"
                f"    {prototype.result} result = {base}({prototype.arguments});\n"
                "    per_thread_default = false;\n"
                "    return result;\n"
                "}\n"
            )
    return definitions


def error_names(preprocessed: str, prefix: str) -> str:
    """Defines `error_name` for the enumerators of an API's status type."""
    pairs = re.findall(rf"\b({prefix}\w*)\s*=\s*(\d+)", preprocessed)
    names = {int(code): name for name, code in pairs}
    cases = "".join(f'    case {code}: return "{name}";\n' for code, name in names.items())
    return (
        f"const char *error_name(int code) {{\n  switch (code) {{\n{cases}  }}\n  return 0;\n}}\n"
    )


def signatures(typedefs: str, declared: Iterable[str]) -> Iterator[Signature]:
    """Pairs each version in cudaTypedefs.h with its symbol.

    The headers do not state the pairs, but both sequences ascend and end together.
    """
    names = set(declared)
    versions = defaultdict(set)
    for base, version in re.findall(r"\bPFN_(cu\w+?)_v(\d{4,})\)", typedefs):
        versions[base].add(int(version))
    for base, numbers in sorted(versions.items()):
        symbols = [s for s in (base, *(f"{base}_v{n}" for n in range(2, 10))) if s in names]
        for since, symbol in sorted(zip(sorted(numbers)[::-1], symbols[::-1], strict=False)):
            twin = next((symbol + s for s in TWIN_SUFFIXES if symbol + s in names), symbol)
            yield Signature(base, since, symbol, twin)


def lookup_table(known: Iterable[Signature], implemented: set[str]) -> str:
    """Defines `entry_points`, and has the compiler check each implemented function's version."""
    rows, checks = [], []
    for base, since, symbol, twin in known:
        rows.append(f'    {{"{base}", {since}, {symbol}, {twin}}},\n')
        if symbol in implemented:
            same = f"__builtin_types_compatible_p(PFN_{base}_v{since}, __typeof__(&{symbol}))"
            checks.append(f'_Static_assert({same}, "{symbol} is not version {since}");\n')
    table = "".join(rows)
    return f"const struct entry_point entry_points[] = {{\n{table}    {{0}}}};\n" + "".join(checks)


def fallbacks(names: Iterable[str], without_effect: str, not_supported: int) -> str:
    """Defines the functions that are not modelled.

    Those that match `without_effect` succeed. The rest fail, and say so under SIMGPU_TRACE.
    """
    lines = ["void trace(const char *event, const char *name);\n"]
    for name in sorted(names):
        if re.fullmatch(without_effect, name):
            lines.append(f"long {name}(void) {{ return 0; }}\n")
        else:
            body = f'trace("unsupported", __func__); return {not_supported};'
            lines.append(f"long {name}(void) {{ {body} }}\n")
    return "".join(lines)
