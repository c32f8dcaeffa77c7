"""What the coordinator makes of a failure that may be its worker's."""

from collections import Counter

import pytest

from outhaul_core.executor import Capacity, Refused
from outhaul_core.jobs import Outcome, Report
from outhaul_core.trace import TraceRecord
from outhaul_publisher.instructions import Cancel, Dispatch, SetAside, Supply
from outhaul_publisher.scheduling.batching import BatchRule
from outhaul_publisher.scheduling.faults import ASIDE_FOR_S, MOST_OPINIONS
from tests.unit.publisher.scheduling.test_races import Run, done, files


def among(*names, **rules):
    run = Run(**rules)
    run(Capacity(len(names), 9 * len(names), frozenset(names)))
    return run


def by(worker, report):
    return report.model_copy(update={"record": TraceRecord(worker=worker)})


def play(run, supply, is_denied, first):
    """`first` is the quickest to take every job that is for anyone."""

    def answer(job):
        worker = job.worker or first
        return by(worker, done(job, lambda transfer: is_denied(worker, transfer)))

    run.play(supply, lambda out: map(answer, out))


def test_one_healthy_worker_among_many_gets_every_file_and_the_bad_get_no_more():
    run = among("healthy", "bad-1", "bad-2", "bad-3", batch=BatchRule(size=10))
    play(run, Supply(files(5000)), lambda worker, _: worker != "healthy", first="bad-1")
    assert len(run.settled()) == 5000 and not run.error
    assert sorted(each.worker for each in run.all(SetAside)) == ["bad-1", "bad-2", "bad-3"]
    assert {job.worker for job in run.all(Dispatch)[200:]} == {"healthy"}
    assert [job.worker for job in run(Supply(files(1, first=9000)), at=ASIDE_FOR_S + 1)] == [None]


def test_workers_that_may_each_touch_one_folder_publish_them_all():
    run = among("a", "b", "c", batch=BatchRule(size=50))
    supply = Supply([t for n, name in enumerate("abc") for t in files(333, folder=name, first=333 * n)])
    play(run, supply, lambda worker, transfer: f"/{worker}/" not in transfer.target, first="b")
    assert len(run.settled()) == 999 and not run.error


def test_a_file_that_is_denied_to_all_is_tried_on_a_few_and_blames_none():
    run = among(*map(str, range(100)))
    play(run, Supply(files(2)), lambda _, transfer: transfer.id == 2, first="0")
    assert (run.settled(), run.settled("failed"), run.error, run.all(SetAside)) == ([1], [2], "", [])
    assert Counter(step.id for job in run.all(Dispatch) for step in job.steps) == {1: 1, 2: MOST_OPINIONS}


def test_a_run_that_is_denied_to_every_worker_still_stops_early():
    run = among("a", "b", "c", batch=BatchRule(size=100))
    play(run, Supply(files(50_000)), lambda *_: True, first="a")
    assert "every file fails for one cause: AccessDenied" in run.error and len(run.settled("failed")) < 5000


def test_a_file_that_has_used_its_attempts_gets_no_more_elsewhere():
    run = among("a", "b")
    [job] = run(Supply(files(1)))
    failure = Outcome(1, "failed", attempts=5, note="InternalError")
    assert not run(by("a", Report(attempt=job.attempt, outcomes=[failure], final=True)))
    assert run.settled("failed") == [1]


def test_a_failure_that_is_heard_while_no_worker_is_present_waits_for_the_next():
    run = among("a")
    [job] = run(Supply(files(1)))
    assert not run(Capacity(0, 0), by("a", done(job, is_denied=bool)))
    [job] = run(Capacity(1, 9, frozenset("b")))
    run(by("b", done(job)))
    assert run.settled() == [1]


def test_many_that_refuse_do_not_stop_a_run_that_one_worker_takes():
    run = among(*"abcdefghijz")
    [job] = run(Supply(files(1)))
    while job.worker != "z":
        [job] = run(Refused(job.attempt, "no s5cmd", job.worker or "a"), at=run.now_s + 1)
    run(by("z", done(job)))
    assert run.settled() == [1] and len(run.all(SetAside)) == 10 and not run.error


@pytest.mark.parametrize("trouble", [{}, {"waiting_on": "ConnectionError"}])
def test_an_outage_of_the_healthy_worker_does_not_let_a_bad_ones_failure_stand(trouble):
    run = among("bad", "healthy", stall_timeout_s=100)
    [job] = run(Supply(files(1)))
    [job] = run(by("bad", done(job, is_denied=bool)))
    assert not run(by("healthy", Report(attempt=job.attempt, **trouble))) + run(at=49)
    [job] = run(at=51)
    run(by(job.worker, done(job)))
    assert job.worker == "healthy" and run.settled() == [1]


def test_a_job_that_only_waited_its_turn_blames_no_worker():
    run = among("a", "b", stall_timeout_s=100, batch=BatchRule(size=1))
    moving, waiting = run(Supply(files(2)))
    run(by("a", Report(attempt=waiting.attempt)))
    [again] = run(by("a", Report(attempt=moving.attempt, answered=9)), at=51)
    run(by("b", done(again)))
    assert run.all(Cancel) == [Cancel(waiting.attempt)] and again.worker == "b" and not run.all(SetAside)


def test_a_long_copy_that_stalled_once_may_take_its_time_to_catch_up():
    run = Run(stall_timeout_s=100)
    [job] = run(Supply(files(1)))
    run(Report(attempt=job.attempt, answered=50))
    [again] = run(at=51)
    for answered in range(1, 60):
        run(Report(attempt=again.attempt, answered=answered), at=51 + 10 * answered)
    assert not run.error


@pytest.mark.parametrize("has_succeeded", [False, True])
def test_denials_stop_a_run_only_once_it_is_known_that_nothing_else_succeeds(has_succeeded):
    run = Run(batch=BatchRule(size=100))
    out = run(Supply(files(2000), may_yet_succeed=True))
    while out:
        out = run(*(done(job, is_denied=bool) for job in out))
    assert not run(at=10_000) and not run.error
    run.play(Supply(has_succeeded=has_succeeded), lambda out: [done(job, is_denied=bool) for job in out])
    assert (not run.error) == (len(run.settled("failed")) == 2000) == has_succeeded
