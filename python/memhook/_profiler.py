"""`Profiler`: sampled GPU memory on a server, and power on a Jetson."""

from __future__ import annotations

import contextlib
import os
import warnings
import weakref
from typing import Any, NamedTuple

from ._binary import MemhookError, Probe
from ._counters import Watch
from ._frameworks import synchronize, torch_gpus
from ._ordinals import visible_uuids
from ._usage import MIB
from ._work import Split, split_macs, split_parameters

_NO_RAILS = (
    "found no Jetson power rails in sysfs, and no readings from tegrastats; "
    'on other machines use Profiler("server")'
)


class _MemoryUse(NamedTuple):
    peak_mib: float
    mean_mib: float
    samples: int


class MemoryUse(_MemoryUse):
    """`device` is a GPU's UUID, or `cpu`."""

    device = ""
    method = ""


class _PowerDraw(NamedTuple):
    gpu_mw: float | None
    cpu_mw: float | None
    total_mw: float | None


class PowerDraw(_PowerDraw):
    """A rail that the board lacks is `None`. Some boards have only `cpu_and_gpu_mw` for both."""

    cpu_and_gpu_mw: float | None = None
    method = ""


def _power_draw(rails: dict[str, Any], method: str) -> PowerDraw:
    draw = PowerDraw(*map(rails.get, PowerDraw._fields))
    draw.cpu_and_gpu_mw, draw.method = rails.get("cpu_and_gpu_mw"), method
    if draw.cpu_and_gpu_mw is not None:
        draw.method += "; this board feeds the CPU and the GPU from one rail: see cpu_and_gpu_mw"
    return draw


def get_inst_nano_power() -> PowerDraw:
    """A Jetson's present draw, in mW."""
    probe = Probe("samples", "--pid", os.getpid(), "--sample-ms", 50, "--power")
    with contextlib.closing(probe):
        rails = probe.receive()["rails"]
    if rails is None:
        raise MemhookError(_NO_RAILS)
    return _power_draw(rails, "one sample of the board's power rails")


