"""Putting the page together."""

import dataclasses
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from outhaul_core.failures import PUBLISH_AGAIN, Remedy, remedy_for_error
from outhaul_core.files import open_url
from outhaul_core.receipt import ReceiptRow, Summary
from outhaul_core.storage.store import Connection
from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.rows import process_of
from outhaul_telemetry.report import look, outcome, receipt
from outhaul_telemetry.report.drawing import to_svg
from outhaul_telemetry.report.overview import Overview
from outhaul_telemetry.report.resources import Resources
from outhaul_telemetry.report.throughput import Chart, copy_charts, task_charts
from outhaul_telemetry.report.time_axis import TimeAxis, spans_of
from outhaul_telemetry.report.timeline import Timeline

MAX_DRAWING_BYTES = 1_000_000
_DRAWING_WIDTHS_PX = {"wide": 1086, "narrow": 400}  # the style sheet shows the one that suits the screen


class _Activity(NamedTuple):
    title: str
    axis: TimeAxis
    charts: list[Chart]
    timeline: Timeline
    unplaced: int


def write_report(
    out: str | os.PathLike[str],
    summary: Summary,
    records: Iterable[TraceRecord],
    receipt_rows: Iterable[ReceiptRow],
    overview: Overview | None = None,
    connection: Connection | None = None,
    state_url: str | None = None,
    task_runs: Sequence[str] = (),
) -> None:
    """Write the page to a path or URL, whole or not at all. `receipt_rows` is read once.

    `state_url` is where the commands on the page find the run, if not in the ledger. `task_runs` are the
    runs that hold its tasks, if it does not itself.
    """
    attempts = list(records)
    copies = [record for record in attempts if record.process == COPY_PROCESS]
    tasks = [record for record in attempts if record.process != COPY_PROCESS]
    rows = receipt.ReceiptSummary(receipt_rows)
    # A live run moves on between its summary and its receipt. The page believes the worse of the two.
    failed, pending = max(summary.failed, rows.counts["failed"]), max(summary.pending, rows.counts["pending"])
    run = dataclasses.replace(summary, failed=failed, pending=pending)
    remedy = max(rows.remedy, remedy_for_error(run.error))
    failures = outcome.task_failures(tasks)

    script = look.asset("report.js")
    page = (
        look.environment()
        .from_string(look.asset("report.html"))
        .render(
            run=run,
            run_argument=shlex.join([run.run, "--state-url", state_url] if state_url else [run.run]),
            outcome=outcome.outcome_of(run, tasks, failures),
            other_step=PUBLISH_AGAIN if remedy is not Remedy.RESUME else None,
            receipt=rows,
            page_rows=receipt.PAGE_ROWS,
            task_failures=failures,
            task_attempts=len(tasks),
            cached=sum(task.status == "CACHED" for task in tasks),
            interruptions=sum(record.num_spot_interruptions or 0 for record in attempts),
            activities=list(_activities(copies, tasks)),
            resources=Resources(tasks, copies),
            task_runs=shlex.join(task_runs or [run.run]),
            overview=overview,
            drawings=_drawings(overview) if overview else {},
            script=script,
            script_hash=look.hash_of(script),
        )
    )
    with open_url(out, "wb", connection) as file:
        file.write(page.encode(errors="backslashreplace"))  # a local file's name need not be UTF-8


def _drawings(overview: Overview) -> dict[str, str]:
    """Empty if they would make the page too large."""
    drawings = {screen: to_svg(overview, width) for screen, width in _DRAWING_WIDTHS_PX.items()}
    return drawings if max(map(len, drawings.values())) <= MAX_DRAWING_BYTES else {}


def _activities(copies: list[TraceRecord], tasks: list[TraceRecord]) -> Iterator[_Activity]:
    """Copy jobs take seconds and tasks take hours, so each kind has its own axis."""
    for title, records, lane_of, charts_of in (
        ("Copy jobs by worker", copies, _worker_of, copy_charts),
        ("Tasks by process", tasks, process_of, task_charts),
    ):
        if spans := spans_of(records):
            axis, unplaced = TimeAxis(spans), len(records) - len(spans)
            yield _Activity(title, axis, list(charts_of(axis)), Timeline(axis, lane_of), unplaced)


def _worker_of(record: TraceRecord) -> str:
    return record.worker or record.hostname or "unknown worker"
