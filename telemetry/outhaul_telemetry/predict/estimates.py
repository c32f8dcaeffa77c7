"""Using a model: estimates for tasks, flags for the unusual ones, and Nextflow resource directives."""

import re
from collections.abc import Iterable
from math import ceil
from typing import Literal, NamedTuple

from outhaul_core.errors import RequestError, warn
from outhaul_core.trace import COPY_PROCESS, SUCCEEDED, TraceRecord
from outhaul_telemetry.predict.model import Model, Predictor
from outhaul_telemetry.predict.rows import process_of, row_of

HEADROOM = 1.2
# The target, its directive and unit, that unit in the target's, and the least that will start a container.
_DIRECTIVES = (
    ("realtime", "time", "m", 60_000, 1),
    ("peak_rss", "memory", " MB", 1 << 20, 64),
    ("write_bytes", "disk", " GB", 1 << 30, 1),
)


class Estimate(NamedTuple):
    """One target of one task, in the target's own unit. `actual` and `flag` are for tasks that have run."""

    process: str
    name: str | None
    hash: str | None
    target: str
    estimate: float
    low: float
    high: float
    actual: float | None
    flag: Literal["above", "below"] | None
    doubts: list[str]  # why the interval may not hold for this task


def estimate(model: Model, records: Iterable[TraceRecord]) -> list[Estimate]:
    """Estimates for every task whose process the model knows."""
    predictors: dict[str, list[Predictor]] = {}
    for predictor in model.predictors:
        predictors.setdefault(predictor.process, []).append(predictor)
    only = next(iter(predictors)) if len(predictors) == 1 else None
    estimates: list[Estimate] = []
    unknown: dict[str, None] = {}
    for record in records:
        # A list of inputs need not repeat the name of a model's only process.
        process = only if only and not (record.process or record.name) else process_of(record)
        if process in predictors:
            estimates += _estimates(predictors[process], record)
        else:
            unknown[process] = None
    if not estimates:
        message = f"the model has nothing for {', '.join(list(unknown)[:5]) or 'an empty list of tasks'}"
        raise RequestError(
            message, f"give tasks whose `process` is one of: {', '.join(list(predictors)[:20])}"
        )
    for process in unknown:
        warn(f"the model has nothing for {process}")
    return estimates


def _estimates(predictors: list[Predictor], record: TraceRecord) -> Iterable[Estimate]:
    row = row_of(record)
    # A task that was cut short used less than it needed, which is no news; using more still is.
    whole = record.exit in (0, None) and record.status in (None, *SUCCEEDED)
    for predictor in predictors:
        value, low, high = predictor.predict(row)
        actual = None if isinstance(found := row.get(predictor.target), str) else found
        flag: Literal["above", "below"] | None = None
        if actual is not None:
            flag = "above" if actual > high else "below" if whole and actual < low else None
        doubts = predictor.doubts(row)
        yield Estimate(
            predictor.process,
            record.name,
            record.hash,
            predictor.target,
            value,
            low,
            high,
            actual,
            flag,
            doubts,
        )


def directives(estimates: Iterable[Estimate]) -> str:
    """A Nextflow config block that gives each process room for the most demanding of these tasks."""
    needs: dict[str, dict[str, float]] = {}
    for item in estimates:
        if item.process != COPY_PROCESS:
            need = needs.setdefault(item.process, {})
            need[item.target] = max(need.get(item.target, 0), item.high, item.actual or 0)
    lines = []
    for process, need in needs.items():
        settings = [
            f"        {name} = '{max(ceil(need[target] * HEADROOM / size), least)}{unit}'"
            for target, name, unit, size, least in _DIRECTIVES
            if target in need
        ]
        if settings:
            lines += [f"    withName: '{_selector(process)}' {{", *settings, "    }"]
    return "\n".join(["process {", *lines, "}", ""]) if lines else ""


def _selector(process: str) -> str:
    """A selector is a regular expression inside a Groovy string; \\x{..} is inert in both."""
    return re.sub(r"[^A-Za-z0-9_:-]", lambda match: f"\\\\x{{{ord(match[0]):x}}}", process)
