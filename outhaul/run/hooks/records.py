"""Records kept beside the results: `--receipt` and `--job-dir`."""

import asyncio
import io
import os
import shutil
import tempfile
from typing import IO

from outhaul.settings.fields import Settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, Shortfall, StoreError, UnreachableError, warn
from outhaul_core.jobs import AttemptId
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.store import Properties
from outhaul_core.storage.streaming import upload
from outhaul_core.threads import in_thread
from outhaul_core.trace import Task, TaskInput, TaskMeta, TaskOutput, folder_of, maker_of
from outhaul_core.units import format_count
from outhaul_publisher.gate import Gate
from outhaul_publisher.head import Ending, Head, Hook
from outhaul_publisher.ledger.export import CONTENT_TYPES, write_receipt
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.scheduling.dispatcher import EndedAttempt, hash_of
from outhaul_publisher.task_group import for_each
from outhaul_telemetry.nextflow.command_trace import job_folder_files

LAST_FOLDERS_S = 30
_OWED = "owes_receipt"


def properties_for(settings: Settings, url: str, content_type: str, **metadata: str) -> Properties:
    """A bucket that demands encryption or an ACL of every write demands it of a run's own files too."""
    headers = {"content-type": content_type}
    if urls.scheme(url) != "s3":
        return Properties(headers, metadata)
    return Properties(
        headers, metadata, sse=settings.sse, sse_kms_key_id=settings.sse_kms_key_id, acl=settings.acl
    )


class StoredReceipt(Hook):
    def __init__(self, settings: Settings, url: str, run: str) -> None:
        self._settings, self._is_due = settings, True
        self._url = f"{url}{run}.jsonl" if url.endswith("/") else url
        suffix = self._url.rpartition(".")[2].lower()
        self._format = suffix if suffix in CONTENT_TYPES else "jsonl"

    async def jobs_ended(self, head: Head) -> None:
        # The ledger has a run's success before its receipt is stored, and a head may die in between.
        kept = head.plan.run.settings
        self._is_due = (
            not head.had_ended or bool(kept.get(_OWED)) or self._settings.receipt != kept.get("receipt")
        )
        if self._is_due:
            head.plan.note(_OWED)

    async def run_ended(self, head: Head, ending: Ending) -> None:
        if not self._is_due:
            return  # a later run's may be there by now
        if ending.state == "interrupted" or (ending.error and ending.error.exit_code != 1):
            return  # the copies are not done, and resume will write it
        with tempfile.TemporaryFile() as file:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            write_receipt(head.plan.ledger.receipt(head.plan.run), text, self._format)
            text.flush()
            try:
                await self._store(head, file)
            except OuthaulError as error:
                kind = UnreachableError if isinstance(error, UnreachableError) else OuthaulError
                raise kind(f"the receipt could not be stored: {error.message}", error.hint) from error
        head.plan.note(_OWED, False)

    async def _store(self, head: Head, file: IO[bytes]) -> None:
        url = self._url
        if _is_a_stream(url):
            with sorted_faults(f"write {url}"):
                await in_thread(_pour, file, url)
            return
        Gate(head.plan, head.stores).check_own_file(url, exists=await _may_exist(head, url))
        properties = properties_for(self._settings, url, CONTENT_TYPES[self._format])
        await upload(head.stores.target(url), url, file, properties)


async def _may_exist(head: Head, url: str) -> bool:
    try:
        return await head.stores.target(url).stat(url) is not None
    except StoreError:  # a role may write and not read
        return True


def _is_a_stream(url: str) -> bool:
    is_special = os.path.exists(url) and not (os.path.isfile(url) or os.path.isdir(url))
    return is_special or url in ("/dev/stdout", "/dev/stderr")


def _pour(file: IO[bytes], path: str) -> None:
    file.seek(0)
    with open(path, "ab") as stream:
        shutil.copyfileobj(file, stream)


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
                properties = properties_for(self._settings, url, "text/plain")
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
