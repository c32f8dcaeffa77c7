"""What the rules ask for from one finished task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.files import NoSuchFileError
from outhaul_core.request import FileOptions, Request
from outhaul_core.telemetry.command_run import BOOKKEEPING, RUN_FILE, store_dir
from outhaul_core.telemetry.folders import Entry
from outhaul_core.telemetry.outputs import Output, OutputRules
from outhaul_core.telemetry.record import SUCCEEDED, process_in
from outhaul_core.telemetry.task import Task, TaskOutput, hash_in_path
from outhaul_core.telemetry.task_folder import MAX_FILE_BYTES, TaskFolder, TaskFolderReader
from outhaul_core.urls import with_parents
from publisher.ledger.rows import Problem
from publisher.pipeline.rules import Rule
from publisher.pipeline.templates import task_values


@dataclass
class Selection:
    task: Task
    unreadable: Problem | None = None  # a second look may do better
    found: list[Request | Problem] = field(default_factory=list)
    selecting: list[Rule] = field(default_factory=list)  # the rules for its process
    matching: set[Rule] = field(default_factory=set)  # those that took an output
    warnings: list[str] = field(default_factory=list)


def select(task: Task, rules: Sequence[Rule], reader: TaskFolderReader) -> Selection:
    """Reads the task's folder. A task that has `meta` comes from a lineage store, and knows its outputs."""
    folder = _read_folder(task, reader)
    name = task.record.name or folder.name
    process = task.record.process or process_in(name)
    record = task.record.model_copy(
        update={"name": name, "process": process, "workdir": folder.url or task.record.workdir}
    )
    selection = Selection(Task(record=record, meta=task.meta or folder.meta))
    if record.status not in SUCCEEDED:
        return selection
    selection.selecting = [rule for rule in rules if not process or rule.selects(process)]
    if selection.selecting:
        try:
            _Chooser(selection, folder, reader, from_lineage=task.meta is not None).choose()
        except OuthaulError as error:
            where = folder.url or f"task {record.hash}"
            selection.unreadable = Problem(
                where, f"the outputs of {name or record.hash} are unknown: {error}"
            )
    return selection


def _read_folder(task: Task, reader: TaskFolderReader) -> TaskFolder:
    try:
        url = reader.locate(task.record)
    except OuthaulError as error:
        return TaskFolder("", problems=[str(error)])
    return reader.read(url, details=False)


