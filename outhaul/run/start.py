"""The one way in: from settings and input to a head that runs on a thread and an event loop of its own."""

import asyncio
import contextlib
import contextvars
import itertools
import os
import resource
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import uvloop

from outhaul.run.inputs import Input, RunValidator, feed, refuse_sums_elsewhere
from outhaul.run.result import Result
from outhaul.settings.fields import FILES_OF_A_RUN, INPUT, Settings
from outhaul.settings.load import with_broker
from outhaul_core import urls
from outhaul_core.errors import RequestError, UnreachableError, Warnings, warn
from outhaul_core.executor import Executor
from outhaul_core.jobs import Terms
from outhaul_core.pacer import RetryPolicy
from outhaul_core.request import FileOptions, Request
from outhaul_core.storage.paced import Fence, PacedStores
from outhaul_core.storage.stores import Stores, endpoint_url
from outhaul_publisher.head import Ending, Head, Hook, Phase
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.inputs.validation import take_whole
from outhaul_publisher.ledger.database import RunLock, state_folder
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.ledger.plan import OptionTable, Plan
from outhaul_publisher.scheduling.batching import BatchRule
from outhaul_publisher.scheduling.coordinator import Rules
from outhaul_publisher.scheduling.dispatcher import Placement
from outhaul_publisher.scheduling.faults import EveryFileFails
from outhaul_publisher.scheduling.multipart import PartRule
from outhaul_publisher.sums import algorithm_of
from outhaul_workers.execution.meter import cores
from outhaul_workers.execution.runner import WorkerConfig

if TYPE_CHECKING:
    from outhaul.state.lease import Lease

T = TypeVar("T")

VALIDATED_FIRST = 1000
LEAST_OPEN_FILES = 16  # with fewer, the event loop may abort the process without a word
SPARE_BACKLOG_ON_DISK, SPARE_BACKLOG_ON_S3 = 500, 6000  # with fewer files, it would not pay
# What a resume does not inherit: the input, per-file options (which each request keeps), and this terminal's.
_NOT_STORED = {
    *FileOptions.model_fields.keys() - {"sse", "sse_kms_key_id", "acl"},
    *INPUT,
    *("dry_run", "detach", "allow", "idle_exit", "events", "state_dir", "as_json", "quiet", "verbose"),
}


def start(settings: Settings, given: Input, warnings: Warnings) -> "Run":
    """The input's start is read before the ledger is opened, so that a mistake leaves no folder behind."""
    if not given.is_stream:
        requests = map(RunValidator(settings).validate, given.requests())
        first_requests = list(itertools.islice(requests, VALIDATED_FIRST))
        return Run(settings, warnings).begin_whole(itertools.chain(first_requests, requests))
    arrivals, inbox = iter(given.arrivals), Inbox()
    first = list(itertools.islice(arrivals, 1))
    run = Run(settings, warnings).begin_stream(inbox)
    start_thread("input", lambda: feed(inbox, itertools.chain(first, arrivals), RunValidator(settings)))
    return run


