"""The scaling rule in simulated runs, beside a fleet of fixed size: `python -m benchmarks.scaling`.

Only the rule is real. Workers, the store and the cloud are a model that steps one second at a time.
"""

import math
import random
from dataclasses import dataclass
from statistics import mean

from outhaul_batch import scaling
from outhaul_core.fleet import Demand

POLL_S = 10
SEEDS = 20


@dataclass(frozen=True)
class World:
    files: int
    max_workers: int = 50
    worker_rate: float = 3_000
    startup_s: int = 120
    reclaims_an_hour: float = 0.1  # for each worker
    lost_s: float = 10  # of a worker's work, done again after a reclaim
    store_limit: float = math.inf  # requests a second
    says_slow_down: bool = True  # otherwise the limit shows only as a rate that will not rise
    window: float = math.inf  # how far planning runs ahead of the workers


@dataclass(frozen=True)
class Result:
    seconds: int
    worker_hours: float  # billed from the request, start-up included
    most_workers: int
    reclaims: int


def simulate(world, *, fixed=False, seed=0):
    """A fixed fleet asks for `max_workers` at once, and replaces every loss."""
    chance = random.Random(seed)
    ready_at, memory = [], scaling.ScalingState()
    left, now_s, billed_s, most, reclaims, rate, throttled = world.files, 0, 0, 0, 0, 0.0, False
    while left > 0:
        running = sum(moment <= now_s for moment in ready_at)
        if now_s % POLL_S == 0:
            backlog = math.ceil(min(left, world.window))
            demand = Demand(backlog, left > world.window, rate or None, running, throttled)
            supply = scaling.FleetSize(running, len(ready_at) - running, world.max_workers, world.startup_s)
            count, memory = scaling.decide(memory, demand, supply, now_s)
            ready_at += [now_s + world.startup_s] * (world.max_workers - len(ready_at) if fixed else count)
        done = min(running * world.worker_rate, world.store_limit)
        throttled = world.says_slow_down and done < running * world.worker_rate
        rate += (done - rate) / 5  # a head measures over the last few seconds
        left -= done
        for moment in [moment for moment in ready_at if moment <= now_s]:
            if chance.random() < world.reclaims_an_hour / 3600:
                ready_at.remove(moment)
                left += done / running * min(world.lost_s, now_s - moment)
                reclaims += 1
        now_s, billed_s, most = now_s + 1, billed_s + len(ready_at), max(most, len(ready_at))
    return Result(now_s, billed_s / 3600, most, reclaims)


CASES = {
    **{f"{files:,} files": World(files) for files in (10, 10**4, 10**6, 10**7, 10**8)},
    "100,000,000, planned 1,000,000 ahead": World(10**8, window=10**6),
    "100,000,000, S3 throttles at 14,000 a second": World(10**8, store_limit=14_000),
    "100,000,000, a silent limit of 14,000 a second": World(10**8, store_limit=14_000, says_slow_down=False),
}


def main():
    print("| Run | Rule: workers | minutes | worker-hours | Fixed 50: minutes | worker-hours |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, world in CASES.items():
        cells = []
        for fixed in (False, True):
            runs = [simulate(world, fixed=fixed, seed=seed) for seed in range(SEEDS)]
            cells += [] if fixed else [str(max(run.most_workers for run in runs))]
            cells += [
                f"{mean(run.seconds for run in runs) / 60:.1f}",
                f"{mean(run.worker_hours for run in runs):.2f}",
            ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
