"""One head's life with one run: plan it, have it copied, finish it, and record how it ended."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, replace
from datetime import UTC, datetime
from enum import IntEnum, auto
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, under_strict, warn
from outhaul_core.jobs import Terms
from outhaul_core.receipt import RunStatus
from outhaul_core.storage.paced import PacedStores
from outhaul_core.trace import Task
from outhaul_core.units import format_count
from outhaul_publisher.finishing import finish
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.instructions import Settle
from outhaul_publisher.ledger.digests import Undigested
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.progress import Progress
from outhaul_publisher.ledger.rows import Counts, Problem, Pulse
from outhaul_publisher.pace import Pace
from outhaul_publisher.planning.collisions import Collisions
from outhaul_publisher.planning.planner import Planner
from outhaul_publisher.scheduling.coordinator import Rules
from outhaul_publisher.scheduling.dispatcher import Activity, Dispatcher, EndedAttempt, Placement
from outhaul_publisher.task_group import task_group

LAST_ABORTS_S = 10
PULSE_S = 1
INCOMPLETE = OuthaulError(
    "the input is incomplete: what was recorded has been published, and nothing was deleted",
    "publish the whole input again; files that are already there are not copied twice",
)


class Phase(IntEnum):
    """A run only moves forwards, and may skip some."""

    CONNECTING = auto()
    CHECKING = auto()  # planning, with nothing sent: a request that cannot be met stops the whole run
    HOLDING = auto()  # the same for a resumed run, where it fails only its own files
    PLANNING = auto()  # copies go out as they are planned
    COPYING = auto()  # the plan is whole
    FINISHING = auto()  # deleting the sources of moves, and pruning
    REFUSED = auto()  # before any write, so the ledger has forgotten the run


class Snapshot(NamedTuple):
    phase: Phase
    counts: Counts
    activity: Activity

    @property
    def files_left(self) -> int:
        return self.counts.pending + self.activity.to_hash


class Ending(NamedTuple):
    state: str  # succeeded, failed or interrupted
    error: OuthaulError | None = None

    @property
    def error_code(self) -> int | None:
        return self.error.exit_code if self.error else None


class Hook:
    """Something that goes along with a run, such as a fleet or a reporter. Each method is optional."""

    async def accompany(self, head: "Head") -> None:
        """Runs beside the work, and is cancelled when that ends. An error here stops the run."""

    async def before_planning(self, head: "Head") -> None:
        """The run's stores have answered."""

    async def before_writing(self, head: "Head") -> None:
        """The run will not be refused now, and no target has been touched."""

    def attempt_ended(self, ended: EndedAttempt) -> None:
        """Must not block."""

    async def jobs_ended(self, head: "Head") -> None:
        """No job is out, and none will be."""

    async def before_deleting(self, head: "Head") -> None: ...

    async def run_refused(self, head: "Head", ending: Ending) -> None:
        """In place of `run_ended`. The ledger is about to forget the run."""

    async def run_ended(self, head: "Head", ending: Ending) -> None:
        """The ledger has the ending. An error here turns success into failure."""


