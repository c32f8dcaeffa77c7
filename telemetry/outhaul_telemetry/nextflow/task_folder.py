"""Reading tasks' folders. A broken or missing file costs only what it would have told."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.files import NoSuchFileError
from outhaul_core.storage.store import Connection
from outhaul_core.trace import (
    FUSION_TRACE,
    MAX_FUSION_TRACE_BYTES,
    META_FILE,
    Feature,
    TaskInput,
    TaskMeta,
    TaskOutput,
    TraceRecord,
    folder_of,
    hash_in_path,
)
from outhaul_telemetry.nextflow.command_run import (
    RUN_FILE,
    STAGE_FILE,
    parse_command_run,
    staged_inputs,
    store_dir,
)
from outhaul_telemetry.nextflow.command_trace import (
    TRACE_FILE,
    parse_command_trace,
    parse_features,
    parse_fusion_trace,
)
from outhaul_telemetry.nextflow.folders import FileInfo, FolderReader
from outhaul_telemetry.nextflow.outputs import FolderOutput, OutputRules

LOG_END_BYTES = 1 << 20  # of a longer log, this much is read at each end
MAX_FILE_BYTES = 64 << 20
_LOGS = (".command.log", ".command.out", ".command.err")


@dataclass
class TaskFolder:
    """What a folder told. None means "could not be read", and `problems` says why; [] means "has none"."""

    url: str
    exists: bool = False
    name: str | None = None
    container: str | None = None
    declared_outputs: list[str] | None = None  # also None, with no problem, before Nextflow 24.04
    staged_inputs: list[TaskInput] | None = None
    outputs: list[FolderOutput] | None = None  # where none are declared, all that the task left
    entries: dict[str, FileInfo] = field(default_factory=dict)  # all that lies where an output could
    store: str | None = None  # the `storeDir` that holds the outputs
    origins: dict[str, str] = field(default_factory=dict)  # of staged directories that are Fusion's links
    measured: dict[str, Any] = field(default_factory=dict)  # TraceRecord fields
    features: dict[str, Feature] = field(default_factory=dict)
    stored_meta: TaskMeta | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def rules(self) -> OutputRules:
        return OutputRules(self.declared_outputs, (staged.name for staged in self.staged_inputs or ()))

    def path_of(self, output: str) -> str:
        for name in urls.with_parents(output):
            if name in self.origins:
                return self.origins[name] + output.removeprefix(name)
        return f"{self.store or self.url}/{output}"

    @property
    def meta(self) -> TaskMeta | None:
        full_hash = hash_in_path(self.url)
        if self.stored_meta or not full_hash or self.staged_inputs is None:
            return self.stored_meta
        outputs = [
            TaskOutput(name=name, path=self.path_of(name), size=size, checksum=checksum)
            for name, size, _, checksum in self.outputs or ()
            if urls.is_text(name)
        ]
        return TaskMeta(hash=full_hash, inputs=self.staged_inputs, outputs=outputs)

    @property
    def output_sizes(self) -> dict[str, int]:
        """By path, for those outputs whose size is that of all their content, as a later task reads it."""
        outputs = self.outputs or []
        sizes = {output.name: output.size for output in outputs}
        if self.stored_meta:  # it outlives a file, but from a lineage store it has a directory's own size
            directories = {output.name for output in outputs if output.is_directory}
            sizes |= {out.name: out.size for out in self.stored_meta.outputs if out.name not in directories}
        doubtful = {
            above
            for name, entry in self.entries.items()
            if entry.size is None or name.endswith(urls.LIST_OF_LINKS)
            for above in urls.with_parents(name)[1:]
        }
        return {
            self.path_of(name): size
            for name, size in sizes.items()
            if size is not None and name not in doubtful and not self._may_be_fusions_link(name, size)
        }

    def _may_be_fusions_link(self, name: str, size: int) -> bool:
        beside = posixpath.join(posixpath.dirname(name), urls.LIST_OF_LINKS)
        return size <= urls.MAX_PATH_CHARS and beside in self.entries


class TaskFolderReader:
    """Safe from many threads; see `folders.map_in_order`.

    With `finished`, the run is over, and so each listing that expands short hashes is made only once.
    """

    def __init__(
        self,
        work_dir: str | None = None,
        connection: Connection | None = None,
        *,
        fusion: bool = False,
        finished: bool = False,
        folders: FolderReader | None = None,
    ) -> None:
        self.work_dir = urls.parse(work_dir).rstrip("/") if work_dir else None
        self.folders = folders or FolderReader(connection)
        self._fusion = fusion
        self._finished = finished
        self._names_in = cache(self.folders.names)

    def locate(self, record: TraceRecord, full_hash: str | None = None) -> str:
        """The task's folder: under the work directory if there is one, else where the record says."""
        self.folders.forget()
        if self.work_dir is None:
            if not record.workdir:
                raise RequestError("its record has no workdir", "give --work-dir")
            return urls.parse(record.workdir).rstrip("/")
        digits = hash_in_path(record.workdir or "") or full_hash or (record.hash or "").replace("/", "")
        if not re.fullmatch("[0-9a-f]{8,32}", digits):
            raise RequestError(
                f"task {record.name or record.task_id} has no hash", "add hash to trace.fields"
            )
        if len(digits) == 32:
            return folder_of(self.work_dir, digits)
        parent = f"{self.work_dir}/{digits[:2]}"
        found = [f"{parent}/{name}" for name in self._names(parent, digits[2:]) if len(name) == 30]
        if not found:
            raise NoSuchFileError(f"{self.work_dir} has no folder for task {record.hash}", "check --work-dir")
        if len(found) > 1 and record.name:
            found = [url for url in found if self.read(url, details=False).name == record.name]
        if len(found) != 1:
            raise RequestError(
                f"several folders in {parent} match {record.hash}", "add workdir to trace.fields"
            )
        return found[0]

    def read(self, url: str, details: bool = True) -> TaskFolder:
        """Never raises for what it finds there. Without `details`, only inputs and outputs are read."""
        folder = TaskFolder(url := url.rstrip("/"))
        with _noting(folder, "its listing"):
            # A local folder is walked later, and only where its outputs can be.
            entries = self.folders.tree(url, enter=lambda name: name == ".fusion")
            folder.exists = True
            if details:
                self._read_details(folder, entries)
            if not folder.stored_meta or RUN_FILE in entries:
                with _noting(folder, RUN_FILE):
                    self._read_inputs_and_outputs(folder, entries)
        return folder

    def features(self, url: str) -> dict[str, Feature]:
        """Only what the task's logs declare. Never raises for what it finds there."""
        self.folders.forget()
        folder = TaskFolder(url)
        with _noting(folder, "its listing"):
            self._read_features(folder, self.folders.tree(url, enter=lambda _: False))
        return folder.features

    def _read_inputs_and_outputs(self, folder: TaskFolder, entries: dict[str, FileInfo]) -> None:
        text = self._whole(folder, entries, RUN_FILE).decode(errors="replace")
        folder.name, folder.container, folder.declared_outputs, staging = parse_command_run(text)
        if STAGE_FILE in staging:
            staging += "\n" + self._whole(folder, entries, STAGE_FILE).decode(errors="replace")
        folder.staged_inputs = staged_inputs(staging, folder.url)
        rules, stored = folder.rules, {}
        if store := store_dir(text, folder.url):
            with suppress(NoSuchFileError):
                stored = self.folders.tree(store, rules.may_lie_in)
        if rules.select(stored):
            folder.store, folder.entries = store, stored
        elif urls.is_local(folder.url):
            folder.entries = self.folders.tree(folder.url, rules.may_lie_in)
        else:
            folder.entries = entries | self._behind_links(folder, entries)
        folder.outputs = rules.select(folder.entries)

    def _behind_links(self, folder: TaskFolder, entries: dict[str, FileInfo]) -> dict[str, FileInfo]:
        """Under Fusion a staged directory is a small object, and what a task adds lies at its origin."""
        named = {above for each in folder.declared_outputs or () for above in urls.with_parents(each)}
        behind = {}
        for staged in folder.staged_inputs or ():
            is_object = staged.name in entries and not entries[staged.name].is_directory
            if is_object and staged.name in named and urls.scheme(staged.path) == urls.scheme(folder.url):
                with suppress(NoSuchFileError):  # it is a file
                    tree = self.folders.tree(origin := staged.path.rstrip("/"))
                    behind[staged.name] = FileInfo(0, is_directory=True)
                    behind |= {f"{staged.name}/{name}": entry for name, entry in tree.items()}
                    folder.origins[staged.name] = origin
        return behind

    def _read_details(self, folder: TaskFolder, entries: dict[str, FileInfo]) -> None:
        if self._fusion and FUSION_TRACE in entries:
            with suppress(OuthaulError):
                content = self.folders.read(f"{folder.url}/{FUSION_TRACE}", MAX_FUSION_TRACE_BYTES + 1)
                folder.measured |= parse_fusion_trace(content)
        if TRACE_FILE in entries:
            with _noting(folder, TRACE_FILE):
                content = self.folders.read(f"{folder.url}/{TRACE_FILE}", LOG_END_BYTES)
                folder.measured |= parse_command_trace(content)
        if META_FILE in entries:
            with _noting(folder, META_FILE):
                folder.stored_meta = TaskMeta.model_validate_json(self._whole(folder, entries, META_FILE))
        self._read_features(folder, entries)

    def _read_features(self, folder: TaskFolder, entries: dict[str, FileInfo]) -> None:
        for log in _LOGS:
            if log in entries:
                with _noting(folder, log):
                    folder.features |= parse_features(self._ends(folder, entries, log))

    def _whole(self, folder: TaskFolder, entries: dict[str, FileInfo], name: str) -> bytes:
        url = f"{folder.url}/{name}"
        if name not in entries:
            raise NoSuchFileError(f"{url} does not exist")
        if (entries[name].size or 0) > MAX_FILE_BYTES:
            raise RequestError(f"{url} is over {MAX_FILE_BYTES >> 20} MB")
        return self.folders.read(url, MAX_FILE_BYTES)

    def _ends(self, folder: TaskFolder, entries: dict[str, FileInfo], name: str) -> bytes:
        url, size = f"{folder.url}/{name}", entries[name].size or 0
        if size <= 2 * LOG_END_BYTES:
            return self.folders.read(url, size) if size else b""
        folder.problems.append(f"{url} is long: #TRACE lines were sought only near its ends")
        head = self.folders.read(url, LOG_END_BYTES)
        tail = self.folders.read(url, LOG_END_BYTES, start=size - LOG_END_BYTES)
        return head.rpartition(b"\n")[0] + b"\n" + tail.partition(b"\n")[2]  # whole lines only

    def _names(self, parent: str, start: str) -> list[str]:
        with suppress(NoSuchFileError):
            # In a store, the listing that expands a short hash is also the folder's.
            if self._finished and urls.is_local(parent):
                return [name for name in self._names_in(parent) if name.startswith(start)]
            return self.folders.names(parent, start)
        return []


@contextmanager
def _noting(folder: TaskFolder, what: str) -> Iterator[None]:
    try:
        yield
    except OuthaulError as error:
        folder.problems.append(error.message)
    except ValueError as error:
        folder.problems.append(f"{folder.url}: {what} is damaged ({str(error).splitlines()[0]})")
