"""Nextflow's lineage store, as tasks."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic import Field

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, Shortfall, warn
from outhaul_core.files import NoSuchFileError
from outhaul_core.storage.store import Connection
from outhaul_core.trace import (
    Task,
    TaskInput,
    TaskMeta,
    TaskOutput,
    TraceRecord,
    folder_of,
    hash_in_path,
    process_in,
    short_hash,
)
from outhaul_telemetry.nextflow.folders import FolderReader, map_in_order

MAX_RECORD_BYTES = 64 << 20
_MAX_DIRECTORY_BYTES = 1 << 20  # of its own entries on a disk
_RECORD_FILE = ".data.json"
_KEY = re.compile(r"[0-9a-f]{32}")
# What a record of the wrong shape raises. pydantic's errors are ValueErrors.
_DAMAGE = (OuthaulError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

# A typed process's files have no ids. They are plain paths, some with the work directory written as `work`.
_PLAIN_PATH = re.compile(r"/|\w+://|work/(?=[0-9a-f]{2}/[0-9a-f]{30}/)")

_Record = dict[str, Any]


class LineageTask(Task):
    run: str | None = None  # the id of the pipeline run that made it
    lists_every_file: bool = True  # a typed process's record leaves out topics, and files in a `storeDir`
    empty_values: int = 0  # among a typed process's outputs: each may be an optional file that is absent
    knows_inputs: bool = True  # among a typed process's, a file cannot be told from a text that names one
    input_sizes: dict[str, int] = Field(default_factory=dict)  # by path, where a record can be believed


class LineageStore:
    """`unreadable` holds the cause for each record that could not be read at the last try."""

    def __init__(self, url: str, connection: Connection | None = None) -> None:
        self.url = urls.parse(url).rstrip("/")
        self.unreadable: dict[str, str] = {}
        self._folders = FolderReader(connection, shared=True)
        self._seen: set[str] = set()
        self._file_record = lru_cache(maxsize=10_000)(self._record)
        self._work_dir_of = lru_cache(maxsize=100)(self._work_dir)

    def close(self) -> None:
        self._folders.close()

    def new_tasks(self, final: bool = True) -> Iterator[LineageTask]:
        """The tasks that no earlier call gave.

        While the pipeline runs, pass `final=False`: a task then comes only when all its records are whole.
        In a final call one comes with whatever can be read, and the rest is warned of.
        """
        self._folders.forget()
        names = set(self._folders.names(self.url))
        keys = sorted(
            key for key in names - self._seen if _KEY.fullmatch(key) and (final or f"{key}#output" in names)
        )
        for key, (task, problems) in zip(keys, map_in_order(self._try_task, keys), strict=True):
            self.unreadable.pop(key, None)
            if problems:
                self.unreadable[key] = problems[0]
                if not final:
                    continue
                warn(Shortfall(problems[0]))
            self._seen.add(key)
            if task:
                yield task

    def _try_task(self, key: str) -> tuple[LineageTask | None, list[str]]:
        problems: list[str] = []
        try:
            run = self._record(key)
            return self._task(key, run, problems) if run["kind"] == "TaskRun" else None, problems
        except _DAMAGE as error:
            return None, [self._problem(key, error)]

    def _task(self, key: str, run: _Record, problems: list[str]) -> LineageTask:
        try:
            results = self._record(f"{key}#output")
            made = list(results.get("output") or ())
            paths, typed = _values(made, "path", "file"), _values(made, "processoutput")
        except _DAMAGE as error:
            problems.append(self._problem(f"{key}#output", error))
            results, made, paths, typed = {}, [], [], []
        outputs = []
        for lid in dict.fromkeys(lid for lid in _leaves(paths) if isinstance(lid, str)):
            try:
                outputs.append(self._output(lid))
            except _DAMAGE as error:
                problems.append(self._problem(lid.removeprefix("lid://"), error))
        work_dir, own = self._work_dir_of(run.get("workflowRun")), folder_of("", key) + "/"
        outputs += [
            TaskOutput(name=path.partition(own)[2], path=path)
            for path in _plain_paths(typed, work_dir)
            if own in path
        ]
        files = _leaves(_values(run.get("input"), "path", "file"), opens_maps=False)  # ids, or outside files
        sizes: dict[str, int] = {}
        inputs = [self._input(file, key, sizes) for file in files if file]
        typed_inputs = _values(run.get("input"), "processinput")
        inputs += [
            TaskInput(name=urls.name("/" + path), path=path, predecessor=hash_in_path(path))
            for path in _plain_paths(typed_inputs, work_dir)
        ]
        shown = (out.path.partition(own)[0] for out in outputs if own in out.path)
        work_dir = next((each for each in shown if each != "work"), work_dir)
        # The store holds no status. Nextflow collects outputs in turn, and leaves null those after a failure.
        has_value = any(parameter.get("value") is not None for parameter in made)
        record = TraceRecord(
            hash=short_hash(key),
            name=run.get("name"),
            process=process_in(run.get("name")),
            status="FAILED" if None in paths else "COMPLETED" if has_value else None,
            complete=_epoch_ms(results.get("createdAt")),
            container=run.get("container"),
            script=run.get("script"),
            workdir=work_dir and folder_of(work_dir, key),
        )
        return LineageTask(
            record=record,
            meta=TaskMeta(hash=key, inputs=inputs, outputs=outputs),
            run=run.get("workflowRun"),
            lists_every_file=bool(made and not typed),
            empty_values=sum(leaf is None for value in typed for leaf in _leaves(value)),
            knows_inputs=not typed_inputs,
            input_sizes=sizes,
        )

    def _work_dir(self, run: str | None) -> str | None:
        """Nextflow's config may name it relatively, and only some releases record where that led."""
        with suppress(*_DAMAGE):
            record = self._record(str(run).removeprefix("lid://"))
            named = (record.get("metadata") or {}).get("workDir") or record["config"]["workDir"]
            return _url(named).rstrip("/") if _PLAIN_PATH.match(named) else None
        return None

    def _output(self, lid: str) -> TaskOutput:
        key = lid.removeprefix("lid://")
        record = self._file_record(key)
        checksum = (record.get("checksum") or {}).get("value")
        return TaskOutput(
            name=key.partition("/")[2], path=_url(record["path"]), size=record.get("size"), checksum=checksum
        )

    def _input(self, value: Any, task_key: str, sizes: dict[str, int]) -> TaskInput:
        named = value if isinstance(value, str) else value["path"]
        if not named.startswith("lid://"):
            return TaskInput(name=urls.name("/" + named), path=_url(named))
        key = whole_key = named.removeprefix("lid://")
        maker, path = key.partition("/")[0], named
        while "/" in key and path == named:  # a file inside an output directory has no record of its own
            with suppress(*_DAMAGE):
                record = self._file_record(key)
                path = _url(record["path"]) + whole_key.removeprefix(key)
                maker = record["source"].removeprefix("lid://").partition("/")[0]
                if key == whole_key and _is_size_of_content(path, record["size"]):
                    sizes[path] = int(record["size"])
            key = key.rpartition("/")[0]
        known = _KEY.fullmatch(maker) and maker != task_key
        return TaskInput(name=urls.name("/" + whole_key), path=path, predecessor=maker if known else None)

    def _record(self, key: str) -> _Record:
        if ".." in key.split("/"):
            raise ValueError("its id leads out of the store")
        document = json.loads(self._folders.read(f"{self.url}/{key}/{_RECORD_FILE}", MAX_RECORD_BYTES))
        return {**document.get("spec", document), "kind": document.get("kind") or document["type"]}

    def _problem(self, key: str, error: Exception) -> str:
        if isinstance(error, NoSuchFileError):
            return f"the lineage record {key} is missing from {self.url}"
        cause = error.message if isinstance(error, OuthaulError) else f"{error!r}".splitlines()[0][:200]
        return f"the lineage record {key} in {self.url} cannot be read: {cause}"


