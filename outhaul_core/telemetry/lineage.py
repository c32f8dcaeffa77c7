"""Nextflow's lineage store, as tasks."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from outhaul_core import urls
from outhaul_core.errors import OuthaulError
from outhaul_core.files import NoSuchFileError
from outhaul_core.storage.store import Connection
from outhaul_core.telemetry.folders import Folders, map_in_order
from outhaul_core.telemetry.record import TraceRecord, process_in
from outhaul_core.telemetry.task import Task, TaskInput, TaskMeta, TaskOutput, short_hash

MAX_RECORD_BYTES = 64 << 20
_RECORD_FILE = ".data.json"
_KEY = re.compile(r"[0-9a-f]{32}")
# What a record of the wrong shape raises. pydantic's errors are ValueErrors.
_DAMAGE = (OuthaulError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

_Record = dict[str, Any]


class LineageStore:
    """`unreadable` holds the cause for each record that could not be read at the last try."""

    def __init__(self, url: str, warn: Callable[[str], None], connection: Connection | None = None) -> None:
        self.url = urls.parse(url).rstrip("/")
        self.unreadable: dict[str, str] = {}
        self._warn = warn
        self._folders = Folders(connection)
        self._seen: set[str] = set()
        self._file_record = lru_cache(maxsize=10_000)(self._record)

    def new_tasks(self, final: bool = True) -> Iterator[Task]:
        """The tasks that no earlier call gave.

        While the pipeline runs, pass `final=False`: a task then comes only when all its records are whole.
        In a final call one comes with whatever can be read, and the rest is warned of.
        """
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
                self._warn(problems[0])
            self._seen.add(key)
            if task:
                yield task

    def _try_task(self, key: str) -> tuple[Task | None, list[str]]:
        problems: list[str] = []
        try:
            run = self._record(key)
            return self._task(key, run, problems) if run["kind"] == "TaskRun" else None, problems
        except _DAMAGE as error:
            return None, [self._problem(key, error)]

    def _task(self, key: str, run: _Record, problems: list[str]) -> Task:
        inputs = [self._input(value, key) for value in _files(run.get("input"))]
        outputs, results, complete_ms = [], {}, None
        try:
            results = self._record(f"{key}#output")
            complete_ms = _epoch_ms(results.get("createdAt"))
            lids = [lid for lid in _files(results.get("output")) if isinstance(lid, str)]
        except _DAMAGE as error:
            problems.append(self._problem(f"{key}#output", error))
            lids = []
        for lid in dict.fromkeys(lids):
            try:
                outputs.append(self._output(lid))
            except _DAMAGE as error:
                problems.append(self._problem(lid.removeprefix("lid://"), error))
        folder = f"/{key[:2]}/{key[2:]}"
        workdir = next(
            (out.path.partition(folder)[0] + folder for out in outputs if folder in out.path), None
        )
        record = TraceRecord(
            hash=short_hash(key),
            name=run.get("name"),
            process=process_in(run.get("name")),
            # The store holds no status, but Nextflow collects outputs only from a task that succeeded.
            status="COMPLETED" if lids else None,
            complete=complete_ms,
            container=run.get("container"),
            script=run.get("script"),
            workdir=workdir,
        )
        return Task(record=record, meta=TaskMeta(hash=key, inputs=inputs, outputs=outputs))

    def _output(self, lid: str) -> TaskOutput:
        key = lid.removeprefix("lid://")
        record = self._file_record(key)
        checksum = (record.get("checksum") or {}).get("value")
        return TaskOutput(
            name=key.partition("/")[2], path=_url(record["path"]), size=record.get("size"), checksum=checksum
        )

    def _input(self, value: Any, task_key: str) -> TaskInput:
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


def _files(parameters: Any) -> Iterator[Any]:
    """The ids and the outside files among a record's inputs or outputs."""

    def flatten(value: Any) -> Iterator[Any]:
        if isinstance(value, list):
            for member in value:
                yield from flatten(member)
        elif value:
            yield value

    for parameter in parameters or ():
        if str(parameter.get("type")).lower() in ("path", "file"):
            yield from flatten(parameter.get("value"))


def _url(path: str) -> str:
    return re.sub(r"^file:(//)?(?=/)", "", urls.unmounted(path))


def _epoch_ms(moment: Any) -> int | None:
    with suppress(ValueError, TypeError):
        return round(datetime.fromisoformat(moment).timestamp() * 1000)
    return None
