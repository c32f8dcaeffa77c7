"""The coordinator's rules and races, each as a short list of events."""

import itertools

import pytest

from outhaul_core.executor import Capacity, Lost, Refused
from outhaul_core.jobs import MAX_PART_BYTES, Opened, Outcome, PartCopied, Report, Transfer, UploadGone
from outhaul_core.storage.store import WrittenPart
from outhaul_publisher.instructions import (
    Cancel,
    Dispatch,
    EndAttempt,
    Large,
    SavedUpload,
    Settle,
    Stop,
    Supply,
)
from outhaul_publisher.scheduling.batching import BatchRule
from outhaul_publisher.scheduling.coordinator import Coordinator, Rules

MIB = 1 << 20


def files(count, size=1, folder="a", first=1):
    names = {number: f"{folder}/{number}" for number in range(first, first + count)}
    return [Transfer(n, f"s3://w/{name}", f"s3://r/{name}", size, "e", "", 0, 0) for n, name in names.items()]


def large(*sizes_mib):
    return Supply(large=[Large(*files(1, size * MIB, first=n)) for n, size in enumerate(sizes_mib, 1)])


def copied(job, *numbers, final=False):
    outcomes = [Outcome(number, "copied") for number in numbers]
    return Report(attempt=job.attempt, outcomes=outcomes, final=final)


def done(job, is_denied=lambda transfer: False):
    denial = {"status": "failed", "note": "AccessDenied", "cause": "denied:AccessDenied"}
    outcomes = [Outcome(t.id, **denial) if is_denied(t) else Outcome(t.id, "copied") for t in job.steps]
    return Report(attempt=job.attempt, outcomes=outcomes, final=True)


def opened(job, upload_id="u"):
    uploads = [Opened(transfer.id, upload_id, 1, 1, 0) for transfer in reversed(job.steps)]
    return Report(attempt=job.attempt, opened=uploads, final=True)


def filled(job):
    parts = [PartCopied(t.id, upload, WrittenPart(part.number, "p"), 1, 0) for t, upload, part in job.steps]
    return Report(attempt=job.attempt, parts=parts, final=True)


def died(job):
    return Lost(job.attempt, "its worker went silent", worker_died=True)


def ids(job):
    return [transfer.id for transfer in job.steps]


class Run:
    """Call it with events. It gives the jobs that leave, and keeps every instruction."""

    def __init__(self, workers=1, jobs=8, **rules):
        self.coordinator = Coordinator(Rules(**rules), itertools.count(1))
        self.said, self.now_s = [], 0
        self(Capacity(workers, jobs))

    def __call__(self, *events, at=None):
        self.now_s = at or self.now_s
        said = [each for event in events for each in self.coordinator.hear(event, self.now_s)]
        said += self.coordinator.tick(self.now_s)
        self.said += said
        return [each for each in said if isinstance(each, Dispatch)]

    def all(self, kind):
        return [each for each in self.said if isinstance(each, kind)]

    def settled(self, status="copied"):
        return sorted(
            each.id for settle in self.all(Settle) for each in settle.outcomes if each.status == status
        )

    def play(self, supply, answer):
        """Answer every job that is out, a round at a time, until none is or the run stops."""
        out = self(supply)
        while out and not self.all(Stop):
            out = self(*answer(out))

    @property
    def error(self):
        return "".join(str(stop.error) for stop in self.all(Stop)[:1])


def test_a_job_leaves_when_it_has_its_count():
    run = Run(batch=BatchRule(size=3))
    assert not run(Supply(files(2), more_is_coming=True))
    assert [*map(ids, run(Supply(files(2, first=3), more_is_coming=True)))] == [[1, 2, 3]]


def test_a_job_leaves_when_it_has_its_bytes():
    run = Run(batch=BatchRule(size=100, size_bytes=25))
    assert [*map(ids, run(Supply(files(5, size=10), more_is_coming=True)))] == [[1, 2], [3, 4]]


