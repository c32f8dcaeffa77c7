import random
import subprocess
import sys

import pytest

from outhaul_telemetry.predict.publish_time import PastRun, Workload, estimate_seconds, worker_rate
from tests.conftest import CHECKOUT

GB = 10**9


def true_seconds(work, files_per_s=3000):
    return 0.6 + (work.copied / files_per_s + work.bytes / (8 * GB)) / work.workers


def workload(rng):
    copied, size = int(10 ** rng.uniform(1, 5)), int(10 ** rng.uniform(8, 11.5))
    return Workload(copied, 0, size, size // copied, None, rng.choice([1, 2, 4]))


def history(count, rng, **law):
    works = [workload(rng) for _ in range(count)]
    return [PastRun(work, true_seconds(work, **law) * rng.lognormvariate(0, 0.04)) for work in works]


@pytest.mark.parametrize("seed", range(10))
def test_new_workloads_are_predicted_within_a_fifth(seed):
    rng = random.Random(seed)
    past = history(12, rng)
    for work in (workload(rng) for _ in range(10)):
        assert estimate_seconds(past, work).seconds == pytest.approx(true_seconds(work), rel=0.2)


def test_three_unlike_runs_settle_start_up_rate_and_bandwidth():
    works = [Workload(10, bytes=GB), Workload(20_000, bytes=GB), Workload(50, bytes=90 * GB)]
    past, work = [PastRun(each, true_seconds(each)) for each in works], Workload(9000, bytes=30 * GB)
    assert estimate_seconds(past, work).seconds == pytest.approx(true_seconds(work), rel=0.01)


def test_three_runs_on_one_worker_tell_of_a_larger_run_on_four():
    past = [PastRun(work := Workload(n, bytes=n * 1000), true_seconds(work)) for n in (500, 2000, 8000)]
    work = Workload(100_000, bytes=100_000_000, workers=4)
    assert estimate_seconds(past, work).seconds == pytest.approx(true_seconds(work), rel=0.02)


def test_history_can_show_that_more_workers_do_not_help():
    past = [
        PastRun(Workload(n, 0, 0, 0, None, w), 1 + n / 3500)
        for n, w in [(7000, 1), (9000, 4), (500, 2), (30_000, 2)]
    ]
    assert estimate_seconds(past, Workload(35_000, workers=16)).seconds == pytest.approx(11)


def test_recent_runs_outweigh_old_ones():
    def runs(seconds):
        return [PastRun(Workload(9000, 0, 0, 0, None, 1), seconds)] * 12

    assert estimate_seconds(runs(13) + runs(10), Workload(9000)).seconds > 11.8
    assert estimate_seconds(runs(10) + runs(13), Workload(9000)).seconds < 10.8


SMALL_FILES = [PastRun(Workload(n, 0, n * 100, 100, None, 1), 1 + n / 1000) for n in (100, 1000, 5000)]


@pytest.mark.parametrize(
    ("past", "work", "reason"),
    [
        ([], Workload(10), "0 of 3"),
        ([*SMALL_FILES[:2], PastRun(Workload(5, 0, 0, 0, None, 1), 0)], Workload(10), "2 of 3"),
        (SMALL_FILES, Workload(10, bytes=500 * GB), "as many bytes"),
        (SMALL_FILES, Workload(0, skipped=5000), "no past run skipped"),
        ([PastRun(Workload(n, 0, 0, 0, None, 1), 1.0) for n in (5, 10, 20)], Workload(1500), "start-up"),
        ([PastRun(Workload(10, 0, 0, 0, None, 1), s) for s in (1, 30, 900, 5)], Workload(10), "disagree"),
    ],
)
def test_thin_history_gives_a_reason_and_no_number(past, work, reason):
    found = estimate_seconds(past, work)
    assert found.seconds is None
    assert reason in found.reason


def test_a_workers_rate_is_learnt_from_enough_history():
    assert worker_rate(history(20, random.Random(0))) == pytest.approx(3000, rel=0.1)
    assert worker_rate(SMALL_FILES[:2]) is None


def test_it_imports_nothing_heavy():
    program = "import sys, outhaul_telemetry.predict.publish_time; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=CHECKOUT)
    assert not {"numpy", "pydantic"} & set(loaded.split())


def test_a_large_file_takes_rounds_of_parts_and_not_a_time_for_each_byte():
    def run(files, size, seconds):
        return PastRun(Workload(files, 0, files * size, size, None, 1), seconds)

    # 0.2 s to start, 0.32 s for each round of parts, and 0.1 s to open and complete.
    past = [
        run(9, 1000, 0.2),
        run(1, GB, 0.62),
        run(4, 2 * GB, 0.62),
        run(9, 10 * GB, 1.58),
        run(9, GB // 20, 0.7),
    ]
    for size, seconds in (10 * GB, 0.62), (30 * GB, 0.94):
        assert estimate_seconds(past, Workload(1, 0, size, size)).seconds == pytest.approx(seconds, rel=0.03)
