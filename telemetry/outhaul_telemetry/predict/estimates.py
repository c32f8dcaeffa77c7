"""Using a model: estimates for tasks, and flags for the unusual ones."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from outhaul_core.errors import RequestError, warn
from outhaul_core.trace import TraceRecord
from outhaul_telemetry.predict.model import Model, Predictor
from outhaul_telemetry.predict.rows import has_run_whole, named, process_of, row_of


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
    """Estimates for every task whose process has a predictor."""
    predictors: dict[str, list[Predictor]] = {}
    for predictor in model.predictors:
        predictors.setdefault(predictor.process, []).append(predictor)
    return [
        each
        for process, record in with_processes(model, records)
        if process in predictors
        for each in _estimates(predictors[process], record)
    ]


def check_processes(model: Model, records: Iterable[TraceRecord]) -> None:
    """Refuses tasks of which none can be estimated, and warns where some cannot."""
    if not (known := dict.fromkeys(predictor.process for predictor in model.predictors)):
        message = "too little history: no process of the model has enough tasks for estimates"
        raise RequestError(message, "train on more runs, or ask for advice with --directives")
    given = dict.fromkeys(process for process, _ in with_processes(model, records))
    unknown = [process for process in given if process not in known]
    if len(unknown) == len(given):
        message = f"the model has nothing for {', '.join(unknown[:5]) or 'an empty list of tasks'}"
        raise RequestError(message, f"give tasks whose `process` is one of: {', '.join(list(known)[:20])}")
    if unknown:
        warn(f"the model has no estimates for {named(unknown)}")


def with_processes(model: Model, records: Iterable[TraceRecord]) -> Iterator[tuple[str, TraceRecord]]:
    """A list of inputs need not repeat the name of a model's only process."""
    known = {each.process for each in model.predictors} or {each.process for each in model.histories}
    only = known.pop() if len(known) == 1 else None
    for record in records:
        yield only if only and not (record.process or record.name) else process_of(record), record


def _estimates(predictors: list[Predictor], record: TraceRecord) -> Iterable[Estimate]:
    row = row_of(record)
    # A task that was cut short used less than it needed, which is no news; using more still is.
    whole = has_run_whole(record)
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
