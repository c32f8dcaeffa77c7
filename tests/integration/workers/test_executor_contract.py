"""What the head may count on from any `Executor`. Each kind is started once, for all the tests."""

import asyncio
import contextlib
import itertools

import psutil
import pytest
import uvloop

from outhaul.demo.servers import run_redis
from outhaul_core.executor import Capacity, Lost, Refused
from outhaul_core.jobs import AttemptId, Job, Report, Terms, Transfer
from outhaul_core.request import WriteOptions
from outhaul_core.storage.store import ABSENT, Connection
from outhaul_workers.distributed.executor import CeleryExecutor
from outhaul_workers.embedded.executor import EmbeddedExecutor
from outhaul_workers.execution.runner import WorkerConfig
from tests.support.cluster import Workers

NUMBERS = itertools.count(1)


@pytest.fixture(scope="module", params=["embedded", "subprocesses", "celery"])
def kind(request, _standin_process, programs, tmp_path_factory):
    """How to make one, and how many workers it will find."""
    config = WorkerConfig(Connection(_standin_process.url))
    if request.param != "celery":
        processes = 2 if request.param == "subprocesses" else 1
        yield lambda: EmbeddedExecutor(config, processes=processes), processes
        return
    with run_redis(programs("redis-server")) as redis:
        workers = Workers(tmp_path_factory.mktemp("contract"), redis.url, None)
        try:
            workers.add(env=_standin_process.env)
            yield lambda: CeleryExecutor(redis.url, "default", "contract"), 1
        finally:
            workers.teardown()


class Head:
    def __init__(self, site, executor):
        self.site, self.executor, self.events = site, executor, []

    def submit(self, *names, store=None):
        site = self.site
        site.s3.seed(site.work, dict.fromkeys(names, 10))
        etags = {name: each.etag for name, each in site.s3.objects(site.work).items()}
        job = Job(
            terms=Terms(run="contract", store=store or WorkerConfig().identities[0]),
            attempt=AttemptId(next(NUMBERS), 1),
            kind="copy",
            options={0: WriteOptions()},
            transfers=[
                Transfer(number, site.work + name, site.results + name, 10, etags[name], ABSENT, 0, 0)
                for number, name in enumerate(names)
            ],
        )
        self.executor.submit(job)
        return job.attempt

    def of(self, attempt, kind=Report):
        return [event for event in self.events if isinstance(event, kind) and event.attempt == attempt]

    def statuses(self, attempt):
        return sorted((each.id, each.status) for report in self.of(attempt) for each in report.outcomes)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)

    async def until_ended(self, attempt):
        await self.until(lambda: any(report.final for report in self.of(attempt)))


@pytest.fixture
def started(kind, site):
    make, workers = kind

    @contextlib.asynccontextmanager
    async def start():
        head = Head(site, make())
        await head.executor.start(head.events.append)
        try:
            await head.until(
                lambda: any(isinstance(each, Capacity) and each.workers == workers for each in head.events)
            )
            yield head
        finally:
            await head.executor.close()

    return start


def test_each_job_is_claimed_then_settles_every_file_once_and_ends_with_its_record(started, site, kind):
    async def scenario():
        site.s3.fault("error", status=403, operation="CopyObject", key="out/denied")
        async with started() as head:
            good, mixed = head.submit("a", "b"), head.submit("c", "denied")
            await head.until_ended(good)
            await head.until_ended(mixed)
        assert head.statuses(good) == [(0, "copied"), (1, "copied")]
        assert head.statuses(mixed) == [(0, "copied"), (1, "failed")]
        for attempt, status in (good, "COMPLETED"), (mixed, "FAILED"):
            first, *_, last = head.of(attempt)
            assert (first.record.status, last.record.status, last.final) == ("RUNNING", status, True)
            assert not head.of(attempt, Lost)
        assert len({head.of(attempt)[0].record.native_id for attempt in (good, mixed)}) == kind[1]
        assert site.s3.keys(site.results) == ["a", "b", "c"]

    uvloop.run(scenario())


def test_a_job_for_another_store_is_refused_and_a_cancelled_one_is_heard_of_no_more(started, site):
    async def scenario():
        site.stall(key="out/slow")
        async with started() as head:
            cancelled = head.submit("slow")
            await head.until(lambda: site.s3.stats().stalled)
            head.executor.cancel(cancelled)
            refused = head.submit("foreign", store="https://elsewhere.invalid")
            await head.until(lambda: head.of(refused, Refused))
            site.carry_on(drop=False)
            await head.until_ended(head.submit("after"))
        assert "planned against https://elsewhere.invalid" in head.of(refused, Refused)[0].why
        assert "foreign" not in site.s3.keys(site.results)
        assert head.statuses(cancelled) == [] and not head.of(cancelled, Lost)

    uvloop.run(scenario())


def test_finished_files_are_reported_while_another_hangs_and_close_leaves_nothing_running(started, site):
    async def scenario():
        before = set(psutil.Process().children())
        site.stall(key="out/slow")
        async with started() as head:
            attempt = head.submit("quick", "slow")
            await head.until(lambda: head.statuses(attempt))
        assert head.statuses(attempt) == [(0, "copied")]
        assert set(psutil.Process().children()) == before
        assert asyncio.all_tasks() == {asyncio.current_task()}

    uvloop.run(scenario())
