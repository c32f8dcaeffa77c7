"""Building the graph, whole if a person could read it and folded if not."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain, islice
from typing import Literal, NamedTuple

from outhaul_core import urls
from outhaul_core.trace import COPY_PROCESS, PublishedFile, Task, hash_digits, hash_in_path, process_in
from outhaul_core.units import format_count

MAX_NODES = 150
_MAX_PROCESSES = 100
_MAX_FOLDERS = 20

Kind = Literal["input", "task", "copy", "published"]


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


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.note = ""  # says how it was folded, if it was
        self._ids: dict[tuple[Kind, object], str] = {}
        self._edges: dict[tuple[str, str], Edge] = {}

    @property
    def edges(self) -> Collection[Edge]:
        return self._edges.values()

    def node(self, kind: Kind, key: object, label: str, members: int = 1, ref: str | None = None) -> str:
        if (kind, key) not in self._ids:
            self._ids[kind, key] = f"{kind[0]}{len(self.nodes)}"
            self.nodes.append(Node(self._ids[kind, key], kind, label, members, ref))
        return self._ids[kind, key]

    def edge(self, source: str, target: str, name: str = "", files: int = 1) -> None:
        if earlier := self._edges.get((source, target)):
            files += earlier.files
        label = name if files == 1 else format_count(files, "file")
        self._edges[source, target] = Edge(source, target, label, files)

    def group(self, kind: Kind, key: object, members: int, noun: str) -> str:
        return self.node(kind, key, format_count(members, noun), members)


def build_graph(tasks: Iterable[Task], published: Iterable[PublishedFile]) -> Graph:
    """`published` is read once and not kept. Copy jobs come from it, and not from `tasks`."""
    pipeline = Pipeline(tasks)
    remaining = iter(published)
    first = list(islice(remaining, MAX_NODES + 1))
    if len(first) + len(pipeline.tasks) <= MAX_NODES:
        graph = _whole(pipeline, first)
        if len(graph.nodes) <= MAX_NODES:
            return graph
    return _folded(pipeline, chain(first, remaining))


class Pipeline:
    """Tasks, without copy jobs, and which of them a hash or a file leads to."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = [task for task in tasks if task.record.process != COPY_PROCESS]
        self._by_hash: dict[str, int | None] = {}
        for index, task in enumerate(self.tasks):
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


def _whole(pipeline: Pipeline, published: list[PublishedFile]) -> Graph:
    graph = Graph()
    ids = []
    for index, task in enumerate(pipeline.tasks):
        record = task.record
        label = f"[{record.hash}] " * bool(record.hash) + (record.name or _process(task))
        ids.append(graph.node("task", index, label, ref=task.full_hash or record.hash))

    def origin(maker: int | None, url: str) -> str:
        name = url.rpartition("/")[2] or url
        return graph.node("input", url, name, ref=url) if maker is None else ids[maker]

    for task, task_id in zip(pipeline.tasks, ids, strict=True):
        for staged in task.meta.inputs if task.meta else ():
            graph.edge(origin(pipeline.find(staged.predecessor), staged.path), task_id, staged.name)
    for file in published:
        last, name = origin(pipeline.maker(file), file.source), urls.name(file.source)
        if file.job is not None:
            copy = graph.node("copy", file.job, f"copy job {file.job}")
            graph.edge(last, copy, name)
            last = copy
        graph.edge(last, graph.node("published", file.target, file.target, ref=file.target), name)
    return graph


def _folded(pipeline: Pipeline, published: Iterable[PublishedFile]) -> Graph:
    graph = Graph()
    names = [_process(task) for task in pipeline.tasks]
    shown = dict(Counter(names).most_common(_MAX_PROCESSES))
    names = [name if name in shown else "other processes" for name in names]
    sizes = Counter(names)
    ids = [
        graph.node("task", name, f"{name} ({format_count(sizes[name], 'task')})", sizes[name])
        for name in names
    ]

    outside: dict[str, set[str]] = {}
    for task, task_id in zip(pipeline.tasks, ids, strict=True):
        for staged in task.meta.inputs if task.meta else ():
            if (maker := pipeline.find(staged.predecessor)) is None:
                outside.setdefault(task_id, set()).add(staged.path)
            else:
                graph.edge(ids[maker], task_id, staged.name)
    for task_id, paths in outside.items():
        graph.edge(graph.group("input", task_id, len(paths), "input"), task_id, files=len(paths))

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
        last = origin or graph.group("input", None, totals[None], "source file")
        if copied:
            copy = graph.group("copy", None, len(jobs), "copy job")
            graph.edge(last, copy, files=files)
            last = copy
        label = f"{folder or 'many places'} ({format_count(totals[folder], 'file')})"
        target = graph.node("published", folder, label, totals[folder], folder or None)
        graph.edge(last, target, files=files)
    all_tasks, all_files = format_count(len(ids), "task"), format_count(routes.files.total(), "file")
    graph.note = f"Folded to stay readable: {all_tasks} by process, {all_files} by folder"
    return graph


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
