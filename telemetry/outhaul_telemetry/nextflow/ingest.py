"""A pipeline's own tasks, from its trace file or its lineage store, with what their folders add."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, warn
from outhaul_core.files import open_url
from outhaul_core.storage.store import Connection
from outhaul_core.trace import COPY_PROCESS, META_FILE, Task, TaskInput, TaskMeta, TaskOutput, process_in
from outhaul_telemetry.nextflow.folders import FolderReader, map_in_order
from outhaul_telemetry.nextflow.input_sizes import InputSizes
from outhaul_telemetry.nextflow.lineage import LineageStore, LineageTask
from outhaul_telemetry.nextflow.task_folder import TaskFolder, TaskFolderReader
from outhaul_telemetry.nextflow.tracefile.reading import read_trace

MAX_CHECKSUM_BYTES = 64 << 20
_MAX_WARNINGS = 5


class _Found(NamedTuple):
    task: Task
    inputs: list[TaskInput] | None  # None where they are not known
    sizes: Mapping[str, int]  # of the files that came to light, by path
    problems: list[str]


def ingest(
    trace_or_lineage: str | os.PathLike[str],
    *,
    work_dir: str | None = None,
    fusion: bool = False,
    connection: Connection | None = None,
    write_meta: bool = False,
) -> Iterator[Task]:
    """The tasks, in the trace's order. `-` is standard input, and a folder is a lineage store.

    Folders are sought under `work_dir`. Without it they are read where the trace says, if that is on this
    machine or if `fusion` or `write_meta` needs them. Only in those cases is a store asked for the size of
    an input.
    """
    reader = TaskFolderReader(work_dir, connection, fusion=fusion, finished=True)
    wanted = bool(work_dir or fusion or write_meta)
    sizes = InputSizes(connection, urls.SCHEMES if wanted else ())

    def complete(task: Task) -> _Found:
        found, workdir = _Found(task, None, {}, []), task.record.workdir or ""
        if isinstance(task, LineageTask) and task.meta:
            found = _Found(task, task.meta.inputs if task.knows_inputs else None, task.input_sizes, [])
        if wanted or (workdir.startswith("/") and os.path.isdir(workdir)):
            return _with_folder(found, reader, write_meta)
        return found

    tasks = _tasks(os.fspath(trace_or_lineage), connection)
    with closing(reader.folders), closing(sizes):
        if reader.work_dir and not reader.folders.exists(reader.work_dir):
            raise RequestError(f"the work directory {reader.work_dir} does not exist", "check --work-dir")
        yield from _with_input_sizes(_with_problems_told(map_in_order(complete, tasks)), sizes)


def _with_input_sizes(completed: Iterable[_Found], sizes: InputSizes) -> Iterator[Task]:
    def noted() -> Iterator[_Found]:
        # In the trace's order, where a file's maker comes before its readers.
        for found in completed:
            sizes.note(found.sizes)
            yield found

    def sized(found: _Found) -> Task:
        record = found.task.record
        record = record.model_copy(update={"process": record.process or process_in(record.name)})
        if found.inputs is not None and record.process != COPY_PROCESS:  # which has counted its own bytes
            record = sizes.added_to(record, found.inputs)
        return Task(record=record, meta=found.task.meta)

    return map_in_order(sized, noted())


def _with_problems_told(completed: Iterable[_Found]) -> Iterator[_Found]:
    troubled = 0
    for found in completed:
        task, problems = found.task, found.problems
        troubled += bool(problems)
        if problems and troubled <= _MAX_WARNINGS:
            warn(f"task {task.record.hash or task.record.task_id} lacks some details: {'; '.join(problems)}")
        yield found
    if troubled > _MAX_WARNINGS:
        warn(f"{troubled - _MAX_WARNINGS:,} more tasks lack some details")


def _is_lineage_store(url: str, connection: Connection | None) -> bool:
    """Whether `url` names a folder, and so no trace file."""
    if url.startswith("/dev/"):
        return False
    url = urls.parse(url)
    if urls.is_local(url):
        return os.path.isdir(url)
    if url.endswith(("/", ".lineage")):
        return True
    # Opening it as a file will say what is wrong.
    with suppress(OuthaulError), closing(FolderReader(connection)) as folders:
        return ".history" in folders.names(url, ".history")
    return False


def _tasks(source: str, connection: Connection | None) -> Iterator[Task]:
    if source == "-":
        yield from (Task(record=record) for record in read_trace(sys.stdin.buffer, "standard input"))
    elif _is_lineage_store(source, connection):
        count = 0
        with closing(LineageStore(source, connection)) as store:
            for count, task in enumerate(store.new_tasks(), 1):
                yield task.model_copy(update={"record": task.record.model_copy(update={"task_id": count})})
        if not count:
            raise RequestError(f"{source} holds no task's lineage", "name a trace file, or a .lineage folder")
    else:
        with open_url(source, "rb", connection) as file:
            yield from (Task(record=record) for record in read_trace(file, source))


def _with_folder(found: _Found, reader: TaskFolderReader, write_meta: bool) -> _Found:
    task, record = found.task, found.task.record
    try:
        url = reader.locate(record, task.full_hash)
    except OuthaulError as error:
        return found._replace(problems=[str(error)])
    folder = reader.read(url)
    known = {
        **folder.measured,  # exact, where a human trace has rounded
        "name": record.name or folder.name,
        "container": record.container or folder.container,
        "workdir": url if reader.work_dir else record.workdir,
        "features": {**folder.features, **(record.features or {})} or None,
    }
    meta = task.meta or folder.meta
    if write_meta and meta and not folder.stored_meta and (task.meta or folder.outputs is not None):
        meta = _with_checksums(_with_sizes(meta, folder))
        try:
            reader.folders.write(f"{url}/{META_FILE}", meta.model_dump_json().encode() + b"\n")
        except OuthaulError as error:
            folder.problems.append(error.message)
    # The launcher names the copy that Nextflow made of a foreign file, where a lineage store has its origin.
    inputs = folder.staged_inputs
    if inputs is None:
        inputs = folder.stored_meta.inputs if folder.stored_meta else found.inputs
    task = Task(record=record.model_copy(update=known), meta=meta)
    return _Found(task, inputs, {**found.sizes, **folder.output_sizes}, folder.problems)


def _with_sizes(meta: TaskMeta, folder: TaskFolder) -> TaskMeta:
    """A lineage store has a directory's own size, and not that of its files."""
    sums = {output.name: output.size for output in folder.outputs or () if output.is_directory}
    outputs = [out.model_copy(update={"size": sums.get(out.name, out.size)}) for out in meta.outputs]
    return meta.model_copy(update={"outputs": outputs})


def _with_checksums(meta: TaskMeta) -> TaskMeta:
    def summed(output: TaskOutput) -> TaskOutput:
        if not output.checksum and (output.size or 0) <= MAX_CHECKSUM_BYTES and os.path.isfile(output.path):
            with suppress(OSError), open(output.path, "rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
                return output.model_copy(update={"checksum": digest.hexdigest()})
        return output

    return meta.model_copy(update={"outputs": [summed(output) for output in meta.outputs]})