def _is_size_of_content(path: str, size: int) -> bool:
    """Nextflow records a directory's own size, and a Fusion link's, and does not say which it met."""
    if urls.is_local(path):
        return size > _MAX_DIRECTORY_BYTES and not os.path.isdir(path)
    return size > urls.MAX_PATH_CHARS


def _values(parameters: Any, *kinds: str) -> list[Any]:
    return [each.get("value") for each in parameters or () if str(each.get("type")).lower() in kinds]


def _leaves(value: Any, opens_maps: bool = True) -> Iterator[Any]:
    """What nested values hold, with None for one that is empty."""
    if opens_maps and isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        yield value
        return
    for member in value or [None]:
        yield from _leaves(member, opens_maps)


def _plain_paths(values: list[Any], work_dir: str | None) -> list[str]:
    texts = (leaf for leaf in _leaves(values) if isinstance(leaf, str) and _PLAIN_PATH.match(leaf))
    paths = (work_dir + text[4:] if work_dir and text.startswith("work/") else text for text in texts)
    return list(dict.fromkeys(map(_url, paths)))


def _url(path: str) -> str:
    return re.sub(r"^file:(//)?(?=/)", "", urls.unmounted(path))


def _epoch_ms(moment: Any) -> int | None:
    with suppress(ValueError, TypeError):
        return round(datetime.fromisoformat(moment).timestamp() * 1000)
    return None
