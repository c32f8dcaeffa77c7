"""The run at a glance: a box for each process and each folder, and the files that pass between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from outhaul_core.trace import PublishedFile, Task, TraceRecord
from outhaul_core.units import format_bytes, format_count
from outhaul_telemetry.dag.graph import Pipeline
from outhaul_telemetry.predict.rows import process_of
from outhaul_telemetry.report.folders import Folder, Routes
from outhaul_telemetry.report.outcome import has_failed, task_count, task_failures

MAX_PROCESSES = 100
_OTHERS = "other processes"
_MAX_EXAMPLES = 5
_MAX_INPUT_FOLDERS = 8
_MAX_ROUTES = 5  # of one process's files, or of those that no known task made
_ROUTES_TO_SHARE = 24  # among the processes, though each gets one


class Key(NamedTuple):
    kind: Literal["input", "process", "published"]
    name: str


@dataclass
class Box:
    label: str
    members: int = 0  # tasks or files
    size_bytes: int = 0
    failed: int = 0  # tasks that stayed failed
    retries: int = 0
    examples: tuple[str, ...] = ()  # of its attempts, those that failed first

    def detail(self, key: Key) -> str:
        count = format_count(self.members, "task" if key.kind == "process" else "file")
        return f"{count} · {format_bytes(self.size_bytes)}" if self.size_bytes else count

    @property
    def trouble(self) -> str:
        if self.failed:
            return f"{self.failed:,} failed"
        return format_count(self.retries, "retry", "retries") if self.retries else ""


class Overview:
    def __init__(self, tasks: Iterable[Task], published: Iterable[PublishedFile]) -> None:
        """`published` is read once and not kept."""
        self.boxes: dict[Key, Box] = {}
        self.links: Counter[tuple[Key, Key]] = Counter()  # in files
        pipeline = Pipeline(tasks)
        processes = self._add_processes([task.record for task in pipeline.tasks])
        self._add_inputs(pipeline, processes)
        self._add_published(pipeline, processes, published)

    def __bool__(self) -> bool:
        return bool(self.boxes)

    def _add_processes(self, records: list[TraceRecord]) -> list[Key]:
        """Returns each task's box."""
        names = list(map(process_of, records))
        shown = dict(Counter(names).most_common(MAX_PROCESSES))
        keys = [Key("process", name if name in shown else _OTHERS) for name in names]
        groups = defaultdict(list)
        for key, record in zip(keys, records, strict=True):
            groups[key].append(record)
        endings = Counter(ending for key in groups for ending in _endings(key.name))
        for key, group in groups.items():
            failures = task_failures(group)
            failed = sum(len(failure.unrecovered) for failure in failures)
            self.boxes[key] = Box(
                next((ending for ending in _endings(key.name) if endings[ending] == 1), key.name),
                task_count(group, failed),
                failed=failed,
                retries=sum(failure.attempts for failure in failures) - failed,
                examples=tuple(map(_example, sorted(group, key=has_failed, reverse=True)[:_MAX_EXAMPLES])),
            )
        return keys

    def _add_inputs(self, pipeline: Pipeline, processes: list[Key]) -> None:
        # Each file counts once, however many tasks of a process read it.
        made: dict[tuple[Key, Key, str], None] = {}
        outside: defaultdict[str, dict[Key, None]] = defaultdict(dict)
        for task, reader in zip(pipeline.tasks, processes, strict=True):
            for staged in task.meta.inputs if task.meta else ():
                if (maker := pipeline.find(staged.predecessor)) is None:
                    outside[staged.path][reader] = None
                else:
                    made[processes[maker], reader, staged.path] = None
        self.links.update((maker, reader) for maker, reader, _ in made)
        folders = Routes(_MAX_INPUT_FOLDERS)
        for path in outside:
            folders.add((Folder.of(path),))
        for path, readers in outside.items():
            key = self._count("input", folders.find((Folder.of(path),))[0], 1)
            self.links.update((key, reader) for reader in readers)

    def _add_published(
        self, pipeline: Pipeline, processes: list[Key], published: Iterable[PublishedFile]
    ) -> None:
        limit = min(max(_ROUTES_TO_SHARE // max(len(set(processes)), 1), 1), _MAX_ROUTES)
        made, other = defaultdict[Key, Routes](lambda: Routes(limit)), Routes(_MAX_ROUTES)
        for file in published:
            if (maker := pipeline.maker(file)) is None:
                other.add((Folder.of(file.source), Folder.of(file.target)), file.size or 0)
            else:
                made[processes[maker]].add((Folder.of(file.target),), file.size or 0)
        for process, routes in (*made.items(), (None, other)):
            for route, files in sorted(routes.files.items(), key=str):
                counts = files, routes.size_bytes[route]
                origin = process or self._count("input", route[0], *counts)
                self.links[origin, self._count("published", route[-1], *counts)] += files

    def _count(
        self, kind: Literal["input", "published"], folder: Folder, files: int, size_bytes: int = 0
    ) -> Key:
        key = Key(kind, str(folder))
        box = self.boxes.setdefault(key, Box(key.name))
        box.members += files
        box.size_bytes += size_bytes
        return key


def _example(record: TraceRecord) -> str:
    words = record.hash and f"[{record.hash}]", record.name, "failed" * has_failed(record)
    return " ".join(filter(None, words))


def _endings(process: str) -> Iterator[str]:
    """`C`, `B:C` and `A:B:C`: a process is named after every workflow that holds it."""
    parts = process.split(":")
    return (":".join(parts[at:]) for at in reversed(range(len(parts))))
