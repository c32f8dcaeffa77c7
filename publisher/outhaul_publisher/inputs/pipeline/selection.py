"""What the rules ask for from one finished task."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.files import NoSuchFileError
from outhaul_core.request import FileOptions, Request
from outhaul_core.trace import SUCCEEDED, Task, hash_in_path, process_in
from outhaul_core.urls import with_parents
from outhaul_publisher.inputs.pipeline.rules import Rule
from outhaul_publisher.inputs.pipeline.templates import task_values
from outhaul_publisher.ledger.rows import Problem
from outhaul_telemetry.nextflow.command_run import NEXTFLOWS_OWN
from outhaul_telemetry.nextflow.folders import FileInfo
from outhaul_telemetry.nextflow.lineage import LineageTask
from outhaul_telemetry.nextflow.outputs import NEVER_AN_OUTPUT, Declared, FolderOutput
from outhaul_telemetry.nextflow.task_folder import TaskFolder, TaskFolderReader


@dataclass
class Selection:
    task: Task
    has_folder: bool
    unreadable: Problem | None = None  # a second reading may do better
    found: list[Request | Problem] = field(default_factory=list)
    selecting: list[Rule] = field(default_factory=list)  # the rules for its process
    matching: set[Rule] = field(default_factory=set)  # those that took an output, or would have
    absent: list[str] = field(default_factory=list)  # outputs as declared, which a rule might have taken
    warnings: list[str] = field(default_factory=list)  # each tells of something that is not done


def select(task: Task, rules: Sequence[Rule], reader: TaskFolderReader) -> Selection:
    """Reads the task's folder."""
    try:
        url = reader.locate(task.record, task.full_hash)
    except OuthaulError as error:
        folder = TaskFolder("", problems=[str(error)])
    else:
        folder = reader.read(url, details=False)
    name = task.record.name or folder.name
    process = task.record.process or process_in(name)
    status = _status(task, folder, reader)
    workdir = folder.url or task.record.workdir
    learnt = {"name": name, "process": process, "status": status, "workdir": workdir}
    record = task.record.model_copy(update=learnt)
    is_listed = isinstance(task, LineageTask) and task.lists_every_file
    meta = task.meta if is_listed else folder.meta or task.meta
    selection = Selection(Task(record=record, meta=meta), folder.exists)
    selecting = [rule for rule in rules if not process or rule.selects(process)]
    if selecting and status in SUCCEEDED:
        selection.selecting = selecting
        try:
            _Chooser(task, selection, folder, reader).choose()
        except OuthaulError as error:
            where = folder.url or f"task {record.hash}"
            selection.unreadable = Problem(
                where, f"the outputs of {name or record.hash} are unknown: {error}"
            )
    return selection


def _status(task: Task, folder: TaskFolder, reader: TaskFolderReader) -> str | None:
    """A typed process has no output on record if it failed, but also if it has only topics."""
    status = task.record.status
    if not isinstance(task, LineageTask) or task.lists_every_file or not folder.declared_outputs:
        return status
    if status is None and len(_lacking(task, folder)) <= task.empty_values:
        with suppress(OuthaulError):
            exit_code = reader.folders.read(f"{folder.url}/.exitcode", 16).strip()
            return "COMPLETED" if exit_code == b"0" else "FAILED"
    return status


def _lacking(task: Task, folder: TaskFolder) -> list[Declared]:
    """What was declared, and is neither there nor on record."""
    recorded = {output.name: FileInfo(None) for output in task.meta.outputs} if task.meta else {}
    return folder.rules.absent(recorded | folder.entries) if folder.declared_outputs else []