def spare_process(settings: Settings, paths: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """For the command to start its run in. A caller's own program is never forked.

    A fork slows the head by some 15 ms, so it is made only for folders whose files a store copies by itself,
    where the head's one core sets the pace. Over TLS, handshakes outweigh the start of a process.
    """
    processes = settings.processes or settings.workers or cores()
    if processes == 1 or len(paths) < 2 or settings.broker or settings.broker_secret:
        return contextlib.nullcontext()
    sources, target = [*map(urls.parse, paths[:-1])], urls.parse_target(paths[-1])
    if urls.is_local(target) and any(map(os.path.isdir, filter(urls.is_local, sources))):
        backlog = SPARE_BACKLOG_ON_DISK
    elif (
        urls.scheme(target) == "s3"
        and any(urls.scheme(source) == "s3" and source.endswith("/") for source in sources)
        and (endpoint_url(settings.connection) or "").startswith("http:")
    ):
        backlog = SPARE_BACKLOG_ON_S3
    else:
        return contextlib.nullcontext()
    from outhaul_workers.embedded.spare import keeping_a_spare
    from outhaul_workers.embedded.subprocess import serve

    return keeping_a_spare(serve, backlog)


class Run:
    """A run in this process. Once it has begun or resumed, it goes on until `finished` is done."""

    def __init__(
        self,
        settings: Settings,
        warnings: Warnings,
        run_id: str | None = None,
        lease: "Lease | None" = None,
        fence: Fence | None = None,
    ) -> None:
        """`lease` is for a run that was found at its state URL, and `fence` for one that is not trusted."""
        if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) in range(LEAST_OPEN_FILES):
            raise UnreachableError(
                f"only {limit} files may be open at once", "raise the limit with ulimit -n"
            )
        self.id, self.folder = run_id or new_run_id(), state_folder(settings.state_dir)
        self.settings, self.warnings = with_broker(settings), warnings
        self.finished: Future[Ending] = Future()
        self._options = option_table(settings)
        self._stores = open_stores(self.settings)
        self._stores.fence = fence
        self._hooks = hooks_for(self.settings, self.id, self.folder)
        self._lease = lease
        if self.settings.state_url:
            self._keep_at_state_url()
        self._lock = RunLock(self.folder, self.id)
        self._interrupt: Callable[[], object] = lambda: None
        self._is_interrupted = self._is_cancelled = False

    def begin_whole(self, requests: Iterable[tuple[Request, str]]) -> Self:
        """For finite input, validated, which is all read before this returns."""
        with self._opening() as ledger:
            begin = self.id, self.settings.run_name, stored_form(self.settings)
            return self._start(take_whole(ledger, requests, self._options, begin))

    def begin_stream(self, inbox: Inbox, **facts: object) -> Self:
        """`facts` are kept with the run's settings."""
        with self._opening() as ledger:
            stored = stored_form(self.settings) | facts
            row = ledger.begin(self.id, self.settings.run_name, "publish", stored, is_stream=True)
            return self._start(Plan(ledger, row, self._options), inbox)

    def resume(self, inbox: Inbox | None = None) -> Self:
        """With an `inbox`, its stream goes on where a head that died left it."""
        with self._opening() as ledger:
            # With input to come, a retry would take a number from the input's.
            plan = Plan(ledger, ledger.find(self.id), self._options)
            for bucket in plan.buckets("target") if self.settings.sums else ():
                refuse_sums_elsewhere(self.settings.sums, bucket)
            plan.reopen(retries_files=not inbox)
            return self._start(plan, inbox)

    def interrupt(self) -> None:
        """Stop cleanly. Safe from any thread, and from a signal handler."""
        self._is_interrupted = True
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self._interrupt()

    def hand_back(self) -> None:
        """Stop cleanly, and leave the run for another head at its state URL."""
        if self._lease:
            self._lease.is_handed_back = True
        self.interrupt()

    @property
    def is_cancelled(self) -> bool:
        """By a person, from another process."""
        return self._is_cancelled or self.head.is_cancelled

    def goes_on(self, after_s: float) -> bool:
        """Wait that long, or until it has finished."""
        return not wait([self.finished], after_s).done

    def result(self) -> Result:
        """Once it has finished. Raises what refused the run, since there is then no run to tell of."""
        error = self.finished.result().error
        if error and self.head.snapshot().phase is Phase.REFUSED:
            raise error
        return Result(**vars(self._summary), warnings=tuple(self.warnings.kept), _folder=self.folder)

    def _cancel(self) -> None:
        self._is_cancelled = True
        self.interrupt()

    def _keep_at_state_url(self) -> None:
        from outhaul.run.hooks.checkpoints import Checkpoints
        from outhaul.run.hooks.earlier_records import EarlierRecords
        from outhaul.state.lease import Lease
        from outhaul.state.url import StateUrl

        self._lease = lease = self._lease or Lease(StateUrl(self.settings), self.id, self.folder)
        self._stores.stores.tenure, lease.on_cancel = lease, self._cancel
        self._hooks += EarlierRecords(lease.state), Checkpoints(self.settings, lease, self.warnings)

    @contextlib.contextmanager
    def _opening(self) -> Iterator[Ledger]:
        ledger = Ledger(self.folder)
        try:
            self._lock.acquire()
            yield ledger
        except BaseException:
            self._lock.release()
            ledger.close()
            raise

    def _start(self, plan: Plan, inbox: Inbox | None = None) -> Self:
        settings, stores = self.settings, self._stores
        rules, terms = rules_of(settings, stores), terms_of(settings, self.id)
        placement = placement_of(settings, self.id, stores, self._waiting_on_cpu)
        spared = own_files(settings, self.folder)
        kind: type[Head] = Head
        if plan.run.is_nextflow:
            from outhaul_publisher.publishdir.head import OutputHead

            kind = OutputHead
        shortfalls = self.warnings.shortfalls if settings.strict and kind is Head else None
        self.head = kind(plan, stores, rules, terms, placement, inbox, self._hooks, spared, shortfalls)
        start_thread("head", self._drive)
        return self

    def _waiting_on_cpu(self) -> int:
        """Pending files, unless S3 or --max-rate sets the pace: more processes would then not help."""
        now = self.head.snapshot()
        is_held_back = self.settings.max_rate or time.monotonic() - now.activity.throttled_at_s < 10
        return 0 if is_held_back else now.files_left

    def _drive(self) -> None:
        async def drive() -> Ending:
            interrupted, loop = asyncio.Event(), asyncio.get_running_loop()

            def interrupt() -> None:
                interrupted.set()
                if self._lease and not self._lease.is_handed_back:
                    self._lease.stop_for_good()

            self._interrupt = lambda: loop.call_soon_threadsafe(interrupt)
            if self._is_interrupted or (self._lease and self._lease.is_cancelled):
                interrupt()
            return await self.head.run(interrupted)

        try:
            with self.head.plan.ledger as ledger, contextlib.ExitStack() as afterwards:
                afterwards.callback(self._lock.release)
                if self._lease:
                    afterwards.callback(self._lease.close)
                ending = uvloop.run(drive())
                if self.head.snapshot().phase is not Phase.REFUSED:
                    self._summary = ledger.summary(ledger.find(self.id))
                if isinstance(ending.error, EveryFileFails):
                    from outhaul.run.iam_hints import add_iam_hint

                    add_iam_hint(ending.error, ledger, ledger.find(self.id))
        except BaseException as error:
            self.finished.set_exception(error)
        else:
            self.finished.set_result(ending)


