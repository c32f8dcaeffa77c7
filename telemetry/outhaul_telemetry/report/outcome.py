"""What the page opens on: whether everything arrived, and which tasks failed."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from outhaul_core.receipt import Summary
from outhaul_core.trace import SUCCEEDED, TraceRecord
from outhaul_core.units import format_count
from outhaul_telemetry.predict.rows import process_of

_EXIT_MEANINGS = {
    126: "the command cannot be run",
    127: "command not found",
    130: "interrupted",
    134: "aborted",
    137: "killed, most often for lack of memory",
    139: "segmentation fault",
    140: "over a scheduler's limit",
    143: "terminated, most often at a time limit",
}


class Headline(NamedTuple):
    tone: Literal["good", "bad", "open"]
    text: str
    detail: str = ""


class TaskFailure(NamedTuple):
    process: str
    cause: str
    attempts: int
    unrecovered: list[str]  # names of the tasks that no later attempt completed


def has_failed(record: TraceRecord) -> bool:
    return record.status in ("FAILED", "ABORTED") if record.status else bool(record.exit)


def has_succeeded(record: TraceRecord) -> bool:
    return record.status in SUCCEEDED if record.status else record.exit == 0


def task_failures(tasks: Sequence[TraceRecord]) -> list[TaskFailure]:
    """Failed attempts by process and cause, those that stayed failed first."""
    # A retry repeats its task's name; a task that stayed failed is listed under its last cause.
    done = {task.name for task in tasks if task.name and has_succeeded(task)}
    attempts: Counter[tuple[str, str]] = Counter()
    last: dict[str, tuple[str, str]] = {}
    for at, task in enumerate(tasks, 1):
        if has_failed(task):
            group = (process_of(task), _cause(task))
            attempts[group] += 1
            if task.name not in done:
                last[task.name or task.hash or f"row {at}"] = group
    failures = {group: TaskFailure(*group, total, []) for group, total in attempts.items()}
    for name, group in last.items():
        failures[group].unrecovered.append(name)
    return sorted(failures.values(), key=lambda failure: (-len(failure.unrecovered), -failure.attempts))


def task_count(attempts: Sequence[TraceRecord], lost: int) -> int:
    """A task counts once however often it was tried. `lost` is how many stayed failed."""
    return lost + sum(not has_failed(attempt) for attempt in attempts)


def _cause(task: TraceRecord) -> str:
    if task.status == "ABORTED":
        return "aborted when the run ended"
    if task.exit is None:
        return "no exit code: the machine may have been lost"
    if task.exit == 0:
        return "exit 0, yet failed: an output may be missing"
    return ": ".join(filter(None, [f"exit {task.exit}", _EXIT_MEANINGS.get(task.exit)]))


def outcome_of(run: Summary, tasks: Sequence[TraceRecord], failures: Sequence[TaskFailure]) -> Headline:
    files = run.copied + run.skipped + run.failed + run.pending
    lost = sum(len(failure.unrecovered) for failure in failures)
    if not files and tasks:
        return _outcome_of_tasks(tasks, failures, lost)
    aside = f"{format_count(lost, 'pipeline task')} failed. " if lost else ""
    total = format_count(files, "file")
    unfinished: Literal["bad", "open"] = "bad" if run.state == "failed" else "open"
    if run.failed:
        waiting = f"{run.pending:,} more had not been copied yet. " if run.pending else ""
        return Headline("bad", f"{run.failed:,} of {total} did not arrive", waiting + aside)
    if run.pending:
        return Headline(unfinished, f"{run.pending:,} of {total} still to come", aside)
    if run.state != "succeeded":
        headline = "The run failed" if run.state == "failed" else "The run has not finished"
        detail = f"No file has failed among the {files:,} recorded, but there may be others. "
        return Headline(unfinished, headline, detail + aside if files else "")
    if not files:
        return Headline("good", "There was nothing to publish")
    if run.skipped:
        detail = f"{run.copied:,} copied, {run.skipped:,} skipped, none failed. "
        return Headline("good", f"{_all(files, 'file')} arrived or needed no copy", detail + aside)
    return Headline("good", f"{_all(files, 'file')} arrived", aside)


def _outcome_of_tasks(tasks: Sequence[TraceRecord], failures: Sequence[TaskFailure], lost: int) -> Headline:
    done = sum(map(has_succeeded, tasks))
    unsettled = sum(not has_succeeded(task) and not has_failed(task) for task in tasks)
    total = format_count(task_count(tasks, lost), "task")
    if lost:
        return Headline("bad", f"{lost:,} of {total} failed")
    if unsettled:
        return Headline("open", f"{unsettled:,} of {total} with no recorded result")
    retried = sum(failure.attempts for failure in failures)
    detail = f"Retries made up for {format_count(retried, 'failed attempt')}." if retried else ""
    return Headline("good", f"{_all(done, 'task')} succeeded", detail)


def _all(number: int, noun: str) -> str:
    return f"The one {noun}" if number == 1 else f"All {format_count(number, noun)}"
