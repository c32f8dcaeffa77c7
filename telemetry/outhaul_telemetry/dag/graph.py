"""Building the graph, whole if a person could read it and folded if not."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import Literal, NamedTuple

from outhaul_core import urls
from outhaul_core.trace import COPY_PROCESS, PublishedFile, Task, hash_digits, hash_in_path, process_in
from outhaul_core.units import format_count

MAX_NODES = 150
_MAX_PROCESSES = 100
_MAX_FOLDERS = 20

Kind = Literal["input", "task", "copy", "published"]
_Key = tuple[Kind, object]


class Node(NamedTuple):
    id: str
    kind: Kind
    label: str
    members: int = 1  # how many files, tasks or jobs it stands for
    ref: str | None = None  # a URL, or a task's hash


class Edge(NamedTuple):
    source: str
    target: str
    label: str
    files: int


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    note: str = ""  # says how it was folded, if it was


def build_graph(
    tasks: Iterable[Task], published: Iterable[PublishedFile], max_nodes: int = MAX_NODES
) -> Graph:
    """`published` is read once and not kept. Copy jobs come from it, and not from `tasks`."""
    pipeline = _Pipeline([task for task in tasks if task.record.process != COPY_PROCESS])
    remaining = iter(published)
    first = list(islice(remaining, max_nodes + 1))
    if len(first) + len(pipeline.tasks) <= max_nodes:
        graph = _whole(pipeline, first)
        if len(graph.nodes) <= max_nodes:
            return graph
    return _folded(pipeline, chain(first, remaining))


class _Pipeline:
    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks
        self._by_hash: dict[str, int | None] = {}
        for index, task in enumerate(tasks):
            digits = task.full_hash or (task.record.hash or "").replace("/", "")
            self._by_hash[digits] = index
        for digits, known in list(self._by_hash.items()):
            if len(digits) > 8:  # a short hash that two tasks share names neither
                self._by_hash[digits[:8]] = None if digits[:8] in self._by_hash else known

    def find(self, task_hash: str | None) -> int | None:
        if not task_hash:
            return None
        digits = hash_digits(task_hash)
        index = self._by_hash.get(digits, self._by_hash.get(digits[:8]))
        full_hash = None if index is None else self.tasks[index].full_hash
        return None if full_hash and not full_hash.startswith(digits) else index

    def maker(self, file: PublishedFile) -> int | None:
        if not self.tasks:
            return None
        named = self.find(file.task)
        return self.find(hash_in_path(file.source)) if named is None else named


class _Builder:
    def __init__(self) -> None:
        self._nodes: dict[_Key, Node] = {}
        self._edges: dict[tuple[str, str], Edge] = {}

    def node(self, kind: Kind, key: object, label: str, members: int = 1, ref: str | None = None) -> str:
        if (kind, key) not in self._nodes:
            self._nodes[kind, key] = Node(f"{kind[0]}{len(self._nodes)}", kind, label, members, ref)
        return self._nodes[kind, key].id

    def edge(self, source: str, target: str, name: str = "", files: int = 1) -> None:
        if earlier := self._edges.get((source, target)):
            files += earlier.files
        self._edges[source, target] = Edge(
            source, target, name if files == 1 else format_count(files, "file"), files
        )

    def graph(self, note: str = "") -> Graph:
        return Graph(list(self._nodes.values()), list(self._edges.values()), note)


def _whole(pipeline: _Pipeline, published: list[PublishedFile]) -> Graph:
    builder = _Builder()
    ids = []
    for index, task in enumerate(pipeline.tasks):
        record = task.record
        label = f"[{record.hash}] " * bool(record.hash) + (record.name or _process(task))
        ids.append(builder.node("task", index, label, ref=task.full_hash or record.hash))

    def origin(maker: int | None, url: str) -> str:
        return (
            builder.node("input", url, url.rpartition("/")[2] or url, ref=url)
            if maker is None
            else ids[maker]
        )

    for task, task_id in zip(pipeline.tasks, ids, strict=True):
        for staged in task.meta.inputs if task.meta else ():
            builder.edge(origin(pipeline.find(staged.predecessor), staged.path), task_id, staged.name)
    for file in published:
        last, name = origin(pipeline.maker(file), file.source), urls.name(file.source)
        if file.job is not None:
            copy = builder.node("copy", file.job, f"copy job {file.job}")
            builder.edge(last, copy, name)
            last = copy
        builder.edge(last, builder.node("published", file.target, file.target, ref=file.target), name)
    return builder.graph()


def _folded(pipeline: _Pipeline, published: Iterable[PublishedFile]) -> Graph:
    builder = _Builder()
    names = [_process(task) for task in pipeline.tasks]
    shown = dict(Counter(names).most_common(_MAX_PROCESSES))
    names = [name if name in shown else "other processes" for name in names]
    sizes = Counter(names)
    ids = [
        builder.node("task", name, f"{name} ({format_count(sizes[name], 'task')})", sizes[name])
        for name in names
    ]

    outside: dict[str, set[str]] = {}
    for task, task_id in zip(pipeline.tasks, ids, strict=True):
        for staged in task.meta.inputs if task.meta else ():
            if (maker := pipeline.find(staged.predecessor)) is None:
                outside.setdefault(task_id, set()).add(staged.path)
            else:
                builder.edge(ids[maker], task_id, staged.name)
    for task_id, paths in outside.items():
        builder.edge(
            builder.node("input", task_id, format_count(len(paths), "input"), len(paths)),
            task_id,
            "",
            len(paths),
        )

    routes, jobs = _Routes(), set()
    for file in published:
        maker = pipeline.maker(file)
        routes.add(None if maker is None else ids[maker], file.job is not None, urls.folder(file.target))
        jobs.add(file.job)
    jobs.discard(None)
    totals: Counter[str | None] = Counter()  # by folder, and under None the files of no known task
    for (origin, _, folder), files in routes.files.items():
        totals.update({folder: files, None: files * (origin is None)})
    for (origin, copied, folder), files in routes.files.items():
        last = origin or builder.node("input", None, format_count(totals[None], "source file"), totals[None])
        if copied:
            copy = builder.node("copy", None, format_count(len(jobs), "copy job"), len(jobs))
            builder.edge(last, copy, files=files)
            last = copy
        label = f"{folder or 'many places'} ({format_count(totals[folder], 'file')})"
        builder.edge(
            last, builder.node("published", folder, label, totals[folder], folder or None), files=files
        )
    counts = (
        f"{format_count(len(ids), 'task')} by process, {format_count(routes.files.total(), 'file')} by folder"
    )
    return builder.graph(f"Folded to stay readable: {counts}")


class _Routes:
    """Files counted by where they came from and went. Folders merge into their parents so as to stay few."""

    def __init__(self) -> None:
        self.files: Counter[tuple[str | None, bool, str]] = Counter()
        self._folders: set[str] = set()
        self._depth = 1024

    def add(self, origin: str | None, copied: bool, folder: str) -> None:
        folder = self._cut(folder)
        self.files[origin, copied, folder] += 1
        self._folders.add(folder)
        while len(self._folders) > _MAX_FOLDERS:
            self._depth = max(each.count("/") for each in self._folders) - 1
            before, self.files = self.files, Counter()
            for (origin, copied, folder), files in before.items():
                self.files[origin, copied, self._cut(folder)] += files
            self._folders = {folder for _, _, folder in self.files}

    def _cut(self, folder: str) -> str:
        if folder.count("/") <= self._depth:
            return folder
        return "".join(f"{segment}/" for segment in folder.split("/")[: self._depth])


def _process(task: Task) -> str:
    return task.record.process or process_in(task.record.name) or "task"
