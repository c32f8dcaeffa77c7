"""Keeping a pipeline's tasks in the ledger, as a run of their own."""

import contextlib
import os
import time
from collections.abc import Iterable
from itertools import islice

from outhaul.settings.fields import Settings
from outhaul_batch.spot import Annotate
from outhaul_core.errors import RequestError
from outhaul_core.trace import Task
from outhaul_publisher.ledger.database import RunLock
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.ledger.rows import RunRow
from outhaul_telemetry.platform.client import PlatformClient
from outhaul_telemetry.platform.reporter import PlatformReporter
from outhaul_telemetry.predict.rows import process_of

PLATFORM_WAIT_S = 600.0  # no publish waits on this, and a large pipeline takes many requests
_TASKS_A_TRANSACTION = 1000  # few enough that a publish in the same folder is not held up


def keep_as_run(ledger: Ledger, tasks: Iterable[Task], settings: Settings, annotate: Annotate) -> RunRow:
    """All of `tasks`, or none and no run."""
    for dead in ledger.runs():
        if dead.kind == "ingest" and dead.state == "interrupted":
            ledger.forget(dead)
    run_id, began_s, remaining = new_run_id(), time.monotonic(), iter(tasks)
    with RunLock(ledger.folder, run_id), contextlib.ExitStack() as undo:
        run = ledger.begin(run_id, settings.run_name, "ingest", {"labels": settings.labels})
        undo.callback(ledger.forget, run)
        while batch := list(islice(remaining, _TASKS_A_TRANSACTION)):
            pairs = zip(batch, annotate([task.record for task in batch]), strict=True)
            ledger.add_tasks(run, [Task(record=record, meta=task.meta) for task, record in pairs])
        if not ledger.task_counts(run):
            raise RequestError("the trace lists no task", "ingest it once a task has ended")
        ledger.end(run, "succeeded", time.monotonic() - began_s)
        undo.pop_all()
    return ledger.find(run_id)


def send_to_platform(ledger: Ledger, run: RunRow) -> str | None:
    """Returns where to watch it, if Platform says. A failure is only a warning."""
    from outhaul_telemetry.report.outcome import task_failures

    records = list(ledger.trace(run))
    processes = list(dict.fromkeys(map(process_of, records)))
    reporter = PlatformReporter(
        PlatformClient(os.environ),
        run.name or run.run,
        process_names=processes,
        command="outhaul ingest",
        most_waiting=len(records),
    )
    for record in records:
        reporter.task(record)
    lost = sum(len(failure.unrecovered) for failure in task_failures(records))
    reporter.complete(not lost, f"{lost:,} of its tasks failed" if lost else None, PLATFORM_WAIT_S)
    return reporter.watch_url