def retry_policy(settings: Settings) -> RetryPolicy:
    return RetryPolicy(
        max_attempts=settings.max_attempts,
        delay_s=settings.retry_delay,
        max_delay_s=settings.retry_max_delay,
        jitter=settings.retry_jitter,
    )


def worker_config(settings: Settings) -> WorkerConfig:
    return WorkerConfig(
        settings.connection, settings.source_connection, settings.store_name, settings.fusion_mount
    )


def stored_form(settings: Settings) -> dict[str, Any]:
    """What the ledger keeps of a run's settings. A broker's URL is kept only if it can hold no password."""
    stored = settings.model_dump(mode="json", exclude=_NOT_STORED, exclude_unset=True)
    stored["stores"] = worker_config(settings).identities
    if endpoint := endpoint_url(settings.connection):
        stored["endpoint_url"] = endpoint
    if settings.broker and ("@" in settings.broker or "password" in settings.broker):
        stored["broker_address"] = stored.pop("broker").rpartition("@")[2].partition("?")[0]
    elif not settings.broker_secret:
        stored["broker"] = settings.broker
    return stored


def open_stores(settings: Settings) -> PacedStores:
    # Workers elsewhere have the Fusion mount. The head needs none to list and delete.
    engine = "native" if settings.engine == "fusion" and settings.broker else settings.engine
    stores = Stores(settings.connection, engine, settings.reading_connection, settings.fusion_mount)
    return PacedStores(stores, retry_policy(settings), settings.stall_timeout, settings.max_rate)


