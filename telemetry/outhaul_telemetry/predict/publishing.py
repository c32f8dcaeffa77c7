"""How long a publish will take, from the ones before it. Pure Python, so a dry run can always ask.

The model is `seconds = a sum of costs`, each a coefficient times one amount of work. Coefficients are
non-negative and fitted on relative error, with recent runs counting most. Of all the small sets of costs,
the one that best predicts each run from the others is used.
"""

from collections.abc import Sequence
from itertools import combinations
from math import ceil, isfinite
from operator import mul
from typing import NamedTuple

MIN_RUNS = 3
MAX_RUNS = 30
_MAX_COSTS = 5
_HALF_LIFE_RUNS = 8
_MAX_STRETCH = 100  # how many times the largest past run a workload may be
_UNCHECKED_ERROR = 0.1
_COST_PENALTY = 0.01  # a further cost must lower the error by this much
# How a worker copies by default. These shape one cost; its coefficient is still learnt.
_WHOLE_UP_TO_BYTES, _PART_BYTES = 64 << 20, 32 << 20
_FIRST_ROUND_REQUESTS, _ROUND_REQUESTS = 400, 1024
_OPEN_AND_COMPLETE_ROUNDS = 0.3


class Workload(NamedTuple):
    """A publish to come. `bytes` and `largest_bytes` count only what will be copied."""

    copied: int
    skipped: int = 0
    bytes: int = 0
    largest_bytes: int = 0
    requests: int | None = None  # copy requests, parts included; unknown counts as one a file
    workers: int = 1


class PastRun(NamedTuple):
    """A publish that ran from start to end in one go."""

    copied: int
    skipped: int
    bytes: int
    largest_bytes: int
    requests: int | None
    workers: int
    seconds: float


class TimeEstimate(NamedTuple):
    """`seconds` is None when history cannot say, and `reason` then tells why."""

    seconds: float | None
    reason: str = ""
    runs: int = 0
    typical_error: float | None = None  # relative, on past runs predicted from the others


class _Fit(NamedTuple):
    coefficients: dict[int, float]
    error: float

    def seconds(self, work: Workload) -> float:
        amounts = _amounts(work)
        return sum(coefficient * amounts[cost] for cost, coefficient in self.coefficients.items())


def _amounts(work: Workload | PastRun) -> tuple[float, ...]:
    workers = max(work.workers, 1)
    return (
        1,  # start-up
        work.copied / workers,
        work.bytes / workers,
        work.skipped,
        work.copied,  # the head's listing and ledger, or a rate limit: more workers do not help
        work.bytes,
        _bytes_in_series(work.bytes / workers, work.largest_bytes),
        (work.copied if work.requests is None else work.requests) / workers,
    )


def _bytes_in_series(size_bytes: float, largest_bytes: int) -> float:
    """What one connection copies. Requests go in rounds, and a round lasts as long as one request."""
    in_parts = largest_bytes > _WHOLE_UP_TO_BYTES
    if not (each := _PART_BYTES if in_parts else largest_bytes):
        return 0
    rounds = 1 + max(0, ceil((size_bytes / each - _FIRST_ROUND_REQUESTS) / _ROUND_REQUESTS))
    return each * (rounds + in_parts * _OPEN_AND_COMPLETE_ROUNDS)


_USUAL_COSTS = 4  # the first amounts
_REQUESTS = 7


def estimate_seconds(history: Sequence[PastRun], work: Workload) -> TimeEstimate:
    """The time that `work` will take. `history` lists the most recent run first."""
    runs = _usable(history)
    if len(runs) < MIN_RUNS:
        return TimeEstimate(None, f"too little history: {len(runs)} of {MIN_RUNS} finished runs", len(runs))
    # Amounts below these floors take next to no time, so they need no precedent.
    for what, amount, most, floor in (
        ("files to copy", work.copied, max(run.copied for run in runs), 0),
        ("files to skip", work.skipped, max(run.copied + run.skipped for run in runs), 0),
        ("bytes", work.bytes, max(run.bytes for run in runs), 1 << 20),
    ):
        if amount > _MAX_STRETCH * max(most, floor):
            reason = f"too little history: no past run had even 1/{_MAX_STRETCH} as many {what}"
            return TimeEstimate(None, reason, len(runs))
    if work.skipped > work.copied and not any(run.skipped for run in runs):
        return TimeEstimate(None, "too little history: no past run skipped files", len(runs))
    fit = _best_fit(runs, use_requests=work.requests is not None)
    if fit.error > 0.5:
        return TimeEstimate(None, "past runs disagree too much with each other", len(runs), fit.error)
    if not (seconds := fit.seconds(work)):
        return TimeEstimate(None, "too little history: no past run was like this one", len(runs))
    if set(fit.coefficients) == {0} and _outgrows(work, runs):
        return TimeEstimate(None, "too little history: past runs were all start-up time", len(runs))
    return TimeEstimate(seconds, "", len(runs), fit.error)


