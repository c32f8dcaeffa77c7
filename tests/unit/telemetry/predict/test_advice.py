import itertools
import random

import pytest

from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.advice import Adviser
from outhaul_telemetry.predict.config import config_of
from outhaul_telemetry.predict.model import Model, load_model
from outhaul_telemetry.predict.needs import MAX_KEPT, histories
from outhaul_telemetry.predict.training import train
from tests.support.made_up_tasks import aligner_tasks
from tests.unit.telemetry.predict.test_saved_models import VERSION_1

MB, GB, HOUR = 1 << 20, 1 << 30, 3_600_000
_numbers = itertools.count()


def task(peak=None, **fields):
    known = {"process": "P", "name": f"P ({next(_numbers)})", "exit": 0, "realtime": HOUR, "peak_rss": peak}
    return TraceRecord(**known | fields)


def adviser(tasks):
    return Adviser(Model(predictors=[], histories=histories(tasks, ("peak_rss", "realtime"))), tasks)


def advice(tasks):
    return adviser(tasks).advice()[0].as_dict()


def wasted(sizes, peaks):
    return sum(sum(sizes[: 1 + sum(size < peak for size in sizes)]) - peak for peak in peaks)


def test_a_rare_large_task_is_left_to_a_retry():
    sizes = advice([task(GB) for _ in range(95)] + [task(20 * GB) for _ in range(5)])["memory"]
    assert GB < sizes[0] < 1.1 * GB and 20 * GB < sizes[-2] < 22 * GB


def test_tasks_count_by_their_time():
    brief = [task(GB, realtime=1000) for _ in range(95)]
    assert advice(brief + [task(20 * GB) for _ in range(5)])["memory"][0] > 20 * GB


@pytest.mark.parametrize("seed", range(3))
def test_no_other_sizes_waste_much_less(seed):
    rng = random.Random(seed)
    peaks = [int(GB * rng.lognormvariate(1, 1)) for _ in range(60)]
    sizes = advice([task(peak) for peak in peaks])["memory"]
    others = ([*rungs, sizes[-1]] for rungs in itertools.combinations(sorted(peaks)[1::2], 3))
    assert wasted(sizes, peaks) < 1.2 * min(wasted(other, peaks) for other in others)


@pytest.mark.parametrize("seed", range(30))
def test_sizes_rise_and_end_above_every_request_and_need(seed):
    rng = random.Random(seed)
    tasks = [
        task(
            int(10 ** rng.uniform(0, 12)),
            realtime=rng.choice([0, 1, HOUR, 900 * HOUR]),
            memory=rng.choice([None, MB, 64 * GB]),
            time=rng.choice([None, 1000, 48 * HOUR]),
            exit=rng.choice([0, 137, 143]) if at else 0,
            features={"input_bytes": rng.choice([0, 10**3, 10**12])},
        )
        for at in range(rng.choice([1, 2, 3, 12]))
    ]
    memory, time = (advice(tasks)[resource] for resource in ("memory", "time"))
    assert 2 <= len(memory) == len(time) <= 4
    assert memory == sorted(set(memory)) and time == sorted(time)
    assert memory[-1] >= max(max(each.memory or 0, each.peak_rss * (each.exit == 0)) for each in tasks)
    assert time[-1] >= max(max(each.time or 0, each.realtime * (each.exit == 0)) for each in tasks)


def test_one_task_gets_room_and_at_last_what_was_asked_for():
    found = advice([task(10 * GB, memory=72 * GB, time=16 * HOUR)])
    assert 10.5 * GB < found["memory"][0] < 12 * GB
    assert (found["memory"][-1], found["time"][0], found["time"][-1]) == (72 * GB, 6 * HOUR, 16 * HOUR)


def test_the_last_attempt_has_room_for_an_unseen_retry_that_doubles_within_what_was_granted():
    tasks = [task(GB, memory=6 * GB, time=4 * HOUR), task(GB, process="Q", memory=72 * GB, time=16 * HOUR)]
    small, large = (each.as_dict() for each in adviser(tasks).advice())
    assert (small["memory"][-1], small["time"][-1]) == (12 * GB, 8 * HOUR)
    assert (large["memory"][-1], large["time"][-1]) == (72 * GB, 16 * HOUR)


