"""The `gpu` block of Fusion's trace file, passed on whole. Missing or malformed is None, never an error."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

FUSION_TRACE = ".fusion/trace.json"
MAX_FUSION_TRACE_BYTES = 1 << 20


def fusion_blocks(content: bytes) -> dict[str, dict[str, Any]]:
    """The top-level blocks that hold anything: `proc`, `cgroup`, `gpu`."""
    if len(content) > MAX_FUSION_TRACE_BYTES:
        return {}
    try:
        document = json.loads(content, parse_constant=_finite, parse_float=_finite)
        json.dumps(document, ensure_ascii=False).encode()  # half a surrogate pair could not be stored
    except (ValueError, RecursionError):
        return {}
    if not isinstance(document, dict):
        return {}
    return {name: block for name, block in document.items() if block and isinstance(block, dict)}


def gpu_metrics(content: bytes) -> dict[str, Any] | None:
    return fusion_blocks(content).get("gpu")


def gpu_metrics_in(folder: str | os.PathLike[str]) -> dict[str, Any] | None:
    """For a task folder on this machine or on a mount."""
    try:
        with open(os.path.join(folder, FUSION_TRACE), "rb") as file:
            return gpu_metrics(file.read(MAX_FUSION_TRACE_BYTES + 1))
    except (OSError, ValueError):
        return None


def copy_job_gpu_metrics(environ: Mapping[str, str]) -> dict[str, Any] | None:
    """For a worker that Fusion launched, which names its folder in FUSION_WORK. Otherwise nothing is read."""
    folder = environ.get("FUSION_WORK")
    return gpu_metrics_in(folder) if folder else None


def _finite(text: str) -> float | None:
    # NaN and Infinity would make invalid JSON of whatever carries the block on.
    number = float(text)
    return number if math.isfinite(number) else None
