"""From a task as the plugin tells of it to our record of it."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from outhaul_core import urls
from outhaul_core.trace import Task, TaskInput, TaskMeta, TaskOutput, TraceRecord, hash_in_path
from outhaul_telemetry.nextflow.input_sizes import InputSizes
from outhaul_telemetry.nextflow.task_folder import TaskFolderReader

_NO_EXIT_CODE = 2**31 - 1


def task_of(told: Mapping[str, Any], folders: TaskFolderReader, sizes: InputSizes) -> Task:
    values = {key: value for key, value in told["trace"].items() if value not in (None, "", "-", [])}
    if values.get("exit") == _NO_EXIT_CODE:
        del values["exit"]
    workdir = values.get("workdir", "")
    outputs = [
        TaskOutput(name=path.removeprefix(f"{workdir}/"), path=path, size=_size_of(path))
        for path in told["outputs"]
    ]
    sizes.note({output.path: output.size for output in outputs if output.size is not None})
    # Logs on this machine cost nothing to read. Elsewhere the script must show that it declares features.
    if workdir.startswith("/") or (workdir.startswith("s3://") and "#TRACE" in values.get("script", "")):
        values["features"] = folders.features(workdir) or None
    inputs = [
        TaskInput(name=name, path=urls.unmounted(path), predecessor=_maker_of(path, workdir))
        for name, path in told["inputs"].items()
    ]
    record = sizes.added_to(_record_of(values), inputs)
    return Task(record=record, meta=TaskMeta(hash=told["hash"], inputs=inputs, outputs=outputs))


def _maker_of(path: str, workdir: str) -> str | None:
    """Operators such as `collectFile` write to folders under `tmp` that are named like a task's."""
    return None if path.startswith(f"{workdir.rsplit('/', 2)[0]}/tmp/") else hash_in_path(path)


def _record_of(values: dict[str, Any]) -> TraceRecord:
    """An executor may put anything in a field, and that must cost only the field."""
    for name, value in values.items():
        if name in ("native_id", "tag", "scratch", "queue"):
            values[name] = str(value).lower() if isinstance(value, bool) else str(value)
    try:
        return TraceRecord.model_validate(values)
    except ValidationError as error:
        faulty = {fault["loc"][0] for fault in error.errors()}
        return TraceRecord.model_validate({k: v for k, v in values.items() if k not in faulty})


def _size_of(path: str) -> int | None:
    try:
        return os.path.getsize(path) if path.startswith("/") and os.path.isfile(path) else None
    except OSError:  # a move has just taken it
        return None
