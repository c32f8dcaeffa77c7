"""Joining a ledger's runs: a publish knows its files, and an ingest knows the tasks that made them."""

from collections.abc import Iterator
from dataclasses import replace

from outhaul_core.receipt import ReceiptRow
from outhaul_core.storage.store import Connection
from outhaul_core.trace import PublishedFile, Task, hash_in_path
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow, Status
from outhaul_telemetry.dag.graph import Graph, build_graph


def graph_of(ledger: Ledger, run: RunRow) -> Graph:
    return build_graph(_tasks_with(ledger, run, _makers_of(ledger, run)), _published(ledger, run))


def write_report_of(
    ledger: Ledger, run: RunRow, out: str, connection: Connection, state_url: str | None = None
) -> None:
    """`state_url` is for the commands on the page, if the run is not this folder's."""
    from outhaul_telemetry.report.overview import Overview
    from outhaul_telemetry.report.page import write_report

    summary, makers = ledger.summary(run), _makers_of(ledger, run)
    if run.kind == "ingest":
        summary = replace(summary, seconds=0)  # the time to read a trace is not the pipeline's
    tasks = _tasks_with(ledger, run, makers)
    write_report(
        out,
        summary,
        (task.record for task in tasks),
        ledger.receipt(run),
        Overview(tasks, _published(ledger, run)),
        connection,
        state_url,
        [maker.run for maker in makers],
    )


def _makers_of(ledger: Ledger, run: RunRow) -> list[RunRow]:
    """The other runs, whose tasks made its files."""
    if run.is_nextflow:
        return []
    return ledger.ingests_of(
        task_hash
        for row in ledger.receipt(run)
        for task_hash in (row.task, hash_in_path(row.source))
        if task_hash
    )


def _tasks_with(ledger: Ledger, run: RunRow, makers: list[RunRow]) -> list[Task]:
    """A run's own records, after its makers' tasks."""
    tasks: dict[object, Task] = {}
    for maker in makers:
        # A resumed pipeline lists its cached tasks again.
        tasks |= {(task.record.hash, task.record.name): task for task in ledger.tasks(maker, jobs=False)}
    return [*tasks.values(), *ledger.tasks(run)]


def _published(ledger: Ledger, run: RunRow) -> Iterator[PublishedFile]:
    return map(as_published, ledger.published(run))


def as_published(row: ReceiptRow) -> PublishedFile:
    job = None if row.status == Status.SKIPPED else row.job
    return PublishedFile(row.source, row.target, row.size, job, row.task)
