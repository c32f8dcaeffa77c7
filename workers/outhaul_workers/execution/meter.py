"""Measuring job attempts that overlap in one process.

The system counts CPU and I/O by process. So the counters are read whenever an attempt starts or stops, and
what they gained is split evenly between the attempts that were running: their sum is what the process used.
Memory cannot be split, and each attempt reports the whole process's.
"""

import functools
import os
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from outhaul_core.trace import FUSION_TRACE, MAX_FUSION_TRACE_BYTES, fusion_blocks

_IO_FIELDS = ("rchar", "wchar", "syscr", "syscw", "read_bytes", "write_bytes")
_SWITCHES = {"vol_ctxt": "ru_nvcsw", "inv_ctxt": "ru_nivcsw"}
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class _Sample(NamedTuple):
    counters: dict[str, float]  # totals since the process began
    sizes: dict[str, int]  # rss and vmem now
    high_water: dict[str, int]  # the most that they have ever been


@dataclass(slots=True, eq=False)
class Measurement:
    start_ms: int
    start_monotonic_s: float
    peaks: dict[str, int]
    shares: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class Meter:
    """One for each runner, on its event loop. Whatever cannot be measured is None."""

    def __init__(self) -> None:
        self._running: set[Measurement] = set()
        self._last = _Sample({}, {}, {})

    def start(self) -> Measurement:
        self._share_out()
        attempt = Measurement(time.time_ns() // 1_000_000, time.monotonic(), dict(self._last.sizes))
        self._running.add(attempt)
        return attempt

    def stop(self, attempt: Measurement) -> dict[str, Any]:
        """The attempt's `TraceRecord` fields; none if it was stopped already."""
        if attempt not in self._running:
            return {}
        self._share_out()
        self._running.remove(attempt)
        elapsed_s = time.monotonic() - attempt.start_monotonic_s
        realtime_ms = round(elapsed_s * 1000)
        shares, cpu_s = attempt.shares, attempt.shares.get("cpu_s")
        peak_rss, memory = attempt.peaks.get("rss"), _host_memory_bytes()
        return {
            "start": attempt.start_ms,
            "complete": attempt.start_ms + realtime_ms,
            "realtime": realtime_ms,
            "pcpu": round(100 * cpu_s / elapsed_s, 1) if cpu_s is not None and elapsed_s else None,
            "pmem": round(100 * peak_rss / memory, 1) if peak_rss and memory else None,
            "rss": self._last.sizes.get("rss"),
            "vmem": self._last.sizes.get("vmem"),
            "peak_rss": peak_rss,
            "peak_vmem": attempt.peaks.get("vmem"),
            **{key: round(shares[key]) if key in shares else None for key in (*_IO_FIELDS, *_SWITCHES)},
            "gpu_metrics": gpu_metrics(os.environ),
            "hostname": os.uname().nodename or None,
            "cpu_model": _cpu_model(),
            "cpus": cores(),
        }

    def _share_out(self) -> None:
        before, now = self._last, _sample()
        self._last = now
        gains = {
            key: total - before.counters[key] for key, total in now.counters.items() if key in before.counters
        }
        # A high-water mark that rose did so in this interval. One that did not may be an earlier job's.
        risen = {key: size for key, size in now.high_water.items() if size > before.high_water.get(key, size)}
        for attempt in self._running:
            for key, gain in gains.items():
                attempt.shares[key] += max(gain, 0) / len(self._running)
            for key, size in (*now.sizes.items(), *risen.items()):
                attempt.peaks[key] = max(attempt.peaks.get(key, 0), size)


def _sample() -> _Sample:
    sample = _Sample({}, {}, {})
    for read in (_read_usage, _read_io, _read_memory):
        with suppress(Exception):  # a sandbox may hide any one of them
            read(sample)
    return sample


def _read_usage(sample: _Sample) -> None:
    usages = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    sample.counters["cpu_s"] = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    for key, attribute in _SWITCHES.items():
        sample.counters[key] = sum(getattr(usage, attribute) for usage in usages)
    sample.high_water["rss"] = max(usage.ru_maxrss for usage in usages) * _MAXRSS_UNIT_BYTES


def _read_io(sample: _Sample) -> None:
    # Linux adds a child's counters to these once it has been waited for.
    fields = _proc_fields("/proc/self/io")
    sample.counters.update({key: int(fields[key]) for key in _IO_FIELDS})


def _read_memory(sample: _Sample) -> None:
    if sys.platform == "linux":
        fields = _proc_fields("/proc/self/status")
        sample.sizes["rss"] = int(fields["VmRSS"].removesuffix("kB")) * 1024
        sample.sizes["vmem"] = int(fields["VmSize"].removesuffix("kB")) * 1024
        sample.high_water["vmem"] = int(fields["VmPeak"].removesuffix("kB")) * 1024
    else:
        import psutil

        memory = psutil.Process().memory_info()
        sample.sizes.update(rss=memory.rss, vmem=memory.vms)


def _proc_fields(path: str) -> dict[str, str]:
    with open(path, "rb", buffering=0) as file:
        lines = file.read(8192).decode(errors="replace").splitlines()
    return {key.strip(): value for key, _, value in (line.partition(":") for line in lines)}


def gpu_metrics(environ: Mapping[str, str]) -> dict[str, Any] | None:
    """For a worker that Fusion launched, which names its folder in FUSION_WORK. Otherwise nothing is read."""
    if folder := environ.get("FUSION_WORK"):
        with suppress(OSError), open(os.path.join(folder, FUSION_TRACE), "rb") as file:
            return fusion_blocks(file.read(MAX_FUSION_TRACE_BYTES + 1)).get("gpu")
    return None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _cpu_model() -> str | None:
    with suppress(Exception):
        if sys.platform != "darwin":
            return _proc_fields("/proc/cpuinfo")["model name"].strip() or None
        import subprocess

        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True, timeout=2).stdout.strip() or None
    return None


@functools.cache
def _host_memory_bytes() -> int | None:
    with suppress(OSError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return None
