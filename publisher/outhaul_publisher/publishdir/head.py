"""The head of a Nextflow run: takes what the plugin hands over, and answers each item once."""

import contextlib
import os
import queue
import stat
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, UnreachableError, warn
from outhaul_core.request import Request
from outhaul_core.trace import Task
from outhaul_core.units import format_count
from outhaul_publisher.finishing import finish
from outhaul_publisher.head import INCOMPLETE, Ending, Head
from outhaul_publisher.inputs.inbox import Inbox, Watcher
from outhaul_publisher.instructions import Settle
from outhaul_publisher.ledger.outputs import COPIES, PRUNING, Debt, settle_debts
from outhaul_publisher.publishdir.planning import OutputCollisions, OutputPlanner
from outhaul_publisher.publishdir.prune import OutputPruner

FILES_NAMED = 10
UNFINISHED = OuthaulError(INCOMPLETE.message, "the pipeline stopped early, so run it again with -resume")


class Output(NamedTuple):
    request: Request
    prunes: bool  # as a directory, it replaces an earlier one whole
    is_cached: bool  # it keeps existing targets only because its task was not run again


class Bypass(NamedTuple):
    """Something that is published with no transfer of ours."""

    target: str
    is_left: bool = False  # Nextflow is to copy it
    source: str | None = None  # once Nextflow says that it is there
    moves: str = ""  # the source, if that takes it away


Item = Output | Bypass | Task | None


class Answer(NamedTuple):
    """An output is at its target, or any other item is in the ledger."""

    number: int
    is_left: bool = False
    error: str | None = None


READY = Answer(0)


class _Awaited(Watcher):
    def __init__(self, number: int, source: str, ended: Callable[["_Awaited"], None]) -> None:
        super().__init__()
        self.number, self.source, self._ended = number, source, ended

    def finish(self) -> None:
        self._ended(self)


