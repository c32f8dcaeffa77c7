"""Fuzz targets for the readers of untrusted bytes. docs/design/verification.md lists their oracles.

A target is a module with `check(data)`, which raises if the reader misbehaves, `SEEDS` and `TOKENS`.
"""

import time
import zlib
from importlib import import_module

TARGETS = ("manifest", "glob", "url", "reply", "xml")
PUMPED_BYTES, PUMP_ONE_IN = 32_768, 512
SLOW_CPU_S = 3


def load(name):
    return import_module(f"tests.support.fuzz.{name}_target")


def try_input(target, data):
    """Check `data`. Now and then a stretch of it is repeated too, since slowness shows only at length."""
    dice = zlib.crc32(data)
    inputs = [data]
    if data and dice % PUMP_ONE_IN == 0:
        at = (dice >> 9) % len(data)
        stretch = data[at : at + 1 + (dice >> 28)]
        inputs.append(data[:at] + stretch * (PUMPED_BYTES // len(stretch)) + data[at:])
    for each in inputs:
        began_s = time.thread_time()
        target.check(each)
        assert time.thread_time() - began_s < SLOW_CPU_S, f"slow input: {each[:200]!r}"
