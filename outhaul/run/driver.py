"""A run in this process: settings wired to a head, on a thread and an event loop of its own."""

import asyncio
import contextlib
import contextvars
import resource
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Self

import uvloop

from outhaul.run.hooks import hooks_for
from outhaul.run.result import Result
from outhaul.run.wiring import (
    Placement,
    open_stores,
    option_table,
    own_files,
    rules_of,
    stored_form,
    terms_of,
    with_broker,
)
from outhaul.settings.fields import Settings
from outhaul_core.errors import Shortfall, UnreachableError
from outhaul_core.request import Request
from outhaul_publisher.head import Ending, Head, Phase
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.inputs.validation import Validator, take_whole
from outhaul_publisher.ledger.database import RunLock, state_folder
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.scheduling.early_stop import EveryFileFails

MOST_WARNINGS = 100
LEAST_OPEN_FILES = 16  # with fewer, the event loop may abort the process without a word


class Warnings:
    """Each is kept for the result, and told once."""

    def __init__(self, tell: Callable[[str], None] = lambda _: None) -> None:
        self.kept: dict[str, None] = {}
        self.shortfalls: list[str] = []
        self._tell = tell

    def __call__(self, message: str) -> None:
        is_new_shortfall = isinstance(message, Shortfall) and message not in self.shortfalls
        if is_new_shortfall and len(self.shortfalls) < MOST_WARNINGS:
            self.shortfalls.append(message)
        if len(self.kept) >= MOST_WARNINGS and message not in self.kept:
            message = f"warnings past the first {MOST_WARNINGS} are left out"
        if message not in self.kept:
            self.kept[message] = None
            self._tell(message)


class Driver:
    """Make one with `whole`, `stream` or `resumed`. It then runs until `finished` is done."""

    def __init__(self, settings: Settings, run: str, folder: Path, warnings: Warnings) -> None:
        if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) in range(LEAST_OPEN_FILES):
            raise UnreachableError(
                f"only {limit} files may be open at once", "raise the limit with ulimit -n"
            )
        settings = with_broker(settings)
        self.settings, self.run, self.folder, self.warnings = settings, run, folder, warnings
        self.finished: Future[Ending] = Future()
        self.inbox = Inbox()
        self._stores = open_stores(settings)
        self._hooks = hooks_for(settings, run, folder)
        self._lock = RunLock(folder, run)
        self._interrupt: Callable[[], object] = lambda: None
        self._is_interrupted = False

    @classmethod
    def whole(cls, settings: Settings, requests: Iterable[Request], warnings: Warnings) -> Self:
        """For finite input, which is all read and checked before this returns."""
        self = cls(settings, new_run_id(), state_folder(settings.state_dir), warnings)
        with self._opening() as ledger:
            begin = self.run, settings.run_name, stored_form(settings)
            self._start(take_whole(ledger, requests, Validator(), option_table(settings), begin))
        return self

    @classmethod
    def stream(cls, settings: Settings, warnings: Warnings, **facts: object) -> Self:
        """For input that comes through `inbox`. `facts` are kept with the run's settings."""
        self = cls(settings, new_run_id(), state_folder(settings.state_dir), warnings)
        with self._opening() as ledger:
            stored = stored_form(settings) | facts
            run = ledger.begin(self.run, settings.run_name, "publish", stored, is_stream=True)
            self._start(Plan(ledger, run, option_table(settings)), self.inbox)
        return self

    @classmethod
    def resumed(
        cls, settings: Settings, run_id: str, folder: Path, warnings: Warnings, has_input: bool = False
    ) -> Self:
        """If it `has_input`, its stream goes on where a head that died left it."""
        self = cls(settings, run_id, folder, warnings)
        with self._opening() as ledger:
            # With input to come, a retry would take a number from the input's.
            plan = Plan.reopened(
                ledger, ledger.find(run_id), option_table(settings), retries_files=not has_input
            )
            self._start(plan, self.inbox if has_input else None)
        return self

    def interrupt(self) -> None:
        """Stop cleanly. Safe from any thread, and from a signal handler."""
        self._is_interrupted = True
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self._interrupt()

    def result(self) -> Result:
        """Once it has finished. Raises what refused the run, since there is then no run to tell of."""
        error = self.finished.result().error
        if self._summary is None:
            assert error
            raise error
        return Result(**self._summary._asdict(), warnings=tuple(self.warnings.kept), _folder=self.folder)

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

    def _start(self, plan: Plan, inbox: Inbox | None = None) -> None:
        settings = self.settings
        placement = Placement(settings, self.run, self._stores.stores, self._waiting_on_cpu)
        rules, terms = rules_of(settings, self._stores), terms_of(settings, self.run)
        spared = own_files(settings, self.folder)
        kind: type[Head] = Head
        if plan.run.is_nextflow:
            from outhaul_publisher.publishdir.head import OutputHead

            kind = OutputHead
        shortfalls = self.warnings.shortfalls if settings.strict and kind is Head else None
        self.head = kind(plan, self._stores, rules, terms, placement, inbox, self._hooks, spared, shortfalls)
        threading.Thread(
            target=contextvars.copy_context().run, args=[self._drive], name="outhaul-head", daemon=True
        ).start()

    def _waiting_on_cpu(self) -> int:
        """Pending files, unless S3 or --max-rate sets the pace: more processes would then not help."""
        _, counts, activity = self.head.snapshot()
        is_held_back = self.settings.max_rate or time.monotonic() - activity.throttled_at_s < 10
        return 0 if is_held_back else counts.pending

    def _drive(self) -> None:
        async def drive() -> Ending:
            interrupted, loop = asyncio.Event(), asyncio.get_running_loop()
            self._interrupt = lambda: loop.call_soon_threadsafe(interrupted.set)
            if self._is_interrupted:
                interrupted.set()
            return await self.head.run(interrupted)

        try:
            with self.head.plan.ledger as ledger, contextlib.ExitStack() as afterwards:
                afterwards.callback(self._lock.release)
                ending = uvloop.run(drive())
                self._summary = (
                    None
                    if self.head.snapshot().phase is Phase.REFUSED
                    else ledger.summary(ledger.find(self.run))
                )
                if isinstance(ending.error, EveryFileFails):
                    from outhaul.run.iam_hints import add_iam_hint

                    add_iam_hint(ending.error, ledger, ledger.find(self.run))
        except BaseException as error:
            self.finished.set_exception(error)
        else:
            self.finished.set_result(ending)
