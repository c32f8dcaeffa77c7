"""What tasks that are still to come are expected to need, in the form that past tasks' needs have."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from math import log

from outhaul_core.trace import TraceRecord
from outhaul_telemetry.predict.model import History, Need, Predictor
from outhaul_telemetry.predict.needs import evenly, whole
from outhaul_telemetry.predict.rows import Row, has_run_whole, row_of

_NEIGHBOURS = 12


def rows_to_come(tasks: Sequence[TraceRecord]) -> list[Row]:
    unrun = (task for task in tasks if has_run_whole(task) and task.realtime is task.peak_rss is None)
    return [row_of(task) for task in unrun]


def expected_needs(predictor: Predictor, tasks: Sequence[TraceRecord], past: History | None) -> list[Need]:
    """Empty where the predictor knows no more of the tasks to come than that they are like the past ones."""
    rows, names = rows_to_come(tasks), {feature.name for feature in predictor.inputs}
    if past and not (names and all(names <= row.keys() for row in rows)):
        return []
    intervals = evenly(sorted(map(predictor.predict, rows)))
    if not past:  # a version 1 model keeps none
        return [Need(whole(interval.high)) for interval in intervals]
    return [need for interval in intervals for need in _like_neighbours(whole(interval.value), past.needs)]


def _like_neighbours(estimate: int, needs: Sequence[Need]) -> Iterator[Need]:
    """A predictor misses by more in some places than in others, and its one interval does not show where."""
    known = [(estimate / need.estimate, need) for need in needs if need.estimate]
    for scale, need in nsmallest(_NEIGHBOURS, known, key=lambda pair: abs(log(pair[0]))):
        yield Need(whole(need.amount * scale), need.was_more, held_ms=need.held_ms)
