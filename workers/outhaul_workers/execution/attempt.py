"""One execution of a job: all its steps at once, each with its own retries, reporting as they end."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncGenerator
from pathlib import PurePath
from typing import TYPE_CHECKING

from outhaul_core import urls
from outhaul_core.errors import Fault, OuthaulError, StoreError
from outhaul_core.jobs import (
    Completion,
    Opened,
    Outcome,
    PartCopied,
    PartCopy,
    Report,
    Result,
    Step,
    transfer_of,
    transfers_of,
    workload,
)
from outhaul_core.storage import progress
from outhaul_core.storage.store import Upload
from outhaul_core.trace import Feature
from outhaul_workers.config import WorkerConfig
from outhaul_workers.execution import steps
from outhaul_workers.execution.context import AttemptContext, HandedBack, StepContext

if TYPE_CHECKING:
    from outhaul_workers.execution.s5cmd import S5cmd

REPORT_EVERY_S = 0.25
log = logging.getLogger("outhaul.worker")


class Attempt:
    def __init__(self, bench: AttemptContext, config: WorkerConfig, s5cmd: "S5cmd | None") -> None:
        self.bench = bench
        self._job = bench.job
        self._config = config
        self._s5cmd = s5cmd
        self._steps = bench.job.steps
        self._unfinished = len(self._steps)
        self._report = self._blank_report()
        self._undelivered: list[Opened] = []
        self._changed = asyncio.Event()
        self._leave_by_s = 0.0
        self.failed = 0

    @property
    def is_whole(self) -> bool:
        return self._unfinished == 0

    def hand_back(self, grace_s: float) -> None:
        """Start nothing more, and end once the requests in flight are answered or the grace is over."""
        self.bench.leaving = True
        self._leave_by_s = time.monotonic() + grace_s
        self._changed.set()

    async def reports(self) -> AsyncGenerator[Report]:
        """Run the job. The last report is `final`. Closing the generator stops every step at once."""
        tasks = [asyncio.create_task(self._run(step)) for step in self._steps]
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.02 if self.bench.leaving else REPORT_EVERY_S):
                        await self._changed.wait()
                self._changed.clear()
                report, self._report = self._report, self._blank_report()
                report.answered, report.throttles = self.bench.answered, self.bench.throttles
                report.waiting_on = self.bench.waiting_on
                report.final = self.is_whole or self._has_left()
                self._undelivered = report.opened
                yield report
                self._undelivered = []
                if report.final:
                    return
        finally:
            if running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running)
            if self._s5cmd:
                await self._s5cmd.close()
            await self._abort_unreported([*self._undelivered, *self._report.opened])

    def features(self) -> dict[str, Feature]:
        bench = self.bench
        return {
            **workload(self._job.kind, self._steps),
            "largest_bytes": max((transfer.size for transfer in transfers_of(self._steps)), default=0),
            "requests": bench.requests,
            "retries": bench.retries,
            "throttles": bench.throttles,
            "failed": self.failed,
            "engine": "native" if self._job.terms.engine == "auto" else self._job.terms.engine,
            "concurrency": bench.peak_in_flight,
        }

    def _blank_report(self) -> Report:
        return Report.model_construct(attempt=self._job.attempt, outcomes=[], opened=[], parts=[], gone=[])

    def _has_left(self) -> bool:
        return self.bench.leaving and (self.bench.in_flight == 0 or time.monotonic() > self._leave_by_s)

    async def _run(self, step: Step) -> None:
        progress.listener.set(self.bench.note_progress)
        try:
            result = await self._result_of(step)
        except HandedBack:
            return
        except Exception as error:  # a fault of ours must fail this file aloud, and no other
            transfer = transfer_of(step)
            if not isinstance(error, OuthaulError):
                log.exception("step crashed", extra={"run": self._job.terms.run, "source": transfer.source})
            note = str(error) if isinstance(error, OuthaulError) else f"outhaul's own fault: {error!r}"
            result = Outcome(transfer.id, "failed", note=note)
        if isinstance(result, Outcome):
            self._report.outcomes.append(result)
            self.failed += result.status == "failed"
        elif isinstance(result, PartCopied):
            self._report.parts.append(result)
        elif isinstance(result, Opened):
            self._report.opened.append(result)
        else:
            self._report.gone.append(result)
        self._unfinished -= 1
        if not self._unfinished:
            self._changed.set()

    async def _result_of(self, step: Step) -> Result:
        errand = StepContext(self.bench, transfer_of(step))
        try:
            if self._config.allow is not None:
                self._keep_to_fence(errand)
                self._require_shared_folder(errand.transfer.target)
            return await self._job.terms.retry.run(lambda: self._try(errand, step))
        except StoreError as error:
            return errand.failed(error)

    async def _try(self, errand: StepContext, step: Step) -> Result:
        self.bench.retries += errand.attempts > 0
        errand.attempts += 1
        if isinstance(step, PartCopy):
            return await steps.copy_part(errand, step)
        if isinstance(step, Completion):
            return await steps.complete_upload(errand, step)
        if self._job.kind == "open":
            return await steps.open_upload(errand)
        if self._s5cmd and (outcome := await self._s5cmd.copy(errand)):
            return outcome
        return await steps.copy(errand)

    def _keep_to_fence(self, errand: StepContext) -> None:
        for url in errand.transfer.source, errand.transfer.target:
            if not self._config.permits(url):
                raise StoreError(
                    Fault.DENIED,
                    "NotAllowed",
                    f"this worker may not touch {url}",
                    "add it to the worker's --allow",
                )

    def _require_shared_folder(self, target: str) -> None:
        """Or the file would land on this machine's own disk, and be reported as published."""
        folders = self._job.folders
        if not (folders and urls.is_local(target)):
            return
        if not (
            folder := next((str(each) for each in PurePath(target).parents if str(each) in folders), None)
        ):
            return
        with contextlib.suppress(OSError):
            if os.stat(folder).st_ino == folders[folder]:
                return
        raise StoreError(
            Fault.UNREACHABLE,
            "NotShared",
            f"this worker does not see the head's {folder}",
            "mount it there at the same path, or leave it out of --shared-path",
        )

    async def _abort_unreported(self, opened: list[Opened]) -> None:
        """An upload that the head never heard of is this worker's to abort: the head may have gone."""
        targets = {transfer.id: transfer.target for transfer in self._job.transfers} if opened else {}
        uploads = [Upload(targets[each.id], each.upload_id) for each in opened]
        aborts = (self.bench.stores.target(upload.url).abort_upload(upload) for upload in uploads)
        await asyncio.gather(*aborts, return_exceptions=True)