def test_a_job_leaves_when_its_oldest_file_has_waited():
    run = Run(batch=BatchRule(wait_s=2))
    assert not run(Supply(files(1), more_is_coming=True), at=10)
    assert not run(Supply(files(1, first=2), more_is_coming=True), at=11.9)
    assert [*map(ids, run(at=12))] == [[1, 2]]


def test_a_small_run_uses_every_worker():
    assert [len(job.steps) for job in Run(workers=4, jobs=36)(Supply(files(40)))] == [10] * 4


def test_the_largest_object_is_opened_and_filled_first():
    run = Run()
    opening, small = run(large(100, 300, 200)._replace(small=files(1, first=9)))
    assert (ids(opening), ids(small)) == ([2, 3, 1], [9])
    order = [step.transfer.id for job in run(opened(opening)) for step in job.steps]
    assert [number for number, _ in itertools.groupby(order)] == [2, 3, 1]


def test_a_repeated_report_settles_nothing_twice():
    run = Run()
    [job] = run(Supply(files(2)))
    run(copied(job, 1, 1), copied(job, 1), done(job), done(job), died(job))
    assert run.settled() == [1, 2] and len(run.all(EndAttempt)) == 1 and run.coordinator.is_idle


def test_only_the_unfinished_go_again_and_the_dead_attempt_is_not_heard():
    run = Run()
    [job] = run(Supply(files(3)))
    [again] = run(copied(job, 1), died(job))
    assert ids(again) == [2, 3] and again.attempt == (1, 2)
    assert not run(done(job, is_denied=bool), died(job))
    run(done(again))
    assert run.settled() == [1, 2, 3] and not run.settled("failed")


def test_a_report_cannot_settle_a_file_of_another_job():
    run = Run(batch=BatchRule(size=1))
    first, _ = run(Supply(files(2)))
    run(copied(first, 2, 99))
    assert not run.settled()


def test_a_job_that_is_handed_back_is_never_a_suspect():
    run = Run()
    [job] = run(Supply(files(3)))
    for _ in range(10):
        [job] = run(copied(job, 1, final=True))
        assert ids(job) == [2, 3]


def test_a_stalled_job_goes_elsewhere_before_the_run_is_given_up():
    run = Run(stall_timeout_s=100)
    [job] = run(Supply(files(1)))
    assert not run(Report(attempt=job.attempt, waiting_on="SlowDown")) + run(at=50)
    [again] = run(at=51)
    assert run.all(Cancel) == [Cancel(job.attempt)] and ids(again) == [1] and not run.error
    run(at=101)
    assert "no progress" in run.error and "SlowDown" in run.error


def test_a_job_that_stalls_at_the_same_request_each_time_does_not_keep_the_run_waiting():
    run = Run(stall_timeout_s=100)
    [job] = run(Supply(files(1)))
    run(Report(attempt=job.attempt, answered=2))  # the source is read, and the target is away
    [again] = run(at=51)
    run(Report(attempt=again.attempt, answered=2), at=52)
    run(at=101)
    assert "no progress" in run.error


def test_a_long_step_whose_requests_are_answered_is_no_stall():
    run = Run(stall_timeout_s=100)
    [job] = run(Supply(files(1)))
    for answered in range(1, 20):
        run(Report(attempt=job.attempt, answered=answered), at=40 * answered)
    assert run.said == [job]


def test_the_wait_for_workers_begins_with_the_first_file():
    run = Run(workers=0, jobs=0, stall_timeout_s=100)
    run(at=5000)
    assert not run(Supply(files(1)), at=6000) + run(at=6100) and not run.error
    run(at=6101)
    assert "no worker has listened" in run.error


def test_a_run_that_every_worker_refuses_stops_with_their_reason():
    run = Run()
    [job] = run(Supply(files(1)))
    for second in range(1, 5):
        assert not run(Refused(job.attempt, "another store"), at=second) and not run.error
        [job] = run(at=second + 0.5) or [job]
    assert "refuse this run: another store" in run.error


def test_a_refusal_is_forgotten_once_another_worker_takes_the_job():
    run = Run()
    [job] = run(Supply(files(1)))
    run(Refused(job.attempt, "another store"))
    [job] = run(at=1)
    run(copied(job))
    assert run(died(job), at=12) and not run.error