class Head:
    _planner_kind: type[Planner] = Planner
    _collisions_kind: type[Collisions] = Collisions

    def __init__(
        self,
        plan: Plan,
        stores: PacedStores,
        rules: Rules,
        terms: Terms,
        placement: Placement,
        inbox: Inbox | None = None,
        hooks: Sequence[Hook] = (),
        own_files: Sequence[str] = (),
        shortfalls: Sequence[str] | None = None,
    ) -> None:
        """`own_files` are what the run writes besides its targets, which pruning must spare.

        A strict run has `shortfalls`, which fill as `warn` hears of them.
        """
        self.plan, self.stores = plan, stores
        self.progress = Progress(plan)
        self._dispatcher = Dispatcher(plan, rules, terms, placement, self._settled, self._attempt_ended)
        self._phase = Phase.CONNECTING
        self.inbox, self._hooks, self._own_files = inbox, hooks, own_files
        collisions = self._collisions_kind(
            plan, stores, rules.parts, self._entered, inbox, lambda: self._phase is Phase.CHECKING
        )
        self._planner = self._planner_kind(collisions)
        self._shortfalls, self._sums = shortfalls, terms.sums
        self.had_ended = plan.run.state == "succeeded" and not plan.has_sources_left()
        self.is_cancelled = False  # through the ledger
        self._may_prune: bool | None = None
        self._is_held = False  # whether all is planned before anything is sent
        self._began_s = time.monotonic() - plan.run.seconds
        self._taken_up = replace(plan.ledger.status(plan.run), state="running", error=None, exit_code=None)
        self._pulse, self._done = Pulse(last_progress=_now()), (0, 0, 0, 0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began_s

    def snapshot(self) -> Snapshot:
        """Safe to call from any thread."""
        return Snapshot(self._phase, copy(self.plan.counts), copy(self._dispatcher.activity))

    def status(self) -> RunStatus:
        """Safe to call from any thread. Files are counted as new, replaced or pruned only at the end."""
        phase, counts, activity = self.snapshot()
        return replace(
            self._taken_up,
            **asdict(counts),
            **self._pulse._asdict(),
            jobs=max(self._taken_up.jobs, activity.last_job),
            seconds=round(self.seconds, 2),
            is_planned=phase >= Phase.COPYING,
        )

    def note_holdup(self, why: str) -> None:
        """Why the workers that the run needs have yet to start, or empty if none is on its way."""
        self._dispatcher.note_holdup(why)

    @property
    def _may_have_written(self) -> bool:
        return self._phase is Phase.FINISHING or self.progress.last_numbers()[1] > 0

    async def run(self, interrupted: asyncio.Event) -> Ending:
        """Raises only if the ledger cannot be written."""
        work = asyncio.create_task(self._work_with_pulse(interrupted))
        interruption = asyncio.create_task(interrupted.wait())
        await asyncio.wait([work, interruption], return_when=asyncio.FIRST_COMPLETED)
        work.cancel()
        interruption.cancel()
        try:
            ending = await work
        except asyncio.CancelledError:
            ending = Ending("interrupted")
        except OuthaulError as error:
            ending = Ending("failed", error)
        finally:
            if self.inbox:
                self.inbox.close(cleanly=False)
        try:
            return await self._end(ending)
        finally:
            await self.stores.aclose()

    async def _work_with_pulse(self, interrupted: asyncio.Event) -> Ending:
        async with task_group(1) as tasks:
            pulse = await tasks.start(self._keep_pulse, interrupted)
            ending = await self._work()
            pulse.cancel()
        return ending

    async def _work(self) -> Ending:
        try:
            async with task_group(len(self._hooks) + 1) as tasks:
                beside = [await tasks.start(hook.accompany, self) for hook in self._hooks]
                await tasks.start(self._plan)
                await self._copy()
                for task in beside:
                    task.cancel()
        finally:
            # An interruption must not cut this short, or finished copies would go unrecorded.
            closing = asyncio.create_task(self._stop_jobs())
            try:
                await asyncio.shield(closing)
            finally:
                await closing
        self._enter(Phase.FINISHING)
        return await self._finish()

    async def _copy(self) -> None:
        await self._dispatcher.start()
        while self._phase <= Phase.CHECKING:
            await self._dispatcher.turn(may_send=False, is_planned=False)
        for hook in self._hooks:
            await hook.before_writing(self)
        self._started()
        while await self._dispatcher.turn(self._phase >= Phase.PLANNING, self._phase >= Phase.COPYING):
            pass
        if self._sums and self.plan.is_whole:
            await self._hash(self._sums)

    async def _hash(self, algorithm: str) -> None:
        """Before a move deletes its sources, which may be all that the role can read."""
        self._dispatcher.turn_to(undigested := Undigested(self.plan, algorithm, not self.had_ended))
        while await self._dispatcher.turn(may_send=True, is_planned=True):
            pass
        if undigested.failed:
            files = format_count(undigested.failed, "file")
            raise OuthaulError(
                f"no sums file was written, since {files} could not be hashed: {undigested.first_error}",
                "what was copied stays, and nothing was deleted",
            )

    def _started(self) -> None:
        """The executor is up."""

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self._dispatcher.wake()

    async def _stop_jobs(self) -> None:
        try:
            await self._dispatcher.close()
        finally:
            for hook in self._hooks:
                await hook.jobs_ended(self)

    async def _plan(self) -> None:
        await (self._plan_stream(self.inbox) if self.inbox else self._plan_recorded())
        self._planner.warn_of_unmatched()
        self._fail_shortfalls_of_input()
        if not self.plan.has_unplanned():
            self.plan.mark("planning_ended")
        self._enter(Phase.COPYING)

    async def _plan_recorded(self) -> None:
        plan, planner = self.plan, self._planner
        await self._make_contact()
        self._is_held = planner.needs_whole_plan or self._shortfalls is not None
        if plan.run.is_stream or self._may_have_written:
            self._enter(Phase.HOLDING if self._is_held else Phase.PLANNING)
        else:
            self._enter(Phase.CHECKING)
        self._fail_shortfalls_of_input()
        is_resumed = plan.last_id > 0 or self._phase is not Phase.CHECKING
        await planner.plan_all(in_order=plan.run.is_stream)
        if is_resumed:
            planner.collisions.review_pending()

    def _fail_shortfalls_of_input(self) -> None:
        """They are kept as failures, since a resume would not meet them again."""
        if not self._shortfalls:
            return
        has_begun = self.plan.counts.pending or self._may_have_written
        is_before_writes = self._phase is Phase.CHECKING or not has_begun
        self._planner.enter_problems([Problem("--strict", message) for message in self._shortfalls])
        if is_before_writes:
            raise RequestError(under_strict(self._shortfalls))

    async def _plan_stream(self, inbox: Inbox) -> None:
        arrived, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            if not arrived.is_set():  # it is cleared before each taking, so nothing is missed
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(arrived.set)

        async def take_in() -> None:
            while True:
                arrived.clear()
                is_closed = inbox.is_closed
                self._take(inbox)
                recorded.set()
                if is_closed:
                    return self.plan.mark("input_closed") if inbox.closed_cleanly else None
                await arrived.wait()
                await asyncio.sleep(0.01)  # requests that come together share a commit and a listing

        inbox.wake, recorded, has_contact = wake, asyncio.Event(), False
        self._enter(Phase.PLANNING)
        async with task_group(2) as beside, task_group(64) as tasks:
            taking = await beside.start(take_in)
            while True:
                await recorded.wait()
                recorded.clear()
                is_last = taking.done()
                if not has_contact and self.plan.has_unplanned():
                    await self._make_contact()
                    has_contact = True
                while await self._planner.start_round(tasks, in_order=True):
                    pass
                if is_last:
                    return

    def _take(self, inbox: Inbox) -> None:
        items = inbox.take()
        if requests := [item for item in items if not isinstance(item, Task | Problem)]:
            self.plan.add_requests(requests)
        if tasks := [item for item in items if isinstance(item, Task)]:
            self.plan.ledger.add_tasks(self.plan.run, tasks)
        if problems := [item for item in items if isinstance(item, Problem)]:
            self._planner.enter_problems(problems)

    async def _make_contact(self) -> None:
        await self.stores.make_contact(*map(self.plan.buckets, ("source", "target")))
        for hook in self._hooks:
            await hook.before_planning(self)

    def _entered(self) -> None:
        if not self._is_held:
            self._enter(max(self._phase, Phase.PLANNING))

    def _settled(self, settle: Settle) -> None:
        if self.inbox and self.inbox.watchers:
            owners = self.progress.requests_of([outcome.id for outcome in settle.outcomes])
            for outcome, transfer, owner in zip(settle.outcomes, settle.transfers, owners, strict=True):
                self.inbox.settled(outcome.id, owner, outcome.status, transfer.size, outcome.note)

    def _attempt_ended(self, ended: EndedAttempt) -> None:
        for hook in self._hooks:
            hook.attempt_ended(ended)

    async def _keep_pulse(self, interrupted: asyncio.Event) -> None:
        """Tell other processes how the run is going, and hear whether one has cancelled it."""
        plan, pace = self.plan, Pace(self.plan.counts)
        while not plan.ledger.is_cancelled(plan.run):
            await asyncio.sleep(PULSE_S)
            phase, counts, activity = self.snapshot()
            eta_s = pace.read(counts, activity.bytes_in_parts).eta_s
            pulse = Pulse(activity.workers, self._last_progress(), eta_s if phase is Phase.COPYING else None)
            with plan.db.transaction():
                self.progress.keep_seconds(self.seconds)
                if pulse != self._pulse:
                    plan.ledger.note(plan.run, "pulse", pulse)
            self._pulse = pulse
        self.is_cancelled = True
        interrupted.set()

    def _last_progress(self) -> str | None:
        counts, before = self.plan.counts, self._done
        self._done = (
            counts.settled,
            counts.pending,
            self._dispatcher.activity.steps_done,
            self.stores.answered,
        )
        return self._pulse.last_progress if self._done == before else _now()

    async def note_stale_files(self) -> bool:
        """Record what it is about to prune, so that a checkpoint holds that for an undo. Whether it may."""
        if self._may_prune is None:
            self._may_prune = await finish.note_stale_files(self.plan, self.stores, self._own_files)
        return self._may_prune

    async def _finish(self) -> Ending:
        plan = self.plan
        unmade = await finish.tidy_up(plan, self.stores)
        if not plan.is_whole:
            return Ending("failed", INCOMPLETE)
        if plan.options.has_moves or finish.asks_to_prune(plan):
            for hook in self._hooks:
                await hook.before_deleting(self)
        if not self._shortfalls:
            await finish.delete_sources(plan, self.stores)
        if plan.counts.failed or unmade or self._shortfalls:
            if finish.asks_to_prune(plan):
                warn("nothing was pruned, since the run has failed")
            return Ending("failed", unmade or (None if plan.counts.failed else self._shortfall))
        await finish.prune(plan, self.stores, self._own_files)
        if self._shortfalls:
            return Ending("failed", self._shortfall)
        plan.note("finished")  # so that no later head prunes what has come since
        return Ending("succeeded")

    @property
    def _shortfall(self) -> OuthaulError | None:
        return OuthaulError(under_strict(self._shortfalls)) if self._shortfalls else None

    async def _end(self, ending: Ending) -> Ending:
        plan, run = self.plan, self.plan.run
        if self.inbox:
            self._take(self.inbox)  # so that resume has every request that was accepted
        if isinstance(ending.error, RequestError) and self._may_have_written:
            ending = Ending("failed", UnreachableError(ending.error.message, ending.error.hint))
        elif isinstance(ending.error, RequestError) and (
            self._phase is Phase.CHECKING or (self._is_held and not run.is_stream)
        ):
            return await self._refuse(ending)
        if ending.error and self._phase is not Phase.FINISHING:
            with contextlib.suppress(TimeoutError, OuthaulError):
                await asyncio.wait_for(finish.abort_uploads(plan.ledger, run, self.stores), LAST_ABORTS_S)
        if ending.state == "interrupted" and (uploads := len(plan.ledger.open_uploads(run))):
            warn(f"{uploads:,} multipart uploads stay open for resume to finish; `outhaul clean` aborts them")
        self._record(ending)
        for hook in self._hooks:
            try:
                await hook.run_ended(self, ending)
            except OuthaulError as error:
                if ending.state != "succeeded":
                    warn(str(error))
                    continue
                self._record(ending := Ending("failed", error))
            if ending.state == "succeeded" and self._shortfalls:
                self._record(ending := Ending("failed", self._shortfall))
        return ending

    async def _refuse(self, ending: Ending) -> Ending:
        for hook in self._hooks:
            await hook.run_refused(self, ending)
        self.plan.ledger.forget(self.plan.run)
        self._enter(Phase.REFUSED)
        return ending

    def _record(self, ending: Ending) -> None:
        error = urls.without_credentials(str(ending.error)) if ending.error else None
        counts = self.plan.counts if ending.state == "succeeded" else None
        ledger, run = self.plan.ledger, self.plan.run
        ledger.note(run, "pulse", Pulse(last_progress=self._last_progress()))
        ledger.end(run, ending.state, self.seconds, error, counts, ending.error_code)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