def rules_of(settings: Settings, stores: PacedStores) -> Rules:
    wait_s = settings.batch_wait if settings.batch_wait is not None else 1.0 if settings.batch_size else 0.1
    one_s3 = stores.stores.same_store("s3://source/", "s3://target/")
    return Rules(
        BatchRule(settings.batch_size, settings.batch_bytes, wait_s),
        PartRule(settings.multipart_threshold, settings.part_size, one_s3),
        settings.stall_timeout,
        settings.max_rate,
    )


def terms_of(settings: Settings, run: str) -> Terms:
    store, source_store = worker_config(settings).identities
    return Terms(
        run=run,
        store=store,
        source_store=source_store,
        engine=settings.engine,
        retry=retry_policy(settings),
        request_payer=settings.request_payer,
        expected_bucket_owner=settings.expected_bucket_owner,
        role_arn=settings.role_arn,
        external_id=settings.external_id,
        no_sign_request=settings.no_sign_request,
        sums=algorithm_of(settings.sums) if settings.sums else None,
    )


def placement_of(settings: Settings, run: str, stores: PacedStores, backlog: Callable[[], int]) -> Placement:
    def executor(here: bool) -> Executor:
        if settings.broker and not here:
            from outhaul_workers.distributed.executor import CeleryExecutor

            return CeleryExecutor(settings.broker, settings.queue, run)
        from outhaul_workers.embedded.executor import EmbeddedExecutor

        processes = settings.processes or (1 if settings.broker else settings.workers)
        return EmbeddedExecutor(worker_config(settings), stores.stores, processes, backlog)

    return Placement(
        executor, settings.broker is None, settings.shared_path, stores.fence, stores.stores.tenure
    )


def option_table(settings: Settings) -> OptionTable:
    return OptionTable(" ".join(filter(None, worker_config(settings).identities)))


def own_files(settings: Settings, folder: Path) -> list[str]:
    """What a run writes besides its targets."""
    named = (getattr(settings, field) for field in (*FILES_OF_A_RUN, "state_url"))
    return [str(folder), *filter(None, named)]


def hooks_for(settings: Settings, run: str, folder: Path) -> list[Hook]:
    """Raises `RequestError` for one that cannot be had, before anything is written."""
    hooks: list[Hook] = []
    if settings.broker:
        from outhaul.run.hooks.fleet import FleetHook, ListenerWatch

        hooks.append(FleetHook(settings, run, folder) if settings.fleet_kind else ListenerWatch(settings))
    elif settings.fleet not in (None, "local"):
        raise RequestError(
            f"the {settings.fleet} fleet needs a broker", "give --broker, at an address that it can reach"
        )
    elif settings.engine == "s5cmd":
        from outhaul_workers.execution.s5cmd import find_s5cmd

        find_s5cmd()
    if settings.names_a_cloud and not (settings.broker or settings.fleet):
        warn("the copies run on this machine: cloud workers need --fleet and a broker")
    if settings.job_dir:
        from outhaul.run.hooks.job_folders import JobFolders

        hooks.append(JobFolders(settings, settings.job_dir))
    if settings.sums:
        from outhaul.run.hooks.own_files import SumsFile

        hooks.append(SumsFile(settings, settings.sums))
    if settings.receipt:
        from outhaul.run.hooks.own_files import StoredReceipt

        hooks.append(StoredReceipt(settings, settings.receipt, run))
    if settings.with_tower:
        from outhaul.run.hooks.platform import PlatformHook

        hooks.append(PlatformHook(settings.run_name or run))
    if settings.marker:  # after all that can fail the run
        from outhaul.run.hooks.own_files import CompletionMarker

        hooks.append(CompletionMarker(settings, settings.marker))
    return hooks


def start_thread(name: str, work: Callable[[], object]) -> None:
    """Its warnings go where the caller's do."""
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[work], name=f"outhaul-{name}", daemon=True).start()


def with_stores(settings: Settings, work: Callable[[PacedStores], Awaitable[T]]) -> T:
    """Do `work` outside any run, also where this thread has an event loop going, as in a notebook."""

    async def opened() -> T:
        async with contextlib.aclosing(open_stores(settings)) as stores:
            return await work(stores)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return uvloop.run(opened())
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, uvloop.run, opened()).result()
