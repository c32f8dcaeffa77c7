"""The loop that turns a pipeline's finished tasks into requests."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

from outhaul_core.errors import RequestError
from outhaul_core.request import Request
from outhaul_core.storage.store import Connection
from outhaul_core.telemetry.record import SUCCEEDED
from outhaul_core.telemetry.task import Task
from outhaul_core.telemetry.task_folder import TaskFolderReader
from publisher.ledger.rows import Problem
from publisher.pipeline.feeds import LineageFeed, TraceFeed
from publisher.pipeline.rules import Rule
from publisher.pipeline.selection import Selection, select

POLL_S = 0.2
_THREADS = 192  # a task on S3 is two round trips, and a thousand can end at once
_TASKS_AHEAD = 2048

Event = Request | Task | Problem


def follow(
    rules: Sequence[Rule],
    *,
    trace: str | None = None,
    lineage: str | None = None,
    work_dir: str | None = None,
    connection: Connection | None = None,
    keep_going: Callable[[], bool],
    warn: Callable[[str], None],
) -> Iterator[Event]:
    """Each task that ends, once, and after it the requests and problems that it gives rise to.

    It blocks, polling while `keep_going()`, and then makes one last pass. A trace or a store that is
    unusable as a whole, or still absent by then, raises.
    """
    feed: TraceFeed | LineageFeed
    if trace and not lineage:
        feed = TraceFeed(trace, work_dir is not None, connection, warn)
    elif lineage and not trace:
        feed = LineageFeed(lineage, connection)
    else:
        raise RequestError("rules need one source of tasks", "give either --from-trace or --from-lineage")
    reader = TaskFolderReader(work_dir, connection)
    pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="outhaul-tasks")
    with closing(reader.folders):
        try:
            yield from _Follower(rules, feed, reader, pool, warn).events(keep_going)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class _Follower:
    def __init__(
        self,
        rules: Sequence[Rule],
        feed: TraceFeed | LineageFeed,
        reader: TaskFolderReader,
        pool: ThreadPoolExecutor,
        warn: Callable[[str], None],
    ) -> None:
        self._rules = rules
        self._feed = feed
        self._reader = reader
        self._pool = pool
        self._warn = warn
        self._said: set[str] = set()
        self._deferred: list[Task] = []
        self._processes: set[str] = set()
        self._selecting: set[Rule] = set()
        self._matching: set[Rule] = set()

    def events(self, keep_going: Callable[[], bool]) -> Iterator[Event]:
        while keep_going():
            yield from self._take(self._feed.poll(final=False), final=False)
            time.sleep(POLL_S)
        yield from self._take(self._feed.poll(final=True), final=True)
        yield from self._take(self._deferred, final=True)
        self._warn_of_idle_rules()

    def _take(self, news: Iterable[Task | Problem], final: bool) -> Iterator[Event]:
        for result in self._look_at(iter(news)):
            if isinstance(result, Problem):
                yield result
                continue
            task, selection = result
            if selection.unreadable and not final:  # a network file system can lag behind the trace
                if not self._deferred:
                    self._warn(f"{selection.unreadable.message} (such tasks are tried again at the end)")
                self._deferred.append(task)
            else:
                yield from self._report(selection)

    def _look_at(self, news: Iterator[Task | Problem]) -> Iterator[tuple[Task, Selection] | Problem]:
        def look(item: Task | Problem) -> tuple[Task, Selection] | Problem:
            return item if isinstance(item, Problem) else (item, select(item, self._rules, self._reader))

        while batch := list(islice(news, _TASKS_AHEAD)):
            yield from self._pool.map(look, batch)

    def _report(self, selection: Selection) -> Iterator[Event]:
        task = selection.task
        if task.record.status in SUCCEEDED and task.record.process:
            self._processes.add(task.record.process)
        self._selecting.update(selection.selecting)
        self._matching.update(selection.matching)
        for warning in selection.warnings:
            self._say_once(warning)
        yield task
        for found in [selection.unreadable] if selection.unreadable else selection.found:
            if (
                isinstance(found, Request)
                and isinstance(self._feed, LineageFeed)
                and self._feed.is_superseded(task, found.target)
            ):
                self._say_once(f"{task.record.process} ran again in a later run, whose outputs are published")
            else:
                yield found

    def _warn_of_idle_rules(self) -> None:
        names = sorted(self._processes)
        seen = ", ".join(names[:10]) + (", …" if len(names) > 10 else "") or "none"
        for rule in self._rules:
            if rule not in self._selecting:
                self._warn(f"{rule.label} matched no task; the processes that succeeded: {seen}")
            elif rule not in self._matching:
                self._warn(f"{rule.label} matched no output; a pattern must match an output's whole path")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._warn(message)
