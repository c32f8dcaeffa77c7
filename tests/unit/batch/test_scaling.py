import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scaling import World, simulate
from outhaul_batch.scaling import FleetSize, ScalingState, decide
from outhaul_core.fleet import Demand


def added(demand, running=0, waiting=0, size=0):
    return decide(ScalingState(size=size), demand, FleetSize(running, waiting, limit=50, startup_s=120), 0)[0]


def test_a_fleet_starts_one_worker_before_any_work_is_known():
    assert added(Demand(0, more_may_come=True)) == 1


def test_a_quiet_stream_gets_a_worker_again_only_when_work_comes():
    assert added(Demand(0, more_may_come=True), size=1) == 0
    assert added(Demand(1, more_may_come=True), size=1) == 1


def test_none_is_started_for_work_that_would_end_before_it_arrives():
    assert added(Demand(400_000, rate=4000, live_workers=2), running=2, size=4) == 0


def test_lost_workers_are_replaced_unless_s3_throttles():
    assert added(Demand(10**8, rate=60_000, live_workers=20), running=20, size=24) == 4
    assert added(Demand(10**8, rate=60_000, live_workers=20, throttled=True), running=20, size=24) == 0


def test_history_of_slow_workers_starts_more_of_them():
    assert added(Demand(50_000)) == 1
    assert added(Demand(50_000, prior_worker_rate=200)) == 4


counts = st.integers(0, 60)
rates = st.none() | st.just(0.0) | st.floats(1e-3, 1e6)
demands = st.builds(Demand, st.integers(0, 10**9), st.booleans(), rates, counts, st.booleans(), rates)


@given(st.lists(st.tuples(demands, counts, counts), max_size=8), st.integers(1, 50))
def test_the_fleet_never_passes_its_limit_and_work_never_lacks_a_worker(steps, limit):
    state = ScalingState()
    for step, (demand, running, waiting) in enumerate(steps):
        count, state = decide(state, demand, FleetSize(running, waiting, limit, 120), step * 30)
        assert 0 <= count <= max(0, limit - running - waiting)
        assert count + running + waiting > 0 or not demand.backlog
        assert not (demand.throttled and count and running + waiting)


@pytest.mark.parametrize(
    ("world", "most_workers"),
    [
        (World(10), 1),
        (World(10**8), 50),
        (World(10**8, window=10**6), 50),
        (World(3 * 10**7, store_limit=14_000), 8),
        (World(3 * 10**7, store_limit=14_000, says_slow_down=False), 32),
    ],
)
def test_the_fleet_grows_while_that_helps(world, most_workers):
    assert simulate(world).most_workers == most_workers
