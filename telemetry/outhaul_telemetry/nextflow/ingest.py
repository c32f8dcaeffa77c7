"""A pipeline's own tasks, from its trace file or its lineage store, with what their folders add."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, warn
from outhaul_core.files import open_url
from outhaul_core.storage.store import Connection
from outhaul_core.trace import META_FILE, Task, TaskMeta, TaskOutput, process_in
from outhaul_telemetry.nextflow.folders import FolderReader, map_in_order
from outhaul_telemetry.nextflow.lineage import LineageStore
from outhaul_telemetry.nextflow.task_folder import TaskFolderReader
from outhaul_telemetry.nextflow.tracefile.reading import read_trace

MAX_CHECKSUM_BYTES = 64 << 20
_MAX_WARNINGS = 5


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
    machine or if `fusion` or `write_meta` needs them.
    """
    reader = TaskFolderReader(work_dir, connection, fusion=fusion, finished=True)
    wanted = bool(work_dir or fusion or write_meta)

    def complete(task: Task) -> tuple[Task, list[str]]:
        workdir = task.record.workdir or ""
        if wanted or (workdir.startswith("/") and os.path.isdir(workdir)):
            return _with_folder(task, reader, write_meta)
        return task, []

    tasks = _tasks(os.fspath(trace_or_lineage), connection)
    with closing(reader.folders):
        if reader.work_dir and not reader.folders.exists(reader.work_dir):
            raise RequestError(f"the work directory {reader.work_dir} does not exist", "check --work-dir")
        yield from _with_problems_told(map_in_order(complete, tasks))


def _with_problems_told(completed: Iterable[tuple[Task, list[str]]]) -> Iterator[Task]:
    troubled = 0
    for task, problems in completed:
        troubled += bool(problems)
        if problems and troubled <= _MAX_WARNINGS:
            warn(f"task {task.record.hash or task.record.task_id} lacks some details: {'; '.join(problems)}")
        process = task.record.process or process_in(task.record.name)
        yield Task(record=task.record.model_copy(update={"process": process}), meta=task.meta)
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


def _with_folder(task: Task, reader: TaskFolderReader, write_meta: bool) -> tuple[Task, list[str]]:
    record = task.record
    try:
        url = reader.locate(record, task.full_hash)
    except OuthaulError as error:
        return task, [str(error)]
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
        meta = _with_checksums(meta)
        try:
            reader.folders.write(f"{url}/{META_FILE}", meta.model_dump_json().encode() + b"\n")
        except OuthaulError as error:
            folder.problems.append(error.message)
    return Task(record=record.model_copy(update=known), meta=meta), folder.problems


def _with_checksums(meta: TaskMeta) -> TaskMeta:
    def summed(output: TaskOutput) -> TaskOutput:
        if not output.checksum and (output.size or 0) <= MAX_CHECKSUM_BYTES and os.path.isfile(output.path):
            with suppress(OSError), open(output.path, "rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
                return output.model_copy(update={"checksum": digest.hexdigest()})
        return output

    return meta.model_copy(update={"outputs": [summed(output) for output in meta.outputs]})
