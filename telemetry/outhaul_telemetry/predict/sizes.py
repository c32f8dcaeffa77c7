"""What to ask for at each attempt, of memory and of time."""

from collections.abc import Sequence
from math import ceil
from statistics import StatisticsError, fmean, linear_regression
from typing import NamedTuple

from outhaul_telemetry.predict.ladder import ladder
from outhaul_telemetry.predict.model import History, Need

MB, MINUTE = 1 << 20, 60_000
MAX_ATTEMPTS = 4
SPARE = 2  # the last attempt gets at least this many times the largest need
_PAST_A_BOUND = 1.5  # what a killed task is taken to need, as a multiple of what it had
_START_MS = 5000  # an attempt also holds its memory while it starts
_LEAST_MEMORY = 6 * MB  # Docker starts nothing in less
_STAGING_MEMORY = 256 * MB
_MIN_LINE_TASKS = 5
_WORTH_A_LINE = 0.5  # many tools level off, and so a line must fit well to be followed beyond the data
_LEAST_TIME_MS = 30 * MINUTE  # leaves room to pull a container


class Line(NamedTuple):
    """Memory as a function of the total size of a task's inputs."""

    base: int
    per_input_byte: float

    def at(self, input_bytes: int) -> float:
        return self.base + self.per_input_byte * input_bytes


class Sizes(NamedTuple):
    by_attempt: list[int]
    by_input: Line | None = None

    def for_task(self, input_bytes: int | None) -> Sequence[float]:
        """The rule that the printed config follows."""
        if self.by_input is None or input_bytes is None:
            return self.by_attempt
        first = self.by_input.at(input_bytes)
        return [first, *(max(size, first * attempt) for attempt, size in enumerate(self.by_attempt[1:], 2))]


class Outcome(NamedTuple):
    wasted: float  # bytes times milliseconds
    retries: int


def least_memory(pipeline: Sequence[Need]) -> float:
    """Staging and brief peaks go unmeasured, and beside larger tasks room for them costs next to nothing."""
    usual = fmean([need.amount for need in pipeline], _durations(pipeline)) if pipeline else 0
    return max(min(usual / 20, _STAGING_MEMORY), _LEAST_MEMORY)


def memory_sizes(needs: Sequence[Need], least: float, last: float) -> Sizes:
    """None is below `least`, and the last is not below `last`."""
    # A peak is sampled, and leaves out the kernel's share. Few tasks say little of the next.
    headroom = 1.02 + 0.07 / len(needs) ** 2
    amounts = [max(_likely(need) * headroom, least) for need in needs]
    last = max(last, SPARE * max(amounts))
    found = ladder(amounts, _durations(needs), last, MAX_ATTEMPTS)
    sizes = Sizes(sorted({_rounded_up(size, MB) for size in found}))
    known = [need for need in needs if need.input_bytes is not None]
    if len(known) >= _MIN_LINE_TASKS and (line := _line(known, headroom, least)):
        by_input = sizes._replace(by_input=line)
        if _wasted(by_input, known) < _WORTH_A_LINE * _wasted(sizes, known):
            return by_input
    return sizes


def time_limits(needs: Sequence[Need], past: History | None, attempts: int) -> list[int]:
    """Time that is not used holds nothing, and so they are generous."""
    requested, seen = (past.requested, past.largest) if past else (0, 0)
    longest = max(map(_likely, needs))
    first = max(longest * (2 + 4 / len(needs)), _LEAST_TIME_MS)
    last = max(requested or first * 2 ** (attempts - 1), SPARE * max(longest, seen))
    if requested:
        # A queue may refuse more than the author asked for, so a first attempt asks for it only at need.
        needed = _PAST_A_BOUND * max(need.amount for need in needs)
        first = min(first, requested if requested >= longest else needed)
    limits = [*(min(first * 2**at, last) for at in range(attempts - 1)), last]
    return [_rounded_up(limit, MINUTE) for limit in limits]


def replay(sizes: Sequence[float], need: Need) -> Outcome:
    """A failed attempt wastes all that it held, for the task's whole time. Past the last, sizes double."""
    held, retries, size = 0.0, 0, sizes[0]
    while size < need.amount + need.was_more:
        held, retries = held + size, retries + 1
        size = sizes[retries] if retries < len(sizes) else 2 * size
    return Outcome((held + size - need.amount) * need.held_ms, retries)


def _line(needs: Sequence[Need], headroom: float, least: float) -> Line | None:
    """Least squares, raised by the factor that wastes least."""
    inputs, amounts = [need.input_bytes or 0 for need in needs], [_likely(need) for need in needs]
    try:
        slope, base = linear_regression(inputs, amounts)
    except StatisticsError:  # all are of one size
        return None
    if slope <= 0:
        return None
    fitted = Line(ceil(max(base, least)), slope)
    ratios = [amount * headroom / fitted.at(size) for amount, size in zip(amounts, inputs, strict=True)]
    factor, _ = ladder(ratios, _durations(needs), SPARE * max(ratios), attempts=2)
    return Line(_rounded_up(max(fitted.base * factor, least), MB), float(f"{slope * factor:.3g}"))


def _wasted(sizes: Sizes, needs: Sequence[Need]) -> float:
    return sum(replay(sizes.for_task(need.input_bytes), need).wasted for need in needs)


def _likely(need: Need) -> float:
    return need.amount * (_PAST_A_BOUND if need.was_more else 1)


def _durations(needs: Sequence[Need]) -> list[int]:
    return [need.held_ms + _START_MS for need in needs]


def _rounded_up(amount: float, unit: int) -> int:
    return unit * ceil(amount / unit)
