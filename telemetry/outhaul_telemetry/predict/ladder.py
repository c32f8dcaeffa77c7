"""The sizes by attempt that are expected to waste least. The constants were chosen on real traces."""

from collections.abc import Sequence
from math import exp, log, sqrt
from statistics import fmean

_STEPS = 200  # sizes that are tried
_BELOW, _ABOVE = 4.0, 1.6  # how far they reach from the largest amount, as logarithms
_WORTH_AN_ATTEMPT = 0.95
_WORTH_FAILURES, _FEW = 0.85, 8

_Plan = tuple[float, list[float]]  # what is held in all, and the sizes


def ladder(amounts: Sequence[float], weights: Sequence[float], last: float, attempts: int) -> list[float]:
    """Up to `attempts` rising sizes, which end in `last`, for tasks that need `amounts`, all below it.

    A task's weight is its time. A size is held by every task that outgrew the one before, and so the best
    sizes after one do not depend on those before it.
    """
    largest, used = max(amounts), fmean(amounts, weights)
    logs = [max(log(amount / largest), -_BELOW) for amount in amounts]
    reach = min(log(last / largest), _ABOVE)
    step = (reach - min(logs)) / _STEPS
    places = range(round(min(logs) / step), round(reach / step))
    sizes = [largest * exp(step * place) for place in places]
    over = _shares_over(places, step, logs, weights)

    after: list[_Plan] = [(share * last, [last]) for share in over]
    bold, safe = [], []
    for between in range(attempts - 1):  # how many sizes may lie between the first and the last
        if between:
            after = [_best_after(at, share, sizes, after) for at, share in enumerate(over)]
        plans = [(size + held, [size, *rest]) for size, (held, rest) in zip(sizes, after, strict=True)]
        bold.append(min(plans))
        safe.append(min(plans[places.index(0) :]))
    # Counting on some to fail costs more than expected when the mix shifts, and few tasks show it poorly.
    count = sum(weights) ** 2 / sum(weight**2 for weight in weights)  # of the tasks that weigh much
    worth = _WORTH_FAILURES * count / (count + _FEW)
    plans = bold if bold[-1][0] - used < worth * (safe[-1][0] - used) else safe
    return next(plan for held, plan in plans if (held - used) * _WORTH_AN_ATTEMPT <= plans[-1][0] - used)


def _best_after(at: int, share: float, sizes: list[float], after: list[_Plan]) -> _Plan:
    """For the `share` of tasks that outgrow `sizes[at]`, with one attempt more than `after` has."""
    held, then = min((share * sizes[i] + after[i][0], i) for i in range(at, len(sizes)))
    return (held, [sizes[then], *after[then][1]]) if held < after[at][0] else after[at]


def _shares_over(places: range, step: float, logs: list[float], weights: Sequence[float]) -> list[float]:
    """Most of the next run's tasks are taken to be very like past ones, a tenth less so, and a few unlike."""
    middle = fmean(logs, weights)
    spread = sqrt(fmean([(value - middle) ** 2 for value in logs], weights))
    blurs = (0.88, 0.001 + min(0.02 * spread, 0.01)), (0.1, 0.15 + 0.25 * spread), (0.02, 1.0)
    beyond = {
        gap: sum(share * _laplace_tail(gap * step / width) for share, width in blurs)
        for gap in range(-len(places), len(places))
    }
    binned: dict[int, float] = {}
    for value, weight in zip(logs, weights, strict=True):
        place = round(value / step)
        binned[place] = binned.get(place, 0) + weight
    total = sum(weights)
    return [sum(weight * beyond[at - place] for place, weight in binned.items()) / total for at in places]


def _laplace_tail(distance: float) -> float:
    half = exp(-abs(distance)) / 2
    return half if distance >= 0 else 1 - half
