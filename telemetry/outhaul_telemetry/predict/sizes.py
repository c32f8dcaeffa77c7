"""What to ask for at each attempt, of memory and of time."""

from collections.abc import Sequence
from math import ceil
from statistics import StatisticsError, fmean, linear_regression
from typing import NamedTuple

from outhaul_telemetry.predict.ladder import ladder
from outhaul_telemetry.predict.model import History, Need

MB, MINUTE = 1 << 20, 60_000
MAX_ATTEMPTS = 4
_SPARE = 2  # the last attempt gets at least this many times the largest need
_PAST_A_BOUND = 1.5  # what a killed task is taken to need, as a multiple of what it had
_START_MS = 5000  # an attempt also holds its memory while it starts
_LEAST_MEMORY = 6 * MB  # Docker starts nothing in less
_STAGING_MEMORY = 256 * MB
_MIN_LINE_TASKS = 5
_WORTH_A_LINE = 0.5  # many tools level off, and so a line must fit well to be followed beyond the data
_LEAST_TIME_MS = 30 * MINUTE  # leaves room to pull a container
_LEAST_LAST_TIME_MS = 240 * MINUTE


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


class Pipeline(NamedTuple):
    """What all of its processes together show of one resource."""

    usual: float
    largest: int
    requested: int

    @classmethod
    def of(cls, histories: Sequence[History]) -> "Pipeline":
        if not (needs := [need for history in histories for need in history.needs]):
            return cls(0, 0, 0)
        amounts = [need.amount for need in needs]
        return cls(fmean(amounts, _durations(needs)), max(amounts), max(each.requested for each in histories))

    def last_resort(self, past: History | None) -> int:
        """A trace may not show all that the author asked for, so this goes as far as is known to be granted.

        A retry often asks for double, and a run under earlier advice shows only that advice.
        """
        own = max(min(2 * past.requested, self.requested), _SPARE * past.largest) if past else 0
        return max(own, self.largest)


def memory_sizes(needs: Sequence[Need], past: History | None, pipeline: Pipeline) -> Sizes:
    # Staging and brief peaks go unmeasured, and beside larger tasks room for them costs next to nothing.
    least = max(min(pipeline.usual / 20, _STAGING_MEMORY), _LEAST_MEMORY)
    # A peak is sampled, and leaves out the kernel's share. Few tasks say little of the next.
    headroom = 1.02 + 0.07 / len(needs) ** 2
    amounts = [max(_likely(need) * headroom, least) for need in needs]
    last = max(pipeline.last_resort(past), _SPARE * max(amounts))
    first, *later = ladder(amounts, _durations(needs), last, MAX_ATTEMPTS)
    # A tool that fills whatever it is given would otherwise get more with each round of advice.
    if past and max(map(_likely, needs)) <= past.requested:
        first = min(first, past.requested)
    sizes = Sizes(sorted({_rounded_up(size, MB) for size in (first, *later)}))
    known = [need for need in needs if need.input_bytes is not None]
    if len(known) >= _MIN_LINE_TASKS and (line := _line(known, headroom, least)):
        by_input = sizes._replace(by_input=line)
        if _wasted(by_input, known) < _WORTH_A_LINE * _wasted(sizes, known):
            return by_input
    return sizes


def time_limits(needs: Sequence[Need], past: History | None, pipeline: Pipeline, attempts: int) -> list[int]:
    """Time that is not used holds nothing, and so they are generous."""
    longest = max(map(_likely, needs))
    first = max(longest * (2 + 4 / len(needs)), _LEAST_TIME_MS)
    limits = [first * 2**at for at in range(attempts)]
    if past and past.requested:
        # A queue may refuse more than the author asked for, so a first attempt asks for it only at need.
        needed = _PAST_A_BOUND * max(need.amount for need in needs)
        limits = [min(limit, max(past.requested, _SPARE * longest)) for limit in limits]
        limits[0] = min(limits[0], past.requested if past.requested >= longest else needed)
    limits[-1] = max(limits[-1], pipeline.last_resort(past), _LEAST_LAST_TIME_MS)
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
    factor, _ = ladder(ratios, _durations(needs), _SPARE * max(ratios), attempts=2)
    return Line(_rounded_up(max(fitted.base * factor, least), MB), float(f"{slope * factor:.3g}"))


def _wasted(sizes: Sizes, needs: Sequence[Need]) -> float:
    return sum(replay(sizes.for_task(need.input_bytes), need).wasted for need in needs)


def _likely(need: Need) -> float:
    return need.amount * (_PAST_A_BOUND if need.was_more else 1)


def _durations(needs: Sequence[Need]) -> list[int]:
    return [need.held_ms + _START_MS for need in needs]


def _rounded_up(amount: float, unit: int) -> int:
    return unit * ceil(amount / unit)
