"""A toy inference server on NVIDIA's Python bindings, with one spike and one leak to find."""

import json
import time
from typing import Any

from cuda.bindings import driver

MIB = 1 << 20


def checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(result[0])
    return result[-1]


def load_weights() -> list[Any]:
    return [checked(driver.cuMemAlloc(24 * MIB)) for _ in range(12)]


def answer(request: str, sessions: list[Any]) -> None:
    token_count = len(json.loads(request))
    activations = checked(driver.cuMemAlloc(token_count * 8192))
    sessions.append(checked(driver.cuMemAlloc(2 * MIB)))
    time.sleep(0.01)
    checked(driver.cuMemFree(activations))


def main() -> None:
    checked(driver.cuInit(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    weights = load_weights()
    sessions: list[Any] = []
    for number in range(80):
        token_count = 60_000 if number == 55 else 2_000 + number * 7919 % 5_000
        answer(json.dumps(list(range(token_count))), sessions)
    for block in weights + sessions:
        checked(driver.cuMemFree(block))


if __name__ == "__main__":
    main()
