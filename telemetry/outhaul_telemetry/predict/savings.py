"""What advice would have saved on tasks that it had not seen."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from outhaul_core.units import GB_HOUR, format_count
from outhaul_telemetry.predict.model import History, Need
from outhaul_telemetry.predict.sizes import Outcome, Sizes, replay

_PLAIN_HEADROOM = 1.05


class Waste(NamedTuple):
    gb_hours: float
    retries: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Waste":
        return cls(sum(each.wasted for each in outcomes) / GB_HOUR, sum(each.retries for each in outcomes))

    def __str__(self) -> str:
        amount = f"{self.gb_hours:,.0f}" if self.gb_hours >= 100 else f"{self.gb_hours:.3g}"
        return f"{amount} GB-hours and {format_count(self.retries, 'retry', 'retries')}"


class Savings(NamedTuple):
    tasks: int
    advice: Waste
    requested: Waste | None  # a task whose request is unknown adds nothing
    plain: Waste

    def as_dict(self) -> dict[str, Any]:
        return {
            key: each._asdict() if isinstance(each, Waste) else each for key, each in self._asdict().items()
        }

    def lines(self) -> list[str]:
        return [
            f"The memory that {format_count(self.tasks, 'held-out task')} would have wasted:",
            f"  with this advice: {self.advice}",
            f"  as requested: {self.requested or 'unknown'}",
            f"  with the largest peak plus 5%, doubled after a failure: {self.plain}",
        ]


def held_out(histories: Iterable[History], sizes_from: Callable[[History], Sizes]) -> Savings | None:
    """Each half of a process's tasks is replayed under the sizes that the other half gives."""
    advised: list[Outcome] = []
    requested: list[Outcome] = []
    plain: list[Outcome] = []
    for history in (each for each in histories if len(each.needs) > 1):
        needs = random.Random(0).sample(history.needs, len(history.needs))
        for seen, unseen in (needs[::2], needs[1::2]), (needs[1::2], needs[::2]):
            half = history.model_copy(update={"needs": seen})
            sizes, rule = sizes_from(half), [_PLAIN_HEADROOM * half.largest]
            advised += (replay(sizes.for_task(need.input_bytes), need) for need in unseen)
            requested += (_as_requested(need) for need in unseen if any(need.requests))
            plain += (replay(rule, need) for need in unseen)
    if not advised:
        return None
    return Savings(
        len(advised), Waste.of(advised), Waste.of(requested) if requested else None, Waste.of(plain)
    )


def _as_requested(need: Need) -> Outcome:
    """As it happened. Not every executor kills a task for using more than it asked for."""
    *killed, last = need.requests
    unused = last if need.was_more and last <= need.amount else max(last - need.amount, 0)
    return Outcome((sum(killed) + unused) * need.held_ms, len(killed))
