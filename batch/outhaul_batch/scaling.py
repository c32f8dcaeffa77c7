"""The scaling rule: how many more workers to ask for. Pure, with time as an input."""

import math
from dataclasses import dataclass, replace

from outhaul_core.fleet import Demand

ASSUMED_WORKER_RATE = 2_000.0  # requests a second, until one is measured or history knows better
FIRST_STEP = 8  # the most to start before anything has been measured
GROWTH = 4  # the most that one step multiplies the fleet by
SETTLE_S = 20.0  # from the last arrival until the measured rate can be believed
LEAST_GAIN = 0.25  # newcomers helped if each added this share of what an earlier worker did
BUSY_BACKLOG = 1_000  # for each worker; with less, they are waiting for input and not the other way round


@dataclass(frozen=True, slots=True)
class Supply:
    running: int
    waiting: int  # asked for, and not yet running
    limit: int
    startup_s: float


@dataclass(frozen=True, slots=True)
class Memory:
    """What the rule carries from one decision to the next."""

    size: int = 0  # the largest fleet decided on; losses are made good up to it
    before: tuple[int, float] | None = None  # the workers and their rate before the last step up
    steady_since_s: float | None = None  # since when every worker asked for has been at work
    busy_since_s: float | None = None  # since when the workers have been behind


def decide(memory: Memory, demand: Demand, supply: Supply, now_s: float) -> tuple[int, Memory]:
    """The number of workers to add now, and the memory for the next call."""
    memory = _observe(memory, demand, supply, now_s)
    alive = supply.running + supply.waiting
    # An open stream that has gone quiet needs nobody: a worker would only idle, exit and be replaced.
    least = 1 if demand.backlog or not memory.size else 0
    worthwhile = 0 if demand.throttled else _worthwhile(memory, demand, supply, now_s)
    wanted = min(supply.limit, max(least, min(worthwhile, _ceiling(memory, demand, now_s))))
    if wanted > max(alive, memory.size) and demand.rate and demand.live_workers:
        memory = replace(memory, before=(demand.live_workers, demand.rate))
    if wanted > alive:
        memory = replace(memory, steady_since_s=None)
    return max(0, wanted - alive), replace(memory, size=max(memory.size, wanted, alive))


def _observe(memory: Memory, demand: Demand, supply: Supply, now_s: float) -> Memory:
    def since(began_s: float | None, holds: bool) -> float | None:
        return None if not holds else now_s if began_s is None else began_s

    # A few stragglers, such as replacements, must not keep a large fleet from ever counting as steady.
    steady = demand.live_workers > 0 and supply.waiting <= supply.running // 8
    busy = demand.backlog >= BUSY_BACKLOG * max(1, demand.live_workers)
    return Memory(
        size=memory.size,
        before=memory.before if demand.backlog else None,
        steady_since_s=since(memory.steady_since_s, steady),
        busy_since_s=since(memory.busy_since_s, busy),
    )


def _worthwhile(memory: Memory, demand: Demand, supply: Supply, now_s: float) -> int:
    """The largest fleet in which a worker started now would work for at least half its start-up time."""
    if demand.rate and demand.live_workers and _has_settled(memory, now_s):
        worker_rate = demand.rate / demand.live_workers
    else:
        worker_rate = demand.prior_worker_rate or ASSUMED_WORKER_RATE
    work: float = demand.backlog
    if demand.more_may_come and memory.busy_since_s is not None:
        # The backlog is only what has been planned so far. Expect the rest to last as long again.
        work += (demand.rate or 0) * (now_s - memory.busy_since_s)
    left_on_arrival = work - worker_rate * max(supply.running, demand.live_workers) * supply.startup_s
    return max(0, math.floor(left_on_arrival / (worker_rate * supply.startup_s / 2)))


def _ceiling(memory: Memory, demand: Demand, now_s: float) -> int:
    """The fleet grows in steps, and takes the next only once the last is seen to have helped."""
    if not (demand.rate and _has_settled(memory, now_s)):
        return max(memory.size, FIRST_STEP if memory.before is None else 0)
    if memory.before:
        workers, rate = memory.before
        newcomers = demand.live_workers - workers
        if newcomers > 0 and (demand.rate - rate) / newcomers < LEAST_GAIN * rate / workers:
            return memory.size
    return max(memory.size, FIRST_STEP, GROWTH * demand.live_workers)


def _has_settled(memory: Memory, now_s: float) -> bool:
    return memory.steady_since_s is not None and now_s - memory.steady_since_s >= SETTLE_S
