"""The scaling rule: how many more workers to ask for. Pure, with time as an input."""

import math
from typing import NamedTuple

from outhaul_core.fleet import Demand

ASSUMED_WORKER_RATE = 2_000.0  # requests a second, until one is measured or history knows better
FIRST_STEP = 8  # the most to start before anything has been measured
GROWTH = 4  # the most that one step multiplies the fleet by
SETTLE_S = 20.0  # from the last arrival until the measured rate can be believed
LEAST_GAIN = 0.25  # newcomers helped if each added this share of what an earlier worker did
BUSY_BACKLOG = 1_000  # for each worker; with less, they are waiting for input and not the other way round


class FleetSize(NamedTuple):
    running: int
    waiting: int  # asked for, and not yet running
    limit: int
    startup_s: float


class ScalingState(NamedTuple):
    """What the rule carries from one decision to the next."""

    size: int = 0  # the largest fleet decided on; losses are made good up to it
    before: tuple[int, float] | None = None  # the workers and their rate before the last step up
    steady_since_s: float | None = None  # since when every worker asked for has been at work
    busy_since_s: float | None = None  # since when the workers have been behind


def decide(
    state: ScalingState, demand: Demand, capacity: FleetSize, now_s: float
) -> tuple[int, ScalingState]:
    """The number of workers to add now, and the state for the next call."""
    state = _observe(state, demand, capacity, now_s)
    alive = capacity.running + capacity.waiting
    # An open stream that has gone quiet needs nobody: a worker would only idle, exit and be replaced.
    least = 1 if demand.backlog or not state.size else 0
    worthwhile = 0 if demand.throttled else _worthwhile(state, demand, capacity, now_s)
    wanted = min(capacity.limit, max(least, min(worthwhile, _ceiling(state, demand, now_s))))
    if wanted > max(alive, state.size) and demand.rate and demand.live_workers:
        state = state._replace(before=(demand.live_workers, demand.rate))
    if wanted > alive:
        state = state._replace(steady_since_s=None)
    return max(0, wanted - alive), state._replace(size=max(state.size, wanted, alive))


def _observe(state: ScalingState, demand: Demand, capacity: FleetSize, now_s: float) -> ScalingState:
    def since(began_s: float | None, holds: bool) -> float | None:
        return None if not holds else now_s if began_s is None else began_s

    # A few stragglers, such as replacements, must not keep a large fleet from ever counting as steady.
    steady = demand.live_workers > 0 and capacity.waiting <= capacity.running // 8
    busy = demand.backlog >= BUSY_BACKLOG * max(1, demand.live_workers)
    return state._replace(
        before=state.before if demand.backlog else None,
        steady_since_s=since(state.steady_since_s, steady),
        busy_since_s=since(state.busy_since_s, busy),
    )


def _worthwhile(state: ScalingState, demand: Demand, capacity: FleetSize, now_s: float) -> int:
    """The largest fleet in which a worker started now would work for at least half its start-up time."""
    if demand.rate and demand.live_workers and _has_settled(state, now_s):
        worker_rate = demand.rate / demand.live_workers
    else:
        worker_rate = demand.prior_worker_rate or ASSUMED_WORKER_RATE
    work: float = demand.backlog
    if demand.more_may_come and state.busy_since_s is not None:
        # The backlog is only what has been planned so far. Expect the rest to last as long again.
        work += (demand.rate or 0) * (now_s - state.busy_since_s)
    left_on_arrival = work - worker_rate * max(capacity.running, demand.live_workers) * capacity.startup_s
    return max(0, math.floor(left_on_arrival / (worker_rate * capacity.startup_s / 2)))


def _ceiling(state: ScalingState, demand: Demand, now_s: float) -> int:
    """The fleet grows in steps, and takes the next only once the last is seen to have helped."""
    if not (demand.rate and _has_settled(state, now_s)):
        return max(state.size, FIRST_STEP if state.before is None else 0)
    if state.before:
        workers, rate = state.before
        newcomers = demand.live_workers - workers
        if newcomers > 0 and (demand.rate - rate) / newcomers < LEAST_GAIN * rate / workers:
            return state.size
    return max(state.size, FIRST_STEP, GROWTH * demand.live_workers)


def _has_settled(state: ScalingState, now_s: float) -> bool:
    return state.steady_since_s is not None and now_s - state.steady_since_s >= SETTLE_S