class _Chooser:
    def __init__(
        self, selection: Selection, folder: TaskFolder, reader: TaskFolderReader, from_lineage: bool
    ) -> None:
        self._selection = selection
        self._record = selection.task.record
        self._folder = folder
        self._home = folder.url  # where the outputs lie
        self._reader = reader
        self._from_lineage = from_lineage
        self._staged = {staged.name for staged in folder.staged_inputs or ()}
        self._hash = selection.task.full_hash or hash_in_path(folder.url)
        self._trees: dict[str, dict[str, Entry]] = {}

    def choose(self) -> None:
        outputs = self._outputs()
        for rule in self._selection.selecting:
            if self._folder.declared_outputs is None and not self._from_lineage and not rule.pattern:
                message = (
                    f"before 24.04 Nextflow does not record a task's outputs; give {rule.label} a pattern"
                )
                self._selection.found.append(Problem(self._folder.url, message))
                continue
            taken = {name for name in outputs if rule.takes(name)}
            for name in sorted(taken):
                if taken.isdisjoint(with_parents(name)[1:]):
                    self._selection.matching.add(rule)
                    self._publish(rule, outputs[name])
            if any(map(rule.takes, self._folder.passed_through)):
                self._warn("declares a staged input as an output, and staged inputs are not published")

    def _outputs(self) -> dict[str, Output]:
        """Every output, those inside an output directory too."""
        folder, meta = self._folder, self._selection.task.meta
        listed = {output.name: output for output in folder.outputs or ()}
        if self._from_lineage and meta and meta.outputs:
            name, path = meta.outputs[0].name, meta.outputs[0].path
            if path.endswith(f"/{name}") and hash_in_path(path) != self._hash:  # a `storeDir` holds them
                self._home = path.removesuffix(f"/{name}")
        if self._from_lineage and meta and self._home:
            names = [output.name for output in meta.outputs if not self._is_never_published(output.name)]
            return {name: listed.get(name, Output(name, None, is_directory=True)) for name in names}
        if folder.outputs is None or not self._record.process:
            raise RequestError(
                "; ".join(folder.problems) or "it has no name", "is the work directory intact?"
            )
        declared = folder.declared_outputs or ()
        if declared and not listed:
            listed = {output.name: output for output in self._stored_outputs()}
        if declared and not listed and not folder.passed_through:
            self._warn(
                "has a task with none of its declared outputs; unless they are optional, they are lost"
            )
        if any("/" in pattern.strip("/") or "**" in pattern for pattern in declared):
            rules = OutputRules(declared, self._staged)
            directories = [output.name for output in listed.values() if output.is_directory]
            entries = {name: entry for top in directories for name, entry in self._tree(top).items()}
            while inner := rules.select(entries):  # each round uncovers the next level
                listed |= {output.name: output for output in inner}
                entries = {name: entry for name, entry in entries.items() if name not in listed}
        return listed

    def _stored_outputs(self) -> list[Output]:
        """With `storeDir`, a task ends by moving its outputs there, and they are published from there."""
        folders, task = self._reader.folders, self._selection.task
        launcher = folders.read(f"{self._folder.url}/{RUN_FILE}", MAX_FILE_BYTES).decode(errors="replace")
        if not (store := store_dir(launcher, self._folder.url)):
            return []
        self._home = store
        rules = OutputRules(self._folder.declared_outputs, self._staged)
        try:
            outputs = rules.select(folders.tree(store, rules.may_lie_in))
        except NoSuchFileError:
            return []
        if task.meta:
            made = [
                TaskOutput(name=name, path=f"{store}/{name}", size=size, checksum=checksum)
                for name, size, _, checksum in outputs
                if urls.is_text(name)
            ]
            self._selection.task = Task(
                record=task.record, meta=task.meta.model_copy(update={"outputs": made})
            )
        return outputs

    def _publish(self, rule: Rule, output: Output) -> None:
        name, process = self._record.name, self._record.process or ""
        tag = self._record.tag or (name or "").partition(" (")[2].removesuffix(")") or None
        parts = list(self._parts(rule, output))
        if rule.options.prune and [part.name for part in parts] != [output.name]:
            self._warn("has a directory that is published in part, and so is not pruned")
        try:
            target = rule.target(task_values(process, name, tag, self._hash), output.name)
            for part in parts:
                inside = part.name.removeprefix(output.name)
                self._selection.found.append(self._request(part, target + inside, rule.options))
        except RequestError as error:
            source = f"{self._home}/{output.name}".encode(errors="backslashreplace").decode()
            self._selection.found.append(Problem(source, f"{rule.label}: {error}"))

    def _parts(self, rule: Rule, output: Output) -> Iterator[Output]:
        """The output; or, of a directory with something to leave out, the largest pieces without it."""
        holds_staged = any(name.startswith(output.name + "/") for name in self._staged)
        entries = self._tree(output.name) if output.is_directory and (rule.exclude or holds_staged) else {}
        left_out = {name for name in entries if name in self._staged or rule.excludes(name)}
        opened = {parent for name in left_out for parent in with_parents(name)[1:]}
        if not left_out:
            yield output
        for name, entry in entries.items():
            is_whole = name not in opened and left_out.isdisjoint(with_parents(name))
            if is_whole and name.rpartition("/")[0] in opened and not BOOKKEEPING.match(name):
                yield Output(name, *entry)

    def _request(self, part: Output, target: str, options: FileOptions) -> Request:
        source = urls.parse(f"{self._home}/{part.name}")
        # In a store, or behind a link to a directory, lie files that others need: a move must leave them.
        is_borrowed = options.mode == "move" and not (
            self._home == self._folder.url and urls.is_within(source, urls.parse(self._home + "/"))
        )
        # It was seen just now, so if it names nothing, it is an empty directory and no failure.
        may_be_empty = part.is_directory and part.size == 0
        if is_borrowed or may_be_empty:
            changes = ({"mode": "copy"} if is_borrowed else {}) | (
                {"optional": "true"} if may_be_empty else {}
            )
            options = options.overridden(changes)
        return Request(source, target, options, self._hash)

    def _tree(self, directory: str) -> dict[str, Entry]:
        if directory not in self._trees:
            try:
                entries = self._reader.folders.tree(
                    f"{self._home}/{directory}", lambda name: f"{directory}/{name}" not in self._staged
                )
            except NoSuchFileError:  # a file, or gone: its copy will say which
                entries = {}
            self._trees[directory] = {f"{directory}/{name}": entry for name, entry in entries.items()}
        return self._trees[directory]

    def _is_never_published(self, name: str) -> bool:
        return bool(BOOKKEEPING.match(name)) or not self._staged.isdisjoint(with_parents(name))

    def _warn(self, what: str) -> None:
        self._selection.warnings.append(f"{self._record.process} {what}")