def worker_rate(history: Sequence[PastRun]) -> float | None:
    """One worker's files a second, start-up aside. None where history cannot say."""
    runs = _usable(history)
    if len(runs) < MIN_RUNS:
        return None
    fit = _best_fit(runs, use_requests=False)
    file_s = fit.seconds(Workload(1)) - fit.seconds(Workload(0))
    return 1 / file_s if file_s else None


def _usable(history: Sequence[PastRun]) -> list[PastRun]:
    timed = (run for run in history if isfinite(run.seconds) and run.seconds > 0)
    return [run for run in timed if run.copied + run.skipped][:MAX_RUNS]


def _outgrows(work: Workload, runs: list[PastRun]) -> bool:
    files, size = max(run.copied + run.skipped for run in runs), max(run.bytes for run in runs)
    return work.copied + work.skipped > 2 * files or work.bytes > 2 * max(size, 1 << 20)


def _best_fit(runs: list[PastRun], *, use_requests: bool) -> _Fit:
    # Each run's amounts are divided by its time, so the wanted sum is 1 and residuals are relative.
    columns = list(zip(*([amount / run.seconds for amount in _amounts(run)] for run in runs), strict=True))
    weights = [0.5 ** (age / _HALF_LIFE_RUNS) for age in range(len(runs))]
    costs = [
        cost for cost, column in enumerate(columns) if any(column) and (use_requests or cost != _REQUESTS)
    ]
    best, best_score = _Fit({}, float("inf")), float("inf")
    for size in range(1, _MAX_COSTS + 1):
        for chosen in combinations(costs, size):
            # Among many sets, one fits a few runs by luck, so an unusual set needs runs to spare.
            unusual = max(chosen) >= _USUAL_COSTS
            if size + 2 * unusual > len(runs):
                continue
            solved = _solve([columns[cost] for cost in chosen], weights)
            # Ties go to the earlier costs, which assume that work divides among workers.
            if solved and (score := solved[1] + _COST_PENALTY * size) < best_score - 1e-6:
                best, best_score = _Fit(dict(zip(chosen, solved[0], strict=True)), solved[1]), score
    return best


def _solve(columns: list[tuple[float, ...]], weights: list[float]) -> tuple[list[float], float] | None:
    """Weighted least squares against 1, with its leave-one-out error; None unless all are positive."""
    weighted = [list(map(mul, column, weights)) for column in columns]
    inverse = _invert([[sum(map(mul, left, right)) for right in columns] for left in weighted])
    if inverse is None:
        return None
    sums = [sum(column) for column in weighted]
    coefficients = [sum(map(mul, line, sums)) for line in inverse]
    if min(coefficients) <= 0:
        return None
    error = 0.0
    for weight, row in zip(weights, zip(*columns, strict=True), strict=True):
        leverage = weight * sum(map(mul, row, (sum(map(mul, line, row)) for line in inverse)))
        residual = abs(1 - sum(map(mul, row, coefficients)))
        # A run that alone fixes a coefficient cannot be checked against the others.
        error += weight * (_UNCHECKED_ERROR if leverage > 1 - 1e-6 else min(residual / (1 - leverage), 1.0))
    return coefficients, error / sum(weights)


def _invert(matrix: list[list[float]]) -> list[list[float]] | None:
    """Gauss-Jordan on a Gram matrix; None if its columns are (nearly) dependent."""
    size = len(matrix)
    rows = [[*line, *(float(i == j) for j in range(size))] for i, line in enumerate(matrix)]
    for i in range(size):
        pivot = rows[i][i]
        if pivot <= 1e-9 * matrix[i][i]:
            return None
        rows[i] = [value / pivot for value in rows[i]]
        for j in range(size):
            if j != i:
                factor = rows[j][i]
                rows[j] = [value - factor * lead for value, lead in zip(rows[j], rows[i], strict=True)]
    return [line[size:] for line in rows]
