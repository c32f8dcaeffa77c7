"""How long a publish will take, from the ones before it.

The model is `seconds = a sum of costs`, each a coefficient times one amount of work. Coefficients are
non-negative and fitted on relative error, with recent runs counting most. Of all the small sets of costs,
the one that best predicts each run from the others is used.
"""

from collections.abc import Sequence
from itertools import combinations
from math import ceil, inf, isfinite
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
# Places in `_amounts`: how many at its start are usual costs, and which is the requests'.
_USUAL_COSTS, _REQUESTS = 4, 7


class Workload(NamedTuple):
    """The size of a publish. `bytes` and `largest_bytes` count only what will be copied."""

    copied: int
    skipped: int = 0
    bytes: int = 0
    largest_bytes: int = 0
    requests: int | None = None  # copy requests, parts included; unknown counts as one a file
    workers: int = 1


class PastRun(NamedTuple):
    """A publish that ran from start to end in one go."""

    work: Workload
    seconds: float


class TimeEstimate(NamedTuple):
    """`seconds` is None when history cannot say, and `reason` then tells why."""

    seconds: float | None
    reason: str = ""
    runs: int = 0


class _Fit(NamedTuple):
    coefficients: dict[int, float]
    error: float

    def seconds(self, work: Workload) -> float:
        amounts = _amounts(work)
        return sum(coefficient * amounts[cost] for cost, coefficient in self.coefficients.items())


def _amounts(work: Workload) -> tuple[float, ...]:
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


def estimate_seconds(history: Sequence[PastRun], work: Workload) -> TimeEstimate:
    """The time that `work` will take. `history` lists the most recent run first."""
    runs = _usable(history)

    def too_little(why: str) -> TimeEstimate:
        return TimeEstimate(None, f"too little history: {why}", len(runs))

    if len(runs) < MIN_RUNS:
        return too_little(f"{len(runs)} of {MIN_RUNS} finished runs")
    past = [run.work for run in runs]
    most_files = max(each.copied + each.skipped for each in past)
    most_bytes = max(1 << 20, *(each.bytes for each in past))  # less takes no time, so needs no precedent
    for what, amount, most in (
        ("files to copy", work.copied, max(each.copied for each in past)),
        ("files to skip", work.skipped, most_files),
        ("bytes", work.bytes, most_bytes),
    ):
        if amount > _MAX_STRETCH * most:
            return too_little(f"no past run had even 1/{_MAX_STRETCH} as many {what}")
    if work.skipped > work.copied and not any(each.skipped for each in past):
        return too_little("no past run skipped files")
    fit = _best_fit(runs, use_requests=work.requests is not None)
    if fit.error > 0.5:
        return TimeEstimate(None, "past runs disagree too much with each other", len(runs))
    if not (seconds := fit.seconds(work)):
        return too_little("no past run was like this one")
    outgrows = work.copied + work.skipped > 2 * most_files or work.bytes > 2 * most_bytes
    if set(fit.coefficients) == {0} and outgrows:
        return too_little("past runs were all start-up time")
    return TimeEstimate(seconds, "", len(runs))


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
    return [run for run in timed if run.work.copied + run.work.skipped][:MAX_RUNS]


def _best_fit(runs: list[PastRun], *, use_requests: bool) -> _Fit:
    """Weighted least squares for each small set of costs, scored by its leave-one-out error."""
    import numpy as np

    weights = 0.5 ** (np.arange(len(runs)) / _HALF_LIFE_RUNS)
    roots = np.sqrt(weights)
    # Each run's amounts are divided by its time, so the wanted sum is 1 and residuals are relative.
    design = np.array([np.divide(_amounts(run.work), run.seconds) for run in runs]) * roots[:, None]
    norms = np.linalg.norm(design, axis=0)
    costs = [cost for cost, norm in enumerate(norms) if norm and (use_requests or cost != _REQUESTS)]
    best, best_score = _Fit({}, inf), inf
    for size in range(1, _MAX_COSTS + 1):
        for chosen in map(list, combinations(costs, size)):
            # Among many sets, one fits a few runs by luck, so an unusual set needs runs to spare.
            unusual = max(chosen) >= _USUAL_COSTS
            if size + 2 * unusual > len(runs):
                continue
            q, r = np.linalg.qr(design[:, chosen] / norms[chosen])
            if np.square(r.diagonal()).min() <= 1e-9:
                continue  # one of these costs says nothing that the others do not
            coefficients = np.linalg.solve(r, q.T @ roots) / norms[chosen]
            if coefficients.min() <= 0:
                continue
            residuals = np.abs(1 - design[:, chosen] @ coefficients / roots)
            slack = 1 - np.square(q).sum(axis=1)  # 1 less the leverage
            # A run that alone fixes a coefficient cannot be checked against the others.
            errors = np.where(slack < 1e-6, _UNCHECKED_ERROR, np.minimum(residuals / slack.clip(1e-6), 1))
            error = float(np.average(errors, weights=weights))
            # Ties go to the earlier costs, which assume that work divides among workers.
            if (score := error + _COST_PENALTY * size) < best_score - 1e-6:
                best, best_score = _Fit(dict(zip(chosen, coefficients.tolist(), strict=True)), error), score
    return best