@pytest.mark.parametrize("count", [2, 5000])
def test_a_run_whose_every_file_is_denied_stops_early_with_one_message(count):
    run = Run(batch=BatchRule(size=100))
    run.play(Supply(files(count)), lambda out: [done(job, is_denied=bool) for job in out])
    assert "every file fails for one cause: AccessDenied" in run.error and len(run.settled("failed")) < 1000


@pytest.mark.parametrize("folders", [("denied", "open"), ("open", "denied"), ("denied", "open", "denied2")])
def test_one_denied_folder_does_not_stop_the_rest(folders):
    run = Run(batch=BatchRule(size=100))
    supply = Supply([t for n, name in enumerate(folders) for t in files(1000, folder=name, first=1000 * n)])
    run.play(supply, lambda out: [done(job, lambda each: "denied" in each.target) for job in out])
    assert not run.error and len(run.settled()) == 1000 and run.coordinator.is_idle


@pytest.mark.parametrize("culprits", [[77], [1, 2, 300], list(range(5, 400, 20))])
def test_a_job_that_kills_every_worker_is_split_until_the_culprit_fails_alone(culprits):
    def on_one_worker(out):
        is_fatal = any(number in culprits for job in out for number in ids(job))
        return map(died if is_fatal else done, out)

    run = Run(jobs=4, batch=BatchRule(size=20))
    run.play(Supply(files(400)), on_one_worker)
    assert run.settled("failed") == culprits and len(run.settled()) == 400 - len(culprits)


def test_an_unlucky_file_is_not_blamed_for_a_culprit_that_joins_it():
    run = Run()
    [job] = run(Supply(files(1)))
    for _ in range(2):
        [job] = run(died(job))
    out = [job, *run(Supply(files(1, first=2)))]
    while out:
        out = run(*map(died if [2] in map(ids, out) else done, out))
    assert (run.settled(), run.settled("failed")) == ([1], [2])


def test_the_jobs_that_are_out_share_max_rate_even_as_workers_arrive():
    run = Run(jobs=2, max_rate=1000, batch=BatchRule(size=1))
    first, second = run(Supply(files(20)))
    assert first.requests_per_s == second.requests_per_s == 500
    assert not run(Capacity(4, 8))
    assert [job.requests_per_s for job in run(done(first))] == [250, 250]


@pytest.mark.parametrize("workers", [1, 100])
def test_a_2_tib_object_has_at_most_10000_parts_that_tile_it(workers):
    run = Run(workers, jobs=10_000)
    [opening] = run(large(2 << 20))
    parts = [step.part for job in run(opened(opening)) for step in job.steps]
    assert [part.number for part in parts] == [*range(1, len(parts) + 1)] and len(parts) <= 10_000
    assert [0, *itertools.accumulate(part.size for part in parts)] == [*(p.offset for p in parts), 2 << 40]
    assert max(part.size for part in parts) <= MAX_PART_BYTES


def test_a_resume_copies_only_the_missing_parts_at_the_saved_size():
    run = Run()
    saved = SavedUpload("u", 40 * MIB, [WrittenPart(1, "p"), WrittenPart(3, "p")])
    [job] = run(Supply(large=[Large(*files(1, 100 * MIB), saved)]))
    assert [step.part for step in job.steps] == [(2, 40 * MIB, 40 * MIB)]
    [completion] = run(filled(job))
    assert [part.number for part in completion.steps[0].parts] == [1, 2, 3]


def test_parts_of_an_upload_that_is_gone_do_not_count_for_the_next():
    run = Run(batch=BatchRule(size=2))
    first, second = run(opened(*run(large(100)), "old"))
    [reopening] = run(Report(attempt=first.attempt, gone=[UploadGone(1, "old")], final=True))
    third, fourth = run(opened(reopening, "new"))
    assert not run(filled(second), filled(third))
    [completion] = run(filled(fourth))
    assert completion.steps[0].upload_id == "new"
