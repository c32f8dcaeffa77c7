"""The worker's end: claims each job that Celery brings, runs it, and reports under its lease."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Mapping
from typing import TypeGuard

from pydantic import ValidationError

from outhaul_core.errors import OuthaulError, RequestError, warnings_to
from outhaul_core.jobs import MAX_MESSAGE_BYTES, MESSAGE_VERSION, Job, Report
from outhaul_workers.distributed import broker, fitness, leases
from outhaul_workers.distributed.events import Events, JobEvents
from outhaul_workers.distributed.link import BrokerLink
from outhaul_workers.execution.runner import Attempt, Runner, WorkerConfig

START_UP_S = 60
log = logging.getLogger("outhaul.worker")
_NAME = re.compile(r"[A-Za-z0-9.-]{1,80}")


class Service:
    """Lives on one event loop, which every job of the process shares."""

    def __init__(self, url: str, queue: str, config: WorkerConfig, host: Mapping[str, str]) -> None:
        self._queue = queue
        self.link = BrokerLink(url)
        self.runner = Runner(config, host)
        self.events: Events | None = None
        self._presence: asyncio.Task[None] | None = None
        self._has_arrived = asyncio.Event()
        self._is_leaving = False
        self._serving: set[asyncio.Task[None]] = set()
        self._served_s = time.monotonic() + START_UP_S  # a slow start is not idleness

    @property
    def idle_s(self) -> float:
        return 0 if self._serving else time.monotonic() - self._served_s

    async def open(self) -> None:
        await self.link.open()
        await fitness.vet(self.link, "worker")  # trouble that may pass is waited out
        self._presence = asyncio.create_task(self._stay_present())

    async def arrive(self) -> None:
        self._served_s = time.monotonic()
        self._has_arrived.set()

    async def leave(self, grace_s: float) -> None:
        self.runner.hand_back(grace_s)
        self._is_leaving = True
        with contextlib.suppress(*broker.AWAY):
            await leases.depart(self.link.client, self._queue, self.runner.name)

    async def close(self) -> None:
        await asyncio.gather(*self._serving, return_exceptions=True)
        await self.runner.close()
        await self.link.aclose()

    async def serve(self, version: object, head: object, name: object, body: object) -> None:
        """Anyone who can write to the broker chose these four, so none is trusted.

        It returns once the job trails, so that a few slow steps keep none of Celery's threads.
        """
        if not (_is_name(head) and _is_name(name)):
            log.warning("message dropped: it names no attempt")
            return
        lease, run = leases.Lease(self.link, head, name), head.partition(".")[0]
        numbers = (int(part) if part.isdecimal() else None for part in name.split("."))
        where = {"run": run, **dict(zip(("job", "attempt"), numbers, strict=False))}
        self._served_s = time.monotonic()
        try:
            attempt = self.runner.accept(read_job(version, run, name, body))
        except OuthaulError as error:
            log.warning("job refused", extra={**where, "why": str(error)})
            if await lease.report("refused", f"{self.runner.name}: {error}") and self.events:
                self.events.refuse(head, name)
            return
        shown = JobEvents(self.events, head, attempt.job) if self.events else None
        with warnings_to(log.warning):
            running = asyncio.create_task(self._run(attempt, lease, where, shown))
        self._serving.add(running)
        running.add_done_callback(self._note_end)
        if shown:
            running.add_done_callback(lambda _: shown.end("task-revoked", "dropped"))
        await asyncio.wait([running, attempt.trails], return_when=asyncio.FIRST_COMPLETED)

    def _note_end(self, running: asyncio.Task[None]) -> None:
        self._serving.remove(running)
        self._served_s = time.monotonic()
        if not running.cancelled() and running.exception():
            log.error("job crashed", exc_info=running.exception())

    async def _run(
        self, attempt: Attempt, lease: leases.Lease, where: Mapping[str, object], shown: JobEvents | None
    ) -> None:
        told: tuple[int, bool] = 0, False
        async with contextlib.aclosing(self.runner.run(attempt)) as reports:
            async for report in reports:
                state = report.answered, report.waiting_on is not None
                is_due = time.monotonic() - lease.renewed_s >= leases.RENEW_EVERY_S
                if not (is_due or state != told or _has_news(report)):
                    continue
                told = state
                if not await lease.report("report", report.model_dump_json(exclude_defaults=True)):
                    log.info("job dropped: the lease is not this worker's", extra=where)
                    return
                attempt.shared.lease_ends_s = lease.ends_s
                if shown:
                    shown.note(report)
                if record := report.record:
                    event = "job ended" if report.final else "job claimed"
                    log.info(event, extra={**where, "status": record.status, **(record.features or {})})

    async def _stay_present(self) -> None:
        while not self._has_arrived.is_set():  # the master can move before Celery has first connected
            await self._follow()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_arrived.wait(), 1)
        was_away = False
        while not self._is_leaving:
            await self._follow()
            try:
                await leases.arrive(self.link.client, self._queue, self.runner.name)
            except broker.AWAY as error:
                if not was_away:
                    log.warning("broker away", extra={"why": broker.cause(error)})
                was_away = True
                await self.link.hang_up()
            else:
                if was_away:
                    log.info("broker back")
                was_away = False
            await asyncio.sleep(1)

    async def _follow(self) -> None:
        if await self.link.follow():
            log.warning("broker failed over", extra={"master": self.link.host})


def _is_name(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and _NAME.fullmatch(text) is not None


def _has_news(report: Report) -> bool:
    return bool(report.outcomes or report.parts or report.opened or report.gone or report.record)


def read_job(version: object, run: str, name: str, body: object) -> Job:
    if version != MESSAGE_VERSION:
        raise RequestError(
            f"the head sends message version {str(version)[:20]}, and this worker reads {MESSAGE_VERSION}",
            "install the same release of outhaul on both",
        )
    if not isinstance(body, str) or len(body) > MAX_MESSAGE_BYTES:
        raise RequestError(f"a job is JSON of at most {MAX_MESSAGE_BYTES >> 20} MiB", "lower --batch-size")
    try:
        job = Job.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"]))[:100]
        raise RequestError(f"the job is not valid: {place}: {fault['msg'][:200]}") from None
    if (job.terms.run, str(job.attempt)) != (run, name):
        raise RequestError("the job is not the attempt that its message names")
    return job