class OutputHead(Head):
    _planner: OutputPlanner
    _planner_kind, _collisions_kind = OutputPlanner, OutputCollisions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.answers: queue.SimpleQueue[Answer | None] = queue.SimpleQueue()
        self._is_orphan = False
        self._umask = os.umask(0o077)  # it can be read only by setting it
        os.umask(self._umask)
        self._handed: deque[tuple[int, Item]] = deque()
        self._collisions, self._outputs = self._planner.collisions, self._planner.collisions.outputs
        self._awaited: dict[int, _Awaited] = {}
        self._readers: Counter[str] = Counter()
        self._held_moves: defaultdict[str, list[int]] = defaultdict(list)
        self._recorded: set[int] = set()
        self._tasks = self._outputs.task_hashes()
        self._collisions.succession.advance()
        if self.inbox:
            self._await_earlier_outputs(self.inbox)

    @property
    def has_unanswered(self) -> bool:
        return bool(self._awaited)

    def hand(self, number: int, item: Item) -> None:
        """From any thread. An item that an earlier head has had is not taken twice."""
        assert self.inbox
        self._handed.append((number, item))
        self.inbox.wake()

    def orphan(self) -> None:
        """Nextflow has gone, so nothing more may be deleted."""
        self._is_orphan = True

    def _await_earlier_outputs(self, inbox: Inbox) -> None:
        recorded = self._outputs.recorded()
        for number, source, _ in recorded:
            self._recorded.add(number)
            self._await(inbox, number, source)
        for number, status, note in self._outputs.outcomes():
            self._awaited[number].counts.add(status, 0)
            self._awaited[number].note(status, note)
        for number, _, is_planned in recorded:
            if is_planned:
                inbox.planned(number)

    def _started(self) -> None:
        self.answers.put(READY)

    async def _make_contact(self) -> None:
        """A store that is away is waited for. One that refuses fails its files, and `failOnError` decides."""
        try:
            await super()._make_contact()
        except UnreachableError as error:
            warn(str(error))

    def _take(self, inbox: Inbox) -> None:
        handed = [self._handed.popleft() for _ in range(len(self._handed))]
        outputs: list[tuple[int, Request, Debt]] = []
        others: dict[int, Item] = {}
        if not (handed := [(number, item) for number, item in handed if number not in self._recorded]):
            return
        with self.plan.db.transaction():
            for number, item in handed:
                if not isinstance(item, Output):
                    others[number] = item
                elif owed := self._with_debt(number, item):
                    outputs.append((number, *owed))
                else:
                    others[number] = Bypass(item.request.target, is_left=True)
            self._outputs.add(outputs)
            self._outputs.bypass(item[:3] for item in others.values() if isinstance(item, Bypass))
            tasks = [item for item in others.values() if isinstance(item, Task)]
            self.plan.ledger.add_tasks(self.plan.run, [t for t in tasks if t.full_hash not in self._tasks])
        for number, request, _ in outputs:
            self._await(inbox, number, request.source)
        for number, item in others.items():
            if isinstance(item, Bypass) and item.moves in self._readers:
                self._held_moves[item.moves].append(number)
            else:
                self.answers.put(Answer(number, isinstance(item, Bypass) and item.is_left))

    def _with_debt(self, number: int, output: Output) -> tuple[Request, Debt] | None:
        """The request as it is to be run, and what it owes. None for a folder that is to stay untouched."""
        request, options = output.request, output.request.options
        debt = Debt(COPIES | PRUNING * output.prunes, self.plan.run.settings["nextflow"]["began"], None)
        earlier = self._outputs.take_over_debt(request.source, request.target)
        if not output.is_cached:
            keeps = options.overwrite == "false" and not earlier and urls.is_local(request.target)
            return None if keeps and os.path.isdir(request.target) else (request, debt)
        if earlier and earlier.owes & COPIES and earlier.overwrite != "false":
            # With proof, what the earlier run did copy is not copied again.
            request = request._replace(options=options.model_copy(update={"overwrite": "standard"}))
        else:
            self._collisions.cached.add(number)
        return request, earlier._replace(owes=earlier.owes | COPIES) if earlier else debt

    def _await(self, inbox: Inbox, number: int, source: str) -> None:
        inbox.watchers[number] = self._awaited[number] = _Awaited(number, source, self._answer)
        self._readers[source] += 1

    def _answer(self, output: _Awaited) -> None:
        del self._awaited[output.number]
        failed, error = output.counts.failed, output.first_error
        error = f"{failed:,} files failed; the first: {error}" if failed > 1 else error
        self.answers.put(Answer(output.number, error=error if failed else None))
        self._readers[output.source] -= 1
        if not self._readers[output.source]:
            del self._readers[output.source]
            for number in self._held_moves.pop(output.source, ()):
                self.answers.put(Answer(number, is_left=True))

    def _settled(self, settle: Settle) -> None:
        super()._settled(settle)
        for outcome, transfer in zip(settle.outcomes, settle.transfers, strict=True):
            if outcome.status == "copied" and urls.is_local(transfer.target):
                _apply_umask(transfer.target, self._umask)
        self._collisions.succession.advance(transfer.target for transfer in settle.transfers)

    async def _finish(self) -> Ending:
        plan = self.plan
        await finish.tidy_up(plan, self.stores)
        self._warn_of_doubts()
        if not plan.is_whole:
            return Ending("failed", UNFINISHED)
        pruner = OutputPruner(plan, self.stores, self._own_files)
        if plan.options.has_moves or pruner.is_asked_for:
            for hook in self._hooks:
                await hook.before_deleting(self)
            if self._is_orphan:
                return Ending("interrupted")
            await finish.delete_sources(plan, self.stores)
            await pruner.prune()
        return Ending("failed" if plan.counts.failed else "succeeded")

    def _warn_of_doubts(self) -> None:
        if contested := self._collisions.succession.duplicates.contested():
            warn(
                f"{format_count(len(contested), 'target')} had more than one source, such as "
                f"{min(contested)}; `outhaul receipt` names each, and which of them won"
            )
        if doubtful := sorted(self._collisions.doubtful - contested):
            more = f" and {len(doubtful) - FILES_NAMED:,} more" * (len(doubtful) > FILES_NAMED)
            warn(
                f"kept for a cached task, though older than the source or of another size: "
                f"{', '.join(doubtful[:FILES_NAMED])}{more}; delete them, or set overwrite, and resume"
            )

    async def _end(self, ending: Ending) -> Ending:
        if self.inbox:
            self._take(self.inbox)
        settle_debts(self.plan.ledger, self.plan.run)
        if ending.state != "succeeded" and not (self._outputs.recorded() or self._outputs.task_hashes()):
            return await self._refuse(ending)  # the pipeline never began, so there is nothing to tell of
        return await super()._end(ending)


def _apply_umask(path: str, umask: int) -> None:
    """Our copy keeps all of a file's permission bits, and Nextflow's does not."""
    with contextlib.suppress(OSError):  # a file system that has none
        if (mode := stat.S_IMODE(os.stat(path).st_mode)) & umask:
            os.chmod(path, mode & ~umask)
