"""A few seconds' measure of this machine, under the column names and units of Tesseract's minibench."""

import csv
import os
import socket
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import IO, NamedTuple

from outhaul_core.errors import RequestError, warn
from outhaul_core.text import spreadsheet_safe

_TERMS = 100_000
_MEMORY_BYTES = 64 << 20  # beyond a core's share of any cache
_BLOCK_BYTES = 4 << 20
_MAX_DISK_BYTES = 512 << 20
_BYTES_BETWEEN_SYNCS = 32 << 20


class Benchmark(NamedTuple):
    """One core's figures. What was not measured is None."""

    node_type: str
    cpu_flops: float  # 1e9 operations a second
    cpu_iops: float
    cpu_mem_bw: float  # GiB/s
    disk_read: float | None  # GB/s
    disk_write: float | None
    gpu_flops: float | None = None
    gpu_mem_bw: float | None = None


def benchmark(node_type: str | None = None, *, seconds: float = 3, folder: str = ".") -> Benchmark:
    """Measure for about `seconds`, on the disk that holds `folder`. `node_type` defaults to the host."""
    if not 0 < seconds <= 600:
        raise RequestError(f"cannot benchmark for {seconds:g} s", "give a time up to 10 minutes")
    each_s = seconds / 5
    # sum() adds machine numbers in a C loop, so this is the core's speed more than the interpreter's.
    floats, integers = [1.5] * _TERMS, [3] * _TERMS
    source, copy = b"\1" * _MEMORY_BYTES, memoryview(bytearray(b"\2") * _MEMORY_BYTES)
    try:
        read, write = _disk_rates(folder, each_s)
    except OSError as error:
        warn(f"the disk is not measured: cannot write in {folder} ({error.strerror})")
        read = write = None
    return Benchmark(
        node_type=node_type or socket.gethostname(),
        cpu_flops=_TERMS / _best_s(lambda: sum(floats), each_s) / 1e9,
        cpu_iops=_TERMS / _best_s(lambda: sum(integers), each_s) / 1e9,
        cpu_mem_bw=_MEMORY_BYTES / _best_s(lambda: copy.__setitem__(slice(None), source), each_s) / (1 << 30),
        disk_read=read,
        disk_write=write,
    )


def write_benchmark(result: Benchmark, out: IO[str]) -> None:
    """As minibench's table. Tables from several machines can be joined with `cat`."""
    figures = ["" if value is None else f"{value:.6g}" for value in result[1:]]
    writer = csv.writer(out, delimiter="\t", lineterminator="\n")
    writer.writerows([Benchmark._fields, [spreadsheet_safe(result.node_type), *figures]])


def _best_s(work: Callable[[], object], seconds: float) -> float:
    """The quickest pass is the one that other processes disturbed least."""
    timer, deadline = timeit.Timer(work), time.perf_counter() + seconds
    best = timer.timeit(1)
    while time.perf_counter() < deadline:
        best = min(best, timer.timeit(1))
    return best


def _disk_rates(folder: str, seconds: float) -> tuple[float | None, float]:
    block = bytearray(os.urandom(_BLOCK_BYTES))  # which no file system can compress
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        written, start = 0, time.perf_counter()
        while not written or (written < _MAX_DISK_BYTES and time.perf_counter() - start < seconds):
            written += file.write(block)
            if written % _BYTES_BETWEEN_SYNCS == 0:  # else the last sync could far outlast `seconds`
                os.fsync(file.fileno())
        os.fsync(file.fileno())
        write_rate = written / (time.perf_counter() - start) / 1e9
        if sys.platform != "linux":
            return None, write_rate  # the file cannot be put out of the cache, so a read would measure memory
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(0)
        read, start = 0, time.perf_counter()
        while count := file.readinto(block):
            read += count
            if time.perf_counter() - start > seconds:
                break
        return read / (time.perf_counter() - start) / 1e9, write_rate