class Profiler:
    """Samples from another process, between `start` and `end`.

    `device` is a CUDA ordinal, `cuda:N` or a UUID; by default, the GPU in use that grew most.
    `subtract_baseline` takes off what was in use at `start`. Power leaves out the first `warmup_s`.
    """

    get_inst_nano_power = staticmethod(get_inst_nano_power)

    def __init__(
        self,
        platform: str = "server",
        *,
        device: Any = None,
        subtract_baseline: bool = False,
        warmup_s: float = 1.0,
        interval_s: float = 0.02,
    ) -> None:
        if platform not in ("server", "nano"):
            raise ValueError(f'platform is "server" or "nano", not {platform!r}')
        if not (interval_s > 0 and warmup_s >= 0):
            raise ValueError("interval_s must be above zero, and warmup_s zero or more")
        self.platform, self.device, self.subtract_baseline = platform, device, subtract_baseline
        self.warmup_s, self.interval_s = warmup_s, interval_s
        self.gpus: dict[str, MemoryUse] = {}
        """After `end`, every visible GPU's figures, by `cuda:N`."""
        self._probe: Probe | None = None
        self._watch: Watch | None = None
        self._devices: list[dict[str, Any]] = []

    def start(self, use_cuda: bool = True) -> None:
        """On a server, `use_cuda=False` measures this process's resident memory instead."""
        if self._probe:
            raise RuntimeError("this Profiler has already started; call end() first")
        synchronize()
        probe = Probe(
            "samples",
            f"--pid={os.getpid()}",
            f"--sample-ms={self._interval_ms()}",
            f"--warmup-ms={round(self.warmup_s * 1000)}",
            *["--power"] * (self.platform == "nano"),
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(probe.close)
            first = probe.receive()
            self._devices = first["gpus"]
            if self.platform == "nano" and first["rails"] is None:
                raise MemhookError(_NO_RAILS)
            if self.platform == "server" and use_cuda:
                self._candidates(
                    [it["uuid"] for it in first["gpus"] if it["used_bytes"] is not None]
                )
            on_failure.pop_all()
        self._probe, self._close_probe = probe, weakref.finalize(self, probe.close)
        if self.platform == "server" and not use_cuda:
            self._watch = Watch(with_frameworks=False)

    def end(self, subtract_baseline: bool | None = None) -> MemoryUse | PowerDraw:
        """However short the run, it has a sample from its start and one from its end."""
        probe, watch, self._probe, self._watch = self._probe, self._watch, None, None
        if probe is None:
            raise RuntimeError("this Profiler has not started; call start() before end()")
        try:
            synchronize()
            probe.send(None)
            tallies = probe.receive()
        finally:
            self._close_probe()
            if watch:
                watch.stop()
        if self.platform == "nano":
            return self._mean_power(tallies)
        subtracts = self.subtract_baseline if subtract_baseline is None else subtract_baseline
        if watch:
            series, resident = tallies["host"]["rss_bytes"], watch.resident()
            series["peak"] = max(series["peak"], resident.peak_bytes or 0)
            return self._memory_use("cpu", series, subtracts, f"{resident.method}; mean")
        return self._gpu_memory(tallies, subtracts)

    def profile_params(self, model: Any, num_branches: int = 1) -> Split:
        """(total, backbone, per head), in millions."""
        return split_parameters(model, num_branches)

    def profile_macs(self, model: Any, input: Any, num_branches: int = 1) -> Split:
        """(total, backbone, per head) for one forward pass, in 10^9 multiply-accumulates."""
        return split_macs(model, input, num_branches)

    def _interval_ms(self) -> int:
        return max(round(self.interval_s * 1000), 1)

    def _candidates(self, readable: list[str]) -> list[str]:
        """The GPUs that `device` may mean."""
        visible, wanted = visible_uuids(self._devices), str(self.device).removeprefix("cuda:")
        wanted = wanted.replace("MIG-", "GPU-")
        found = [uuid for uuid in visible if uuid in readable]
        if not found:
            raise MemhookError(
                "NVML reports the memory of no visible GPU; "
                'use start(use_cuda=False), or Profiler("nano") on a Jetson'
            )
        if self.device is not None and wanted != "cuda":
            found = [uuid for uuid in found if wanted in (uuid, str(visible.index(uuid)))]
        if not found:
            raise ValueError(f"no GPU {self.device}; choose from 0 to {len(visible) - 1}")
        return found

    def _memory_use(self, device: str, series: Any, subtracts: bool, source: str) -> MemoryUse:
        baseline_bytes = series["first"] if subtracts else 0
        peak, mean = (max(series[name] - baseline_bytes, 0) / MIB for name in ("peak", "mean"))
        use = MemoryUse(peak, mean, series["samples"])
        use.device, use.method = device, f"{source} sampled every {self._interval_ms()} ms"
        if subtracts:
            use.method += f", less a baseline of {baseline_bytes / MIB:,.1f} MiB"
        return use

    def _gpu_memory(self, tallies: Any, subtracts: bool) -> MemoryUse:
        gpus, visible = tallies["gpus"], visible_uuids(self._devices)
        self.gpus = {
            f"cuda:{ordinal}": self._memory_use(uuid, gpus[uuid], subtracts, "NVML, whole device,")
            for ordinal, uuid in enumerate(visible)
            if uuid in gpus
        }
        # In a container, NVML may not know this process by its pid.
        own = {*tallies["own_gpus"], *(visible[n] for n in torch_gpus() if n < len(visible))}
        chosen = max(
            self._candidates(list(gpus)),
            key=lambda uuid: (uuid in own, gpus[uuid]["peak"] - gpus[uuid]["first"]),
        )
        return self.gpus[f"cuda:{visible.index(chosen)}"]

    def _mean_power(self, tallies: Any) -> PowerDraw:
        rails, stretch = tallies["warm_power"], f"after a warm-up of {self.warmup_s:g} s"
        if not rails:
            rails = tallies["power"]
            stretch = f"over the whole run, which ended within its warm-up of {self.warmup_s:g} s"
            warnings.warn(f"the mean power is {stretch}", RuntimeWarning, stacklevel=3)
        count = max(series["samples"] for series in rails.values())
        means = {name: series["mean"] for name, series in rails.items()}
        return _power_draw(means, f"the mean of {count} samples of the power rails, {stretch}")
