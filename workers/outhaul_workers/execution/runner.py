"""Runs jobs, several at once, over connections that it keeps. Every executor ends in a `Runner`."""

import asyncio
import contextlib
import contextvars
import logging
import os
import socket
import time
from collections.abc import AsyncGenerator, Awaitable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import PurePath

from outhaul_core import jobs, progress, urls
from outhaul_core.errors import Fault, OuthaulError, RequestError, StoreError, warn, warnings_to
from outhaul_core.executor import Listener, Lost, Refused, is_trailing
from outhaul_core.jobs import AttemptId, Job, Opened, Outcome, Report, Result, Step, Terms
from outhaul_core.storage.digests import hex_of
from outhaul_core.storage.lacks import Lack
from outhaul_core.storage.paced import Pacers
from outhaul_core.storage.s3.config import current_keyring, sharing_keys
from outhaul_core.storage.store import Connection, Upload
from outhaul_core.storage.stores import Stores, store_identity
from outhaul_core.trace import TraceRecord
from outhaul_workers.execution import quick, steps, sums
from outhaul_workers.execution.context import AttemptContext, HandedBack, SentAhead, StepContext
from outhaul_workers.execution.memory import MemoryLimit
from outhaul_workers.execution.meter import Meter

MAX_STORE_VARIANTS = 64
REPORT_EVERY_S = 0.25
log = logging.getLogger("outhaul.worker")


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker decides for itself, and no message can change: where it connects, what it may touch."""

    connection: Connection = field(default_factory=Connection)
    source_connection: Connection | None = None
    # Stands in for the endpoint, where head and workers know it by different URLs.
    store_name: str | None = None
    fusion_mount: str = "/fusion"
    # None for the head's own runner, which does what its user asks. Otherwise the URLs under which it may
    # read and write; with none of a bucket, all buckets, but never a local path that is not named.
    # Those that are ARNs are the roles that it may assume.
    allow: tuple[str, ...] | None = None

    @cached_property
    def identities(self) -> tuple[str, str | None]:
        """Which S3 this is, and which the sources are on if that is another."""
        source = self.source_connection
        return self.store_name or store_identity(self.connection), store_identity(source) if source else None

    def connection_for(self, terms: Terms) -> Connection:
        """The run says what is asked of S3, and as whom. The worker says where S3 is, and has the keys."""
        if terms.role_arn and self.allow is not None and terms.role_arn not in self.allow:
            raise RequestError(
                f"the run assumes the role {terms.role_arn}, which this worker may not",
                f"start it with --allow {terms.role_arn}",
            )
        return replace(
            self.connection,
            request_payer=terms.request_payer,
            expected_bucket_owner=terms.expected_bucket_owner,
            role_arn=terms.role_arn,
            external_id=terms.external_id,
        )

    def permits(self, url: str) -> bool:
        if self.allow is None:
            return True
        if urls.is_local(url):
            real = os.path.realpath(url)
            holder = os.path.realpath(urls.folder(url))
            folders = [os.path.realpath(allowed) for allowed in self.allow if urls.is_local(allowed)]
            # The link itself and what it leads to must both be inside.
            return all(any(urls.is_within(path, folder) for folder in folders) for path in (real, holder))
        fences = [allowed for allowed in self.allow if not allowed.startswith(("/", "arn:"))]
        # Some S3-compatible stores and proxies fold `..`, which would lead out of the fence.
        return not fences or (any(urls.is_within(url, fence) for fence in fences) and "/../" not in f"{url}/")


class Runner:
    """Lives on one event loop."""

    def __init__(self, config: WorkerConfig, host: Mapping[str, str], stores: Stores | None = None) -> None:
        """`host` is for trace records. `stores` are the head's, where it runs its own jobs."""
        # Containers on one machine may share its name, and each be process 1.
        self.name = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(4).hex()}"
        self._config = config
        self._host = {"executor": "local", "native_id": str(os.getpid()), **host, "worker": self.name}
        self._lent_stores = stores
        self._stores: dict[tuple[object, ...], Stores] = {}
        self._keyring = current_keyring()
        self._pacers = Pacers()
        self._memory = MemoryLimit()
        self._meter = Meter()
        self._attempts: set[Attempt] = set()
        self._leaving = False

    def accept(self, job: Job) -> "Attempt":
        """Raises `OuthaulError` for a job that this worker cannot run."""
        stores = self._lent_stores or self._stores_for(job.terms)
        shared = AttemptContext(job, stores, self._pacers, self._memory)
        return Attempt(shared, self._config)

    async def run(self, attempt: "Attempt") -> AsyncGenerator[Report]:
        """The attempt's reports, from the one that claims it to the one with its trace record."""
        yield Report.model_construct(attempt=attempt.job.attempt, record=self._record(status="RUNNING"))
        self._attempts.add(attempt)
        if self._leaving:
            attempt.hand_back(0)
        measuring = self._meter.start()
        try:
            async with contextlib.aclosing(attempt.reports()) as reports:
                async for report in reports:
                    if report.final:
                        report.record = self._record(**self._meter.stop(measuring), **attempt.trace_fields())
                    yield report
        finally:
            self._meter.stop(measuring)
            self._attempts.discard(attempt)

    def hand_back(self, grace_s: float) -> None:
        """End every attempt within `grace_s`, and those that arrive later at once."""
        self._leaving = True
        for attempt in self._attempts:
            attempt.hand_back(grace_s)

    async def close(self) -> None:
        self._pacers.close()
        for stores in self._stores.values():
            await stores.close()

    def _record(self, **fields: object) -> TraceRecord:
        return TraceRecord.model_validate({**self._host, "hostname": socket.gethostname(), **fields})

    def _stores_for(self, terms: Terms) -> Stores:
        self._refuse_another_store(terms)
        config = self._config
        target = config.connection_for(terms)
        source = (terms.source_store and config.source_connection) or target
        source = replace(source, request_payer=terms.request_payer, unsigned=terms.no_sign_request)
        if (key := (terms.engine, target, source)) not in self._stores:
            if len(self._stores) >= MAX_STORE_VARIANTS:
                raise OuthaulError("it has met too many engines, roles and bucket owners", "restart it")
            with sharing_keys(self._keyring):
                self._stores[key] = Stores(target, terms.engine, source, config.fusion_mount)
        return self._stores[key]

    def _refuse_another_store(self, terms: Terms) -> None:
        store, source_store = self._config.identities
        if terms.store != store:
            raise RequestError(
                f"the run was planned against {terms.store}, but this worker uses {store}",
                "give both one --endpoint-url or, if they are one store, one --store-name",
            )
        if terms.source_store in (None, source_store):
            return
        source_store = source_store or store_identity(self._config.connection)
        if terms.source_store == source_store:
            raise RequestError(
                "the run has a --source-profile or a --source-endpoint-url, and this worker has neither",
                "start it with --source-profile, naming a profile on its machine that can read the sources",
            )
        raise RequestError(
            f"the run reads from {terms.source_store}, but this worker from {source_store}",
            "start it with the run's --source-endpoint-url and a --source-profile of its own",
        )


