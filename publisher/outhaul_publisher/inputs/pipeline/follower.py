"""The loop that turns a pipeline's finished tasks into requests."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice

from outhaul_core.errors import OuthaulError, RequestError, Shortfall, warn
from outhaul_core.request import Request
from outhaul_core.storage.store import Connection
from outhaul_core.trace import SUCCEEDED, Task
from outhaul_publisher.inputs.pipeline.feeds import LineageFeed, TraceFeed
from outhaul_publisher.inputs.pipeline.moved import FoldersBeforeMoves
from outhaul_publisher.inputs.pipeline.rules import Rule
from outhaul_publisher.inputs.pipeline.selection import Selection, select
from outhaul_publisher.ledger.database import state_folder
from outhaul_publisher.ledger.rows import Problem
from outhaul_telemetry.nextflow.folders import map_in_order
from outhaul_telemetry.nextflow.lineage import LineageTask
from outhaul_telemetry.nextflow.task_folder import TaskFolderReader

POLL_S = 0.2
_THREADS = 192  # a task on S3 is two round trips, and a thousand can end at once
_ABSENCES_NAMED = 10  # for each process: a thousand samples may each lack an optional file
_NAME_THE_WORK_DIR = "repeat the command, with --work-dir naming the folder that Nextflow worked in"

Event = Request | Task | Problem


def follow(
    rules: Sequence[Rule],
    *,
    trace: str | None = None,
    lineage: str | None = None,
    work_dir: str | None = None,
    connection: Connection | None = None,
    state_dir: str | None = None,
    keep_going: Callable[[], bool],
) -> Iterator[Event]:
    """Each task that ends, once, and after it the requests and problems that it gives rise to.

    It blocks, polling while `keep_going()`, and then makes one last pass. A trace or a store that is
    unusable as a whole, or still absent by then, raises. So does a wrong work directory, and before anything
    is yielded, so that it begins no run. The ledger in `state_dir` tells what earlier runs have moved.
    """
    with ExitStack() as stack:
        feed: TraceFeed | LineageFeed
        if lineage:
            feed = LineageFeed(lineage, connection)
            stack.callback(feed.store.close)
        else:
            feed = TraceFeed(str(trace), work_dir is not None, connection)
        folders = stack.enter_context(closing(FoldersBeforeMoves(connection, state_folder(state_dir))))
        yield from _Follower(rules, feed, TaskFolderReader(work_dir, folders=folders)).events(keep_going)


class _Follower:
    def __init__(
        self, rules: Sequence[Rule], feed: TraceFeed | LineageFeed, reader: TaskFolderReader
    ) -> None:
        self._rules = rules
        self._feed = feed
        self._reader = reader
        self._deferred: list[Task] = []
        self._processes: set[str] = set()
        self._selecting: set[Rule] = set()
        self._matching: set[Rule] = set()
        self._absent: defaultdict[str | None, dict[str, list[str]]] = defaultdict(dict)  # by process, output
        self._has_seen_a_folder = False
        self._first_unreadable: Problem | None = None

    def events(self, keep_going: Callable[[], bool]) -> Iterator[Event]:
        held: list[Event] = []
        for event in self._events(keep_going):
            held.append(event)
            if self._has_seen_a_folder:
                yield from held
                held.clear()
        if self._first_unreadable and not self._has_seen_a_folder:
            raise RequestError(
                f"no task's folder could be read: {self._first_unreadable.message}", _NAME_THE_WORK_DIR
            )
        yield from held
        for shortfall in self._shortfalls():
            warn(Shortfall(shortfall))

    def _events(self, keep_going: Callable[[], bool]) -> Iterator[Event]:
        while keep_going():
            yield from self._take(self._feed.poll(final=False), final=False)
            time.sleep(POLL_S)
        yield from self._take(self._feed.poll(final=True), final=True)
        yield from self._take(self._deferred, final=True)

    def _take(self, news: Iterable[Task | Problem], final: bool) -> Iterator[Event]:
        for result in map_in_order(self._select, news, _THREADS):
            if isinstance(result, Problem):
                yield result
                continue
            task, selection = result
            self._note_folder(selection)
            if selection.unreadable and not final:  # a network file system can lag behind the trace
                if not self._deferred:
                    warn(f"{selection.unreadable.message} (such tasks are tried again at the end)")
                self._deferred.append(task)
            else:
                yield from self._report(task, selection)

    def _note_folder(self, selection: Selection) -> None:
        self._has_seen_a_folder |= selection.has_folder or bool(selection.found)
        if self._has_seen_a_folder or self._first_unreadable or not selection.unreadable:
            return
        self._first_unreadable, work_dir, exists = selection.unreadable, self._reader.work_dir, True
        # Nextflow makes it before any task, so there is no need to wait for the pipeline's end.
        with suppress(OuthaulError):
            exists = not work_dir or self._reader.folders.exists(work_dir)
        if not exists:
            raise RequestError(f"the work directory {work_dir} does not exist", _NAME_THE_WORK_DIR)

    def _select(self, item: Task | Problem) -> tuple[Task, Selection] | Problem:
        return item if isinstance(item, Problem) else (item, select(item, self._rules, self._reader))

    def _report(self, heard_of: Task, selection: Selection) -> Iterator[Event]:
        task = selection.task
        if task.record.status in SUCCEEDED and task.record.process:
            self._processes.add(task.record.process)
        self._selecting.update(selection.selecting)
        self._matching.update(selection.matching)
        for warning in selection.warnings:
            warn(Shortfall(warning))
        for output in selection.absent:
            self._absent[task.record.process].setdefault(output, []).append(str(task.record.name))
        yield task
        for found in [selection.unreadable] if selection.unreadable else selection.found:
            if (
                isinstance(found, Request)
                and isinstance(self._feed, LineageFeed)
                and isinstance(heard_of, LineageTask)
                and self._feed.is_superseded(heard_of, found.target)
            ):
                warn(
                    Shortfall(
                        f"{task.record.process} has outputs for one target from several runs, and those made "
                        "last are published; a -resume that went back to older ones shows only in its trace"
                    )
                )
            else:
                yield found

    def _shortfalls(self) -> Iterator[str]:
        """The rules that were idle, and the outputs that are absent."""
        names = sorted(self._processes)
        seen = ", ".join(names[:10]) + (", …" if len(names) > 10 else "") or "none"
        for rule in self._rules:
            if rule not in self._selecting:
                yield f"{rule.label} matched no task; the processes that succeeded: {seen}"
            elif rule not in self._matching:
                yield f"{rule.label} matched no output; a pattern must match an output's whole path"
        for process, absent in self._absent.items():
            for output, (first, *others) in islice(absent.items(), _ABSENCES_NAMED):
                tasks = f"{first} and {len(others):,} more" if others else first
                yield f"the output {output} of {tasks} is absent; unless it is optional, it is lost"
            if len(absent) > _ABSENCES_NAMED:
                yield f"{len(absent) - _ABSENCES_NAMED:,} more outputs of {process} are absent"
