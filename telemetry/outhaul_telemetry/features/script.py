"""Input features from a user's script, which is run once for each task and prints CSV."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

from outhaul_core.errors import RequestError, warn, warnings_to
from outhaul_core.trace import COPY_PROCESS, Feature, Task
from outhaul_telemetry.features.joining import with_features
from outhaul_telemetry.features.plain import Line, PlainTable, is_number
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS
from outhaul_telemetry.predict.rows import process_of

MAX_OUTPUT_BYTES = 1 << 20
_MAX_WARNINGS = 5
_PARALLEL = 8
_PAIR_HEADERS = (["name", "value"], ["feature", "value"], ["key", "value"])


def add_script_features(
    tasks: Sequence[Task], command: str, *, process: str | None = None, timeout_s: float = 60
) -> list[Task]:
    """`tasks`, with what the script prints for each. Where it fails, a task is unchanged, with a warning.

    The script gets the task's input paths as arguments, and the task's identity in its environment. It is
    run for the tasks of `process`, or else for all but copy jobs.
    """
    argv = _argv(command)
    chosen = [at for at, task in enumerate(tasks) if _is_wanted(process_of(task.record), process)]
    if not chosen:
        known = ", ".join(sorted({process_of(task.record) for task in tasks})[:20]) or "none"
        raise RequestError(f"the run has no task of {process or 'a pipeline'}", f"its processes: {known}")

    def attempt(at: int) -> tuple[dict[str, Feature], list[str]]:
        notes: list[str] = []
        try:
            with warnings_to(notes.append):
                return _features(_output(argv, tasks[at], timeout_s)), notes
        except RequestError as error:
            return {}, [f"no features, since {error}"]

    result, warnings, failures = list(tasks), 0, 0
    with ThreadPoolExecutor(_PARALLEL) as pool:
        for at, (features, notes) in zip(chosen, pool.map(attempt, chosen), strict=True):
            record = tasks[at].record
            if features:
                result[at] = tasks[at].model_copy(update={"record": with_features(record, features)})
            failures += not features and bool(notes)
            for note in notes:
                if (warnings := warnings + 1) <= _MAX_WARNINGS:
                    warn(f"{record.name or record.hash}: {note}")
    if warnings > _MAX_WARNINGS:
        warn(f"and {warnings - _MAX_WARNINGS:,} more: it failed for {failures:,} of {len(chosen):,} tasks")
    return result


def _is_wanted(process: str, wanted: str | None) -> bool:
    return process != COPY_PROCESS if wanted is None else wanted in (process, process.rpartition(":")[2])


def _argv(command: str) -> list[str]:
    try:
        words = [command] if os.path.isfile(command) else shlex.split(command)
    except ValueError as error:
        raise RequestError(f"cannot read the script's command: {error}", "close each quote") from None
    if not words:
        raise RequestError("the script's command is empty", "name a program")
    program, *arguments = words
    if found := shutil.which(program) or shutil.which(os.path.abspath(program)):
        return [found, *arguments]
    if os.path.isfile(program):
        raise RequestError(f"{program} is not executable", "chmod +x it, or put its interpreter first")
    raise RequestError(f"there is no program {program}", "give its path")


def _output(argv: list[str], task: Task, timeout_s: float) -> bytes:
    record = task.record
    inputs = [found.path for found in task.meta.inputs] if task.meta else []
    identity = {
        "OUTHAUL_TASK_PROCESS": process_of(record),
        "OUTHAUL_TASK_NAME": record.name,
        "OUTHAUL_TASK_TAG": record.tag,
        "OUTHAUL_TASK_HASH": task.full_hash or record.hash,
        "OUTHAUL_TASK_WORKDIR": record.workdir,
    }
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            child = subprocess.Popen(
                [*argv, *(f"./{path}" if path.startswith("-") else path for path in inputs)],
                env={**os.environ, **{name: value or "" for name, value in identity.items()}},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        except (OSError, ValueError) as error:
            raise RequestError(f"the script did not start ({error})") from None
        _wait(child, (out, err), timeout_s)
        if child.returncode:
            err.seek(0)
            said = err.read(MAX_OUTPUT_BYTES).decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise RequestError(f"the script exited with {child.returncode}" + (f": {said!r}" if said else ""))
        out.seek(0)
        return out.read(MAX_OUTPUT_BYTES)


def _wait(child: subprocess.Popen[bytes], outputs: Sequence[IO[bytes]], timeout_s: float) -> None:
    import psutil

    deadline = time.monotonic() + timeout_s
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.05)
            if any(os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES for output in outputs):
                raise RequestError(f"the script printed over {MAX_OUTPUT_BYTES >> 20} MB")
            if child.returncode is not None:
                return
            if time.monotonic() > deadline:
                raise RequestError(f"the script took over {timeout_s:g} s")
    finally:
        if child.poll() is None:
            parent = psutil.Process(child.pid)
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
            child.wait()


def _features(output: bytes) -> dict[str, Feature]:
    if not output.strip():
        return {}  # the script has nothing to say about this task
    name = "the script's output"
    table = PlainTable(output, name)
    header = table.header.cells
    if [title.lower() for title in header] in _PAIR_HEADERS:
        columns = _paired(table.lines)
    elif list(map(is_number, header)) == [False, True]:
        columns = _paired([table.header, *table.lines])
    else:
        columns = table.columns()
    if not any(columns.values()):
        raise RequestError(f"{name} has no row below its header", "print a header, then the values")
    features: dict[str, Feature] = {}
    for title, cells in columns.items():
        values = [value for value in table.values(title, cells) if value is not None]
        numbers = [value for value in values if not isinstance(value, str)]
        key = f"input_{title}" if title in COLUMNS else title  # a feature must not pass for a trace field
        if numbers and len(numbers) == len(values):
            features[key] = sum(numbers)
        elif numbers:
            warn(f"{title} holds both numbers and text, and is left out")
        elif len(set(values)) == 1:
            features[key] = values[0]
    return features


def _paired(lines: list[Line]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for number, (title, *values) in lines:
        if not title or any(values[1:]):
            raise RequestError(f"line {number} of the script's output is not a name and one value")
        columns.setdefault(title, []).append(values[0] if values else "")
    return columns
