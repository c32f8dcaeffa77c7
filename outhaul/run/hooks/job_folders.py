"""`--job-dir`: a task folder for each copy job."""

import asyncio
import io

from outhaul.settings.fields import Settings
from outhaul.settings.protection import Protection
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, Shortfall, warn
from outhaul_core.jobs import AttemptId
from outhaul_core.storage.streaming import upload
from outhaul_core.trace import Task, TaskInput, TaskMeta, TaskOutput, folder_of, maker_of
from outhaul_core.units import format_count
from outhaul_publisher.head import Ending, Head, Hook
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.scheduling.dispatcher import EndedAttempt, hash_of
from outhaul_publisher.task_group import for_each
from outhaul_telemetry.nextflow.command_trace import job_folder_files

LAST_FOLDERS_S = 30


class JobFolders(Hook):
    """Like all telemetry, these can fail without failing the run."""

    def __init__(self, settings: Settings, job_dir: str) -> None:
        self._settings, self._job_dir = settings, urls.as_folder(job_dir)
        self._unwritten: dict[AttemptId, dict[str, bytes]] = {}
        self._plan: Plan | None = None  # while folders are wanted

    def attempt_ended(self, ended: EndedAttempt) -> None:
        if self._plan:  # described at once, before a later attempt settles what this one left
            self._unwritten[ended.attempt] = job_folder_files(self._task_of(self._plan, ended))

    async def accompany(self, head: Head) -> None:
        self._plan = head.plan
        while True:
            await asyncio.sleep(1)
            await self._write_all(head)

    async def run_ended(self, head: Head, ending: Ending) -> None:
        try:
            await asyncio.wait_for(self._write_all(head), LAST_FOLDERS_S)
        except TimeoutError:
            jobs = format_count(len(self._unwritten), "job")
            warn(Shortfall(f"{jobs} left no folder in {self._job_dir}, which was too slow"))

    async def _write_all(self, head: Head) -> None:
        await for_each(list(self._unwritten), lambda attempt: self._write(head, attempt), 16)

    async def _write(self, head: Head, attempt: AttemptId) -> None:
        try:
            for path, content in self._unwritten[attempt].items() if self._plan else ():
                url = self._job_dir + path
                properties = Protection.of(self._settings).properties(url, "text/plain")
                await upload(head.stores.target(url), url, io.BytesIO(content), properties)
        except OuthaulError as error:
            if self._plan:
                warn(Shortfall(f"no more job folders will be written: {error}"))
            self._plan = None
        del self._unwritten[attempt]

    def _task_of(self, plan: Plan, ended: EndedAttempt) -> Task:
        full_hash, job = hash_of(plan.run.run, ended.attempt), ended.attempt.job
        rows = list(plan.ledger.receipt_of(plan.run, ended.transfers))
        inputs = [
            TaskInput(name=urls.name(row.source), path=row.source, predecessor=maker_of(row.source, row.task))
            for row in rows
        ]
        outputs = [
            TaskOutput(
                name=urls.name(row.target),
                path=row.target,
                size=row.size,
                checksum=row.checksum or row.target_etag,
            )
            for row in rows
            if row.job == job and row.status in ("copied", "moved")
        ]
        return Task(
            record=ended.record.model_copy(update={"workdir": folder_of(self._job_dir, full_hash)}),
            meta=TaskMeta(hash=full_hash, inputs=inputs, outputs=outputs),
        )
