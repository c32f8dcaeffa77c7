"""Where finished tasks are heard of: a trace file that grows, or a lineage store."""

import os
from collections.abc import Iterator
from typing import IO

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, warnings_to
from outhaul_core.files import NoSuchFileError, open_url
from outhaul_core.storage.store import Connection
from outhaul_core.text import decode, decoder_of
from outhaul_core.trace import SUCCEEDED, Task, TraceRecord
from outhaul_publisher.ledger.rows import Problem
from outhaul_telemetry.nextflow.lineage import LineageStore, LineageTask
from outhaul_telemetry.nextflow.tracefile.reading import TraceParser

_ENDED = (*SUCCEEDED, "FAILED", "ABORTED")
_CHUNK_BYTES = 1 << 18
_REMEMBERED_BYTES = 4096


class TraceFeed:
    def __init__(self, url: str, has_work_dir: bool, connection: Connection | None) -> None:
        self._url = "/dev/stdin" if url == "-" else url if url.startswith("/dev/") else urls.parse(url)
        self._has_work_dir = has_work_dir
        self._connection = connection
        self._seen: set[tuple[object, ...]] = set()
        self._start_again()

    def _start_again(self) -> None:
        self._parser = TraceParser(self._url)
        self._decoder = decoder_of("utf-8")
        self._offset = 0
        self._tail = b""

    def poll(self, final: bool) -> Iterator[Task | Problem]:
        """The rows that are new. A trace on an object store is written once, at the end, and read then."""
        can_grow = (
            not self._url.startswith("/dev/") and urls.is_local(self._url) and os.path.isfile(self._url)
        )
        if not (can_grow or final):
            return
        try:
            with open_url(self._url, "rb", self._connection) as file:
                is_whole = final and not self._offset
                for piece in decode(file, self._url) if is_whole else self._new_text(file):
                    yield from self._new(self._read(self._parser.feed(piece)))
        except NoSuchFileError:
            if final and not self._offset:
                raise
        if final:
            yield from self._close()

    def _new_text(self, file: IO[bytes]) -> Iterator[str]:
        # A resumed pipeline writes its trace anew, perhaps to the same inode and already longer.
        file.seek(self._offset - len(self._tail))
        if file.read(len(self._tail)) != self._tail:
            file.seek(0)
            self._start_again()
        while data := file.read(_CHUNK_BYTES):
            self._offset += len(data)
            self._tail = (self._tail + data)[-_REMEMBERED_BYTES:]
            yield self._decoder.decode(data)

    def _close(self) -> Iterator[Task | Problem]:
        rows = self._read(self._parser.close())
        has_ended = any(isinstance(row, TraceRecord) and row.status in _ENDED for row in rows)
        if self._parser.is_inside_line and not has_ended:
            yield Problem(self._url, "it ends inside a row, whose task is not published; resume the pipeline")
        else:
            yield from self._new(rows)

    def _read(self, records: Iterator[TraceRecord]) -> list[TraceRecord | Problem]:
        rows: list[TraceRecord | Problem] = []
        while True:
            try:
                for record in records:
                    rows.append(record)  # one by one, to keep those before a bad row
                return rows
            except RequestError as error:
                if self._parser.columns is None:
                    raise
                rows.append(Problem(self._url, str(error)))
                records = self._parser.feed("")

    def _new(self, rows: list[TraceRecord | Problem]) -> Iterator[Task | Problem]:
        self._check_columns()
        for row in rows:
            if isinstance(row, Problem):
                yield row
            elif row.status not in (*_ENDED, "NEW", "SUBMITTED", "RUNNING"):
                yield Problem(self._url, f"task {row.hash} has the unknown status {row.status!r}")
            # Short hashes do collide. A cached row repeats the completed one of an earlier trace.
            elif (identity := (row.hash, row.workdir, row.name, row.status in SUCCEEDED)) not in self._seen:
                self._seen.add(identity)
                yield Task(record=row)

    def _check_columns(self) -> None:
        if (columns := self._parser.columns) is None:
            return
        if "status" not in columns:
            raise RequestError(f"{self._url} has no status column", "add status to trace.fields")
        if "workdir" not in columns and not (self._has_work_dir and "hash" in columns):
            raise RequestError(
                f"{self._url} has no workdir column",
                "add it to trace.fields, or keep hash and give --work-dir",
            )


class LineageFeed:
    def __init__(self, url: str, connection: Connection | None) -> None:
        self.store = LineageStore(url, connection)
        self._count = 0
        self._owners: dict[str, tuple[str | None, int]] = {}  # by target: a task's run, and when it ended

    def poll(self, final: bool) -> Iterator[Task | Problem]:
        """The tasks that are new, the latest first, so that those claim their targets first."""
        try:
            with warnings_to(lambda _: None):  # what it warns of becomes a Problem
                tasks = list(self.store.new_tasks(final))
        except OuthaulError:
            if final:
                raise
            return
        for task in sorted(tasks, key=lambda task: -(task.record.complete or 0)):
            self._count += 1
            yield task.model_copy(update={"record": task.record.model_copy(update={"task_id": self._count})})
        if final:
            yield from (Problem(f"{self.store.url}/{key}", why) for key, why in self.store.unreadable.items())

    def is_superseded(self, task: LineageTask, target: str) -> bool:
        """A store keeps every run. A task that a later run redid gives way; two of one run collide."""
        ended_ms = task.record.complete or 0
        run, run_ended_ms = self._owners.setdefault(target, (task.run, ended_ms))
        return ended_ms < run_ended_ms and bool(run and task.run) and run != task.run