def test_advice_on_an_advised_run_neither_grows_nor_loses_its_room():
    filled = task(300 * MB, realtime=1000, memory=300 * MB, time=HOUR // 2)
    found = advice([filled, task(30 * GB, process="LARGE", memory=31 * GB, time=HOUR // 2)])
    assert (found["memory"][0], found["memory"][-1], found["time"][-1]) == (300 * MB, 30 * GB, 4 * HOUR)


@pytest.mark.parametrize("code", [140, 143])
def test_a_task_that_was_told_to_end_bounds_time_where_the_limit_is_unknown(code):
    assert advice([task(GB), task(exit=code, realtime=48 * HOUR)])["time"][0] > 48 * HOUR


def test_a_small_process_beside_large_ones_has_room_to_stage_and_at_last_their_size():
    memory = advice([task(3 * MB), task(30 * GB, process="LARGE")])["memory"]
    assert 256 * MB <= memory[0] < 300 * MB and memory[-1] == 30 * GB


@pytest.mark.parametrize("ending", [[], [{"peak": 3 * GB, "memory": 16 * GB, "attempt": 2}]])
def test_an_attempt_killed_for_memory_is_a_lower_bound(ending):
    killed = {"exit": 137, "memory": 8 * GB, "attempt": 1}
    tasks = [task(name=f"P ({n})", **each) for n in range(5) for each in (killed, *ending)]
    assert advice(tasks)["memory"][0] > 8 * GB


@pytest.mark.parametrize("failure", [{"exit": 137, "memory": 16 * GB}, {"exit": 1, "memory": 8 * GB}])
def test_a_failure_that_more_memory_did_not_mend_is_no_bound(failure):
    tasks = [task(name="P (1)", **failure), task(GB, name="P (1)", memory=16 * GB)]
    assert advice(tasks)["memory"][0] < 1.2 * GB


@pytest.mark.parametrize("code", [137, 140, 143, None])
def test_an_attempt_killed_at_its_time_limit_bounds_time_and_not_memory(code):
    limits = {"memory": 8 * GB, "time": 4 * HOUR}
    found = advice(
        [task(GB, **limits), task(exit=code, status="FAILED", realtime=4 * HOUR - 60_000, **limits)]
    )
    assert found["time"][0] > 4 * HOUR and found["memory"][0] < 1.2 * GB


def test_a_time_limit_counts_staging_and_at_first_stays_within_the_request():
    staged = {"realtime": 1000, "start": 1, "complete": 1 + 3 * HOUR}
    assert advice([task(GB, **staged)])["time"][0] > 3 * HOUR
    assert advice([task(GB, time=4 * HOUR, **staged)])["time"][0] == 4 * HOUR


def test_memory_follows_the_inputs_only_where_they_explain_it():
    rng = random.Random(0)
    sizes = [rng.randrange(GB, 20 * GB) for _ in range(40)]
    follows = [task(GB + 2 * size, features={"input_bytes": size}) for size in sizes]
    unrelated = [task(rng.randrange(GB, 20 * GB), features={"input_bytes": size}) for size in sizes]
    assert advice(follows)["memory_by_input"] == pytest.approx({"base": GB, "per_input_byte": 2}, rel=0.05)
    assert "memory_by_input" not in advice(unrelated)
    savings = adviser(follows).savings()
    assert savings.advice.gb_hours < savings.plain.gb_hours / 5


def test_savings_replay_each_task_under_what_the_other_gives():
    tasks = [
        task(2 * GB, memory=4 * GB),
        task(name="P (b)", exit=137, memory=4 * GB),
        task(5 * GB, name="P (b)", memory=8 * GB, realtime=2 * HOUR),
    ]
    savings = adviser(tasks).savings()
    assert savings.tasks == 2
    assert savings.requested == (2 + 2 * (4 + 3), 1)
    assert savings.plain == (pytest.approx((5.25 - 2) + 2 * (2.1 + 4.2 + 8.4 - 5)), 2)
    assert savings.advice.retries > 0
    assert adviser(tasks[:1]).savings() is None


@pytest.mark.parametrize("count", [10, 250])
@pytest.mark.parametrize("reads", [20_000, 3_000_000])
def test_advice_for_tasks_to_come_fits_their_features(model, warnings, count, reads):
    model = model if count == 250 else train(aligner_tasks(count), ["peak_rss"], ["reads"])
    advised = Adviser(model, [TraceRecord(features={"reads": reads, "hardware": "cpu"})])
    [found] = advised.advice()
    assert ("out of range" in advised.caveats([found])[-1]) == (reads > 10**6)
    assert found.memory.by_attempt[0] == pytest.approx(1.1 * (2e8 + 4000 * reads), rel=0.1)
    assert found.memory.by_attempt[-1] > max(each.peak_rss for each in aligner_tasks(count))


def test_a_task_that_the_model_knows_counts_once_and_a_new_one_counts_too(model):
    larger = task(50 * GB, process="ALIGN")
    advised = Adviser(model, [*aligner_tasks(250), larger])
    assert advised.savings().tasks == 251
    assert advised.advice()[0].memory.by_attempt[-1] >= 100 * GB


def test_a_model_keeps_a_bounded_history_with_the_largest_task():
    [history] = train([task(MB * (n * 7 % 1999 + 1)) for n in range(1999)], ["peak_rss"]).histories
    assert (len(history.needs), history.largest) == (MAX_KEPT, 1999 * MB)


def test_a_version_1_model_advises_from_its_intervals():
    advised = Adviser(load_model(VERSION_1), [TraceRecord(features={"reads": 200_000})])
    [found] = advised.advice()
    assert "may be below the author's request" in advised.caveats([found])[0]
    assert 1_043_224_934 < found.memory.by_attempt[0] < 1.2e9
    assert "disk = '2 GB'" in config_of([found], None)


def test_copy_jobs_get_no_advice():
    assert [each.process for each in adviser([task(GB), task(GB, process=COPY_PROCESS)]).advice()] == ["P"]


@pytest.mark.parametrize(("action", "at_last"), [("IGNORE", "ignore"), ("TERMINATE", "finish")])
def test_a_process_that_ignored_errors_still_does(action, at_last):
    config = config_of(adviser([task(GB), task(exit=1, error_action=action)]).advice(), None)
    assert f"? 'retry' : '{at_last}' }}" in config


def test_a_process_name_stays_text_in_groovy_and_in_the_selector():
    config = config_of(adviser([task(GB, process="!a'\n$.\\")]).advice(), None)
    assert r"    withName: '\\x{21}a\\x{27}\\x{a}\\x{24}\\x{2e}\\x{5c}' {" in config.splitlines()
