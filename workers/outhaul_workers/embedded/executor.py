"""The executor that needs no server: jobs run in the head's process, and on more cores once that is busy."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from outhaul_core.executor import JOBS_PER_WORKER, Capacity, Listener
from outhaul_core.jobs import AttemptId, Job
from outhaul_core.storage.s3.config import Keyring
from outhaul_core.storage.stores import Stores, endpoint_url
from outhaul_workers.embedded.spare import current_spare
from outhaul_workers.embedded.subprocess import GRACE_S, Subprocess
from outhaul_workers.execution.meter import cores
from outhaul_workers.execution.runner import InProcess, Runner, WorkerConfig

# Another process pays only while this one is busy and enough files remain: it takes half a second to start,
# and over TLS another two for its handshakes.
BUSY_SHARE = 0.75
WORTHWHILE_BACKLOG, WORTHWHILE_BACKLOG_OVER_TLS = 15_000, 60_000
FIRST_REVIEW_S, LONGEST_REVIEW_S = 0.01, 0.25
_started: set[Subprocess] = set()  # by all the runs of this process, which share its cores


@dataclass(eq=False)
class EmbeddedExecutor:
    config: WorkerConfig
    stores: Stores | None = None
    processes: int | None = None  # with None, their number follows the `backlog` of files, up to one a core
    backlog: Callable[[], int] = lambda: 0

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        self._here = InProcess(Runner(self.config, {}, self.stores), listener)
        self._subprocesses: list[Subprocess] = []
        self._began_s, self._spare = time.monotonic(), current_spare()
        self._announce()
        self._growing = asyncio.create_task(self._grow())

    def submit(self, job: Job, worker: str | None = None) -> None:
        # The head has work of its own, so a subprocess comes first among equals.
        ready: list[Subprocess | InProcess] = [each for each in self._subprocesses if each.is_ready]
        ready.append(self._here)
        min(ready, key=lambda process: len(process.attempts)).submit(job)

    def cancel(self, attempt: AttemptId) -> None:
        self._here.cancel(attempt)
        for each in self._subprocesses:
            each.cancel(attempt)

    async def close(self) -> None:
        self._growing.cancel()
        _started.difference_update(self._subprocesses)
        await asyncio.gather(self._here.close(GRACE_S), *(each.close() for each in self._subprocesses))

    def _announce(self) -> None:
        processes = 1 + sum(each.is_ready for each in self._subprocesses)
        self._listener(Capacity(processes, processes * JOBS_PER_WORKER))

    async def _grow(self) -> None:
        most = self.processes or cores()
        keyring = self.stores.keyring if self.stores else Keyring()
        while (processes := 1 + len(self._subprocesses)) < most:
            if self.processes or await self._is_busy(processes):
                room = most - (processes if self.processes else 1 + len(_started))
                for _ in range(min(processes, room)):
                    started = Subprocess(self.config, keyring, self._listener, self._announce)
                    self._subprocesses.append(started)
                    _started.add(started)

    async def _is_busy(self, processes: int) -> bool:
        began_s, cpu_s = time.monotonic(), time.process_time()
        await asyncio.sleep(min(FIRST_REVIEW_S + (began_s - self._began_s) / 10, LONGEST_REVIEW_S))
        if time.process_time() - cpu_s < BUSY_SHARE * (time.monotonic() - began_s):
            return False
        spare = self._spare
        least = spare.worthwhile_backlog if spare and not spare.is_taken else self._worthwhile_backlog
        return self.backlog() > least * processes

    @cached_property
    def _worthwhile_backlog(self) -> int:
        """Kept, since finding the endpoint parses the AWS settings files."""
        is_plain = (endpoint_url(self.config.connection) or "").startswith("http:")
        return WORTHWHILE_BACKLOG if is_plain else WORTHWHILE_BACKLOG_OVER_TLS
