"""The executor that needs no server: jobs run in the head's process, and on more cores once that is busy."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable
from functools import cached_property

from outhaul_core.errors import OuthaulError
from outhaul_core.executor import JOBS_PER_WORKER, Capacity, Listener, Lost, Refused
from outhaul_core.jobs import AttemptId, Job
from outhaul_core.storage.stores import Stores, endpoint_url
from outhaul_workers.config import WorkerConfig
from outhaul_workers.embedded.subprocess import Subprocess
from outhaul_workers.execution.runner import Runner

GRACE_S = 3
# Another process pays only while this one is busy and enough files remain: it takes half a second to start,
# and over TLS another two for its handshakes.
BUSY_SHARE = 0.75
WORTHWHILE_BACKLOG, WORTHWHILE_BACKLOG_OVER_TLS = 15_000, 60_000
log = logging.getLogger("outhaul.worker")


class InProcess:
    """Runs jobs on this event loop."""

    def __init__(self, runner: Runner, listener: Listener) -> None:
        self._runner = runner
        self._listener = listener
        self.attempts: dict[AttemptId, asyncio.Task[None]] = {}

    def submit(self, job: Job) -> None:
        self.attempts[job.attempt] = task = asyncio.create_task(self._run(job))
        task.add_done_callback(lambda _: self.attempts.pop(job.attempt, None))

    def cancel(self, attempt: AttemptId) -> None:
        if task := self.attempts.get(attempt):
            task.cancel()

    async def close(self) -> None:
        self._runner.hand_back(GRACE_S)
        await asyncio.gather(*self.attempts.values(), return_exceptions=True)
        await self._runner.close()

    async def _run(self, job: Job) -> None:
        try:
            async with contextlib.aclosing(self._runner.run(self._runner.accept(job))) as reports:
                async for report in reports:
                    self._listener(report)
        except OuthaulError as error:
            self._listener(Refused(job.attempt, str(error)))
        except Exception as error:  # no lease would tell the head, which would wait for ever
            log.exception("job crashed", extra={"run": job.terms.run, "job": job.attempt.job})
            self._listener(Lost(job.attempt, f"outhaul's own fault: {error!r}", worker_died=True))


class EmbeddedExecutor:
    def __init__(
        self,
        config: WorkerConfig,
        stores: Stores | None = None,
        processes: int | None = None,
        backlog: Callable[[], int] = lambda: 0,
    ) -> None:
        """With `processes` None, their number follows the `backlog` of files, up to one a core."""
        self._config = config
        self._runner = Runner(config, {}, stores)
        self._processes = processes
        self._backlog = backlog

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        self._here = InProcess(self._runner, listener)
        self._siblings: list[Subprocess] = []
        self._announce()
        self._growing = asyncio.create_task(self._grow())

    def submit(self, job: Job, worker: str | None = None) -> None:
        # The head has work of its own, so a sibling comes first among equals.
        ready: list[Subprocess | InProcess] = [
            *(each for each in self._siblings if each.is_ready),
            self._here,
        ]
        min(ready, key=lambda process: len(process.attempts)).submit(job)

    def cancel(self, attempt: AttemptId) -> None:
        self._here.cancel(attempt)
        for sibling in self._siblings:
            sibling.cancel(attempt)

    async def close(self) -> None:
        self._growing.cancel()
        await asyncio.gather(self._here.close(), *(sibling.close() for sibling in self._siblings))

    def _announce(self) -> None:
        processes = 1 + sum(sibling.is_ready for sibling in self._siblings)
        self._listener(Capacity(processes, processes * JOBS_PER_WORKER))

    async def _grow(self) -> None:
        most = self._processes or _cores()
        while (processes := 1 + len(self._siblings)) < most:
            if self._processes or await self._is_busy(processes):
                for _ in range(min(processes, most - processes)):
                    self._siblings.append(Subprocess(self._config, self._listener, self._announce))

    async def _is_busy(self, processes: int) -> bool:
        began_s, cpu_s = time.monotonic(), time.process_time()
        await asyncio.sleep(0.25)
        if time.process_time() - cpu_s < BUSY_SHARE * (time.monotonic() - began_s):
            return False
        return self._backlog() > self._worthwhile_backlog * processes

    @cached_property
    def _worthwhile_backlog(self) -> int:
        """Kept, since finding the endpoint parses the AWS settings files."""
        is_plain = (endpoint_url(self._config.connection) or "").startswith("http:")
        return WORTHWHILE_BACKLOG if is_plain else WORTHWHILE_BACKLOG_OVER_TLS


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