class Attempt:
    """One execution of a job: all its steps at once, each with its own retries, reporting as they end."""

    def __init__(self, shared: AttemptContext, config: WorkerConfig) -> None:
        self.shared = shared
        self.job = shared.job
        self._config = config
        self._s5cmd = None
        if self.job.terms.engine == "s5cmd" and self.job.kind == "copy":
            from outhaul_workers.execution.s5cmd import S5cmd

            self._s5cmd = S5cmd(config.connection_for(self.job.terms))
        self._steps = shared.job.steps
        self._unfinished = len(self._steps)
        self._report = self._blank_report()
        self._undelivered: list[Opened] = []
        self._changed = asyncio.Event()
        self.trails = asyncio.get_running_loop().create_future()  # done once only a few steps are left
        self._leave_by_s = 0.0
        self._failed = self._retries = 0
        self._lacks: set[Lack] = set()

    def hand_back(self, grace_s: float) -> None:
        """Start nothing more, and end once the requests in flight are answered or the grace is over."""
        self.shared.leaving = True
        self._leave_by_s = time.monotonic() + grace_s
        self._changed.set()

    async def reports(self) -> AsyncGenerator[Report]:
        """Run the job. The last report is `final`. Closing the generator stops every step at once."""
        with warnings_to(partial(self._note_warning, contextvars.copy_context())):
            variables = contextvars.copy_context()
        variables.run(progress.listener.set, self.shared.note_progress)
        loop, tasks = asyncio.get_running_loop(), list[asyncio.Task[None]]()

        def start(step: Step, sent_ahead: SentAhead | None = None) -> asyncio.Task[None]:
            tasks.append(loop.create_task(self._run(step, sent_ahead), context=variables.copy()))
            return tasks[-1]

        plain, others = quick.plain_copies(self.shared, self._config.permits)
        for step in others:
            start(step)
        sending = None
        if plain:
            copies = quick.QuickCopies(self.shared, plain, self._note, start)
            tasks.append(sending := loop.create_task(copies.run(), context=variables.copy()))
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.02 if self.shared.leaving else REPORT_EVERY_S):
                        await self._changed.wait()
                self._changed.clear()
                if sending and sending.done():
                    sending.result()  # a fault of ours must end the attempt, or its files would wait for ever
                report, self._report = self._report, self._blank_report()
                report.answered, report.throttles = self.shared.answered, self.shared.throttles
                report.waiting_on = self.shared.waiting_on
                report.final = not self._unfinished or self._has_left()
                self._undelivered = report.opened
                yield report
                self._undelivered = []
                if report.final:
                    return
        finally:
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running)
            tasks.clear()  # a cancelled one leads back here, and the cycle would keep the whole job
            if self._s5cmd:
                await self._s5cmd.close()
            await self._abort_unreported([*self._undelivered, *self._report.opened])

    def trace_fields(self) -> dict[str, object]:
        shared = self.shared
        features = {
            **jobs.workload(self.job.kind, self._steps),
            "largest_bytes": max((transfer.size for transfer in jobs.transfers_of(self._steps)), default=0),
            "requests": shared.requests,
            "retries": self._retries,
            "throttles": shared.throttles,
            "failed": self._failed,
            "engine": "native" if self.job.terms.engine == "auto" else self.job.terms.engine,
            "concurrency": shared.peak_in_flight,
        }
        if self._lacks:
            features["store_lacks"] = " ".join(sorted(lack.name.lower() for lack in self._lacks))
        status, code = ("FAILED", 1) if self._failed else ("COMPLETED", 0)
        ending = {"status": "ABORTED", "exit": None} if self._unfinished else {"status": status, "exit": code}
        return {**ending, "features": features}

    def _note_warning(self, outside: contextvars.Context, message: str) -> None:
        """What the store lacks goes to the head, which says it once for all workers."""
        if isinstance(message, Lack):
            self._lacks.add(message)
        else:
            outside.copy().run(warn, message)

    def _blank_report(self) -> Report:
        attempt = self.job.attempt
        return Report.model_construct(attempt=attempt, outcomes=[], opened=[], parts=[], gone=[], digests={})

    def _has_left(self) -> bool:
        return self.shared.leaving and (self.shared.in_flight == 0 or time.monotonic() > self._leave_by_s)

    async def _run(self, step: Step, sent_ahead: SentAhead | None) -> None:
        transfer = jobs.transfer_of(step)
        try:
            context = StepContext(self.shared, transfer, sent_ahead)
            try:
                if self._config.allow is not None:
                    self._keep_to_fence(transfer)
                    self._require_shared_folder(transfer.target)
                result = await self.job.terms.retry.run(lambda: self._try(context, step))
            except StoreError as error:
                result = context.failed(error)
        except HandedBack:
            return
        except Exception as error:  # a fault of ours must fail this file aloud, and no other
            if not isinstance(error, OuthaulError):
                log.exception("step crashed", extra={"run": self.job.terms.run, "source": transfer.source})
            note = str(error) if isinstance(error, OuthaulError) else f"outhaul's own fault: {error!r}"
            result = Outcome(transfer.id, "failed", note=note)
        self._note(result)

    def _note(self, result: Result) -> None:
        if isinstance(result, Outcome):
            self._report.outcomes.append(result)
            self._failed += result.status == "failed"
            if (algorithm := self.job.terms.sums) and result.proven:
                stored = hex_of(result.checksum, algorithm.upper(), result.target_etag or "")
                if digest := self.shared.digests.pop(result.id, stored):
                    self._report.digests[result.id] = digest
        elif isinstance(result, jobs.PartCopied):
            self._report.parts.append(result)
        elif isinstance(result, Opened):
            self._report.opened.append(result)
        else:
            self._report.gone.append(result)
        self._unfinished -= 1
        if is_trailing(self._unfinished, len(self._steps)) and not self.trails.done():
            self.trails.set_result(None)
        if not self._unfinished:
            self._changed.set()

    def _try(self, context: StepContext, step: Step) -> Awaitable[Result]:
        self._retries += context.attempts > 0
        context.attempts += 1
        if isinstance(step, jobs.PartCopy):
            return steps.copy_part(context, step)
        if isinstance(step, jobs.Completion):
            return steps.complete_upload(context, step)
        if self.job.kind == "open":
            return steps.open_upload(context)
        if self.job.kind == "digest":
            return sums.digest(context)
        return self._s5cmd.copy(context) if self._s5cmd else steps.copy(context)

    def _keep_to_fence(self, transfer: jobs.Transfer) -> None:
        for url in transfer.source, transfer.target:
            if not self._config.permits(url):
                message = f"this worker may not touch {url}"
                raise StoreError(Fault.DENIED, "NotAllowed", message, "add it to the worker's --allow")

    def _require_shared_folder(self, target: str) -> None:
        """Or the file would land on this machine's own disk, and be reported as published."""
        folders = self.job.folders
        if not (folders and urls.is_local(target)):
            return
        folder = next((each for each in map(str, PurePath(target).parents) if each in folders), None)
        if folder is None:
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
        targets = {transfer.id: transfer.target for transfer in self.job.transfers} if opened else {}
        uploads = [Upload(targets[each.id], each.upload_id) for each in opened]
        aborts = (self.shared.stores.target(upload.url).abort_upload(upload) for upload in uploads)
        await asyncio.gather(*aborts, return_exceptions=True)


class InProcess:
    """Runs jobs as tasks of this event loop, and tells a listener what becomes of them."""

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

    async def close(self, grace_s: float) -> None:
        self._runner.hand_back(grace_s)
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