class _Chooser:
    def __init__(
        self, task: Task, selection: Selection, folder: TaskFolder, reader: TaskFolderReader
    ) -> None:
        self._task = task
        self._selection = selection
        self._record = selection.task.record
        self._folder = folder
        self._reader = reader
        self._hash = task.full_hash or hash_in_path(folder.url)
        # The store's word on a file is taken, but for the task's own folder, which may have been moved since.
        self._stored = {
            output.name: output.path
            for output in (task.meta.outputs if task.meta else ())
            if hash_in_path(output.path) != self._hash
        }
        self._trees: dict[str, dict[str, FileInfo]] = {}

    def choose(self) -> None:
        selection, task = self._selection, self._task
        outputs = self._recorded_outputs(task) if isinstance(task, LineageTask) else self._declared_outputs()
        is_traced = not isinstance(task, LineageTask)
        # A lineage store lists what was made, so there a file that is lost fails.
        lacking = _lacking(task, self._folder) if is_traced else []
        selection.absent = [
            each.text for each in lacking if any(rule.may_take(each) for rule in selection.selecting)
        ]
        for rule in selection.selecting:
            if self._folder.declared_outputs is None and is_traced and not rule.pattern:
                message = (
                    f"before 24.04 Nextflow does not record a task's outputs; give {rule.label} a pattern"
                )
                selection.found.append(Problem(self._folder.url, message))
                continue
            taken = {name for name in outputs if rule.takes(name)}
            if taken or any(map(rule.may_take, lacking)):
                selection.matching.add(rule)
            for name in sorted(taken):
                if taken.isdisjoint(with_parents(name)[1:]):
                    self._publish(rule, outputs[name])

    def _declared_outputs(self) -> dict[str, FolderOutput]:
        """Every output, those inside an output directory too."""
        if self._folder.outputs is None or not self._record.process:
            raise self._unreadable()
        outputs: dict[str, FolderOutput] = {}
        rules, entries, found = self._folder.rules, self._folder.entries, self._folder.outputs
        while found:  # each round uncovers the next level
            outputs |= {output.name: output for output in found}
            entries = {name: entry for name, entry in entries.items() if name not in outputs}
            found = rules.select(entries)
        return outputs

    def _recorded_outputs(self, task: LineageTask) -> dict[str, FolderOutput]:
        names = [output.name for output in task.meta.outputs] if task.meta else []
        if not self._folder.exists and any(name not in self._stored for name in names):
            raise self._unreadable()
        listed = {output.name: output for output in self._folder.outputs or ()}
        outputs = {
            name: listed.get(name, FolderOutput(name, None, is_directory=True))
            for name in names
            if not NEVER_AN_OUTPUT.match(name)
        }
        if not task.lists_every_file and len(lacking := _lacking(task, self._folder)) > task.empty_values:
            # A typed process's record just stops at an output that is missing, and never shows a topic.
            raise RequestError(
                f"it lacks {lacking[0].text}, so it may have failed", "--from-trace knows whether it did"
            )
        is_native = task.record.script is None  # an `exec:` task has no launcher to declare its outputs
        return outputs if task.lists_every_file or is_native else outputs | self._declared_outputs()

    def _unreadable(self) -> RequestError:
        hint = "is its folder intact? An exec: task needs --from-lineage" if self._folder.exists else ""
        return RequestError("; ".join(self._folder.problems) or "it has no name", hint)

    def _path_of(self, name: str) -> str:
        holder = next((above for above in with_parents(name) if above in self._stored), None)
        return self._stored[holder] + name.removeprefix(holder) if holder else self._folder.path_of(name)

    def _publish(self, rule: Rule, output: FolderOutput) -> None:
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
            source = self._path_of(output.name).encode(errors="backslashreplace").decode()
            self._selection.found.append(Problem(source, f"{rule.label}: {error}"))

    def _parts(self, rule: Rule, output: FolderOutput) -> Iterator[FolderOutput]:
        """The output; or, of a directory with something to leave out, the largest pieces without it."""
        entries = self._tree(output.name) if output.is_directory and rule.exclude else {}
        left_out = {name for name in entries if rule.excludes(name)}
        opened = {parent for name in left_out for parent in with_parents(name)[1:]}
        if not left_out:
            yield output
        for name, entry in entries.items():
            is_whole = name not in opened and left_out.isdisjoint(with_parents(name))
            if is_whole and name.rpartition("/")[0] in opened and not NEVER_AN_OUTPUT.match(name):
                yield FolderOutput(name, entry.size, entry.is_directory, entry.checksum)

    def _request(self, part: FolderOutput, target: str, options: FileOptions) -> Request:
        source = urls.parse(self._path_of(part.name))
        # Others need what lies in a store or behind a link to a directory, and Nextflow's own files.
        is_borrowed = options.mode == "move" and (
            not (self._folder.url and urls.is_within(source, urls.parse(self._folder.url + "/")))
            or bool(NEXTFLOWS_OWN.match(part.name))
        )
        if is_borrowed:
            self._warn(
                "has outputs that are copied and not moved, as they are Nextflow's or lie outside its folder"
            )
            options = options.overridden({"mode": "copy"})
        # It was seen just now, so if it names nothing, it is an empty directory and no failure.
        has_no_bytes = part.is_directory and part.size == 0
        if has_no_bytes and all(entry.is_directory for entry in self._tree(part.name).values()):
            options = options.overridden({"optional": "true"})
        return Request(source, target, options, self._hash)

    def _tree(self, directory: str) -> dict[str, FileInfo]:
        if directory not in self._trees:
            try:
                entries = self._reader.folders.tree(self._path_of(directory))
            except NoSuchFileError:  # a file, or gone: its copy will say which
                entries = {}
            self._trees[directory] = {f"{directory}/{name}": entry for name, entry in entries.items()}
        return self._trees[directory]

    def _warn(self, what: str) -> None:
        self._selection.warnings.append(f"{self._record.process} {what}")
