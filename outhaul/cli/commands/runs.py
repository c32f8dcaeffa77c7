"""Reading and clearing the ledger: `runs`, `status`, `receipt`, `trace` and `clean`."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from outhaul.cli.commands.completion import known_runs
from outhaul.cli.flags import Given, with_flags
from outhaul.cli.options import CONNECTION
from outhaul.console import terminal
from outhaul.console.terminal import printable
from outhaul.settings.load import load_settings
from outhaul_core.errors import RequestError
from outhaul_core.units import format_duration, format_size, parse_duration

if TYPE_CHECKING:
    from outhaul.settings.fields import Settings
    from outhaul_publisher.ledger.ledger import Ledger
    from outhaul_publisher.ledger.rows import RunRow

Run = Annotated[
    str | None, typer.Argument(help="A run's id or name. By default, the latest.", autocompletion=known_runs)
]
Status = Literal["copied", "moved", "skipped", "failed", "pending"]


@contextlib.contextmanager
def opened(given: Given) -> Iterator[tuple["Ledger", "Settings"]]:
    """The ledger that a command's settings name. It must exist."""
    from outhaul_publisher.ledger.database import state_folder
    from outhaul_publisher.ledger.ledger import Ledger

    settings = load_settings(given)
    with Ledger.existing(state_folder(settings.state_dir)) as ledger:
        yield ledger, settings


@with_flags(["state_dir", "as_json"])
def runs(*, given: Given) -> None:
    """List the runs kept in this folder, oldest first.

    Examples:
      outhaul runs
      outhaul runs --json
    """
    from outhaul_publisher.ledger.ledger import NoRuns

    as_json = load_settings(given).as_json
    rows: list[Any] = []
    with contextlib.suppress(NoRuns), opened(given) as (ledger, _):
        rows = [(_as_json if as_json else _cells)(ledger, run) for run in ledger.runs()]
    if as_json:
        return print(json.dumps(rows))
    if not rows:
        return terminal.say("there are no runs here yet")
    titles = "RUN", "STATE", "COPIED", "SKIPPED", "FAILED", "SIZE", "TIME", "NAME"
    return terminal.print_table(titles, "<<>>>>><", rows)


def _as_json(ledger: "Ledger", run: "RunRow") -> dict[str, Any]:
    return ledger.ingest_summary(run).as_dict() if run.kind == "ingest" else ledger.summary(run)._asdict()


def _cells(ledger: "Ledger", run: "RunRow") -> tuple[str, ...]:
    name = run.name or ""
    if run.kind == "ingest":
        return run.run, "ingested", *"-----", f"{name} ({ledger.ingest_summary(run).counted})".strip()
    each = ledger.summary(run)
    counts = (f"{count:,}" for count in (each.copied, each.skipped, each.failed))
    return run.run, run.state, *counts, format_size(each.bytes), format_duration(each.seconds * 1000), name


@with_flags(["state_dir", "as_json"])
def status(run: Run = None, *, given: Given) -> None:
    """Show how far a run has got, live or finished.

    Examples:
      outhaul status
      outhaul status nightly --json
    """
    from outhaul.console.summary import counts_in, next_step, unfinished_files

    with opened(given) as (ledger, settings):
        found = ledger.find(run)
        if settings.as_json:
            return print(json.dumps(_as_json(ledger, found)))
        if found.kind == "ingest":
            return print(f"ingested: {ledger.ingest_summary(found).counted} (run {found.run})")
        summary = ledger.summary(found)
        lines = [f"{summary.state}: {counts_in(ledger, summary)} (run {summary.run})"]
        lines += unfinished_files(ledger, summary, settings)
        step = next_step(ledger, summary, settings)
    if summary.error:
        lines.append(f"error: {summary.error}")
    if step:
        lines.append(f"next: {step}")
    return print("\n".join(map(printable, lines)))


@with_flags(["state_dir"])
def receipt(
    run: Run = None,
    format: Annotated[Literal["jsonl", "csv", "tsv"], typer.Option(help="How to print it.")] = "jsonl",
    status: Annotated[
        Status | None, typer.Option(metavar="STATUS", help="Only copied, moved, skipped, failed or pending.")
    ] = None,
    pruned: Annotated[
        bool, typer.Option("--pruned", help="List what --prune removed instead, as JSON Lines.")
    ] = False,
    *,
    given: Given,
) -> None:
    """Print a row for each file of a run.

    Examples:
      outhaul receipt --format csv > receipt.csv
      outhaul receipt nightly --status failed
    """
    from outhaul_publisher.ledger.receipts import write_receipt

    with opened(given) as (ledger, _):
        found = ledger.find(run, prefer="publish")
        if not pruned:
            return write_receipt(ledger.receipt(found, "coalesce(status = ?, 1)", status), sys.stdout, format)
        for target, size, etag in ledger.pruned(found):
            print(json.dumps({"target": target, "size": size, "target_etag": etag}))
    return None


@with_flags(["state_dir"])
def trace(
    run: Run = None,
    format: Annotated[
        Literal["tsv", "jsonl"], typer.Option(help="Nextflow's trace file, or JSON Lines.")
    ] = "tsv",
    fields: Annotated[
        str | None, typer.Option(metavar="A,B", help="Nextflow's trace fields to print.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Milliseconds and bytes, not 1.2s and 5 MB.")] = False,
    *,
    given: Given,
) -> None:
    """Print a row for each job attempt, and for each task of a pipeline.

    Examples:
      outhaul trace
      outhaul trace --fields name,status,realtime,peak_rss --raw
      outhaul trace --format jsonl
    """
    from outhaul_telemetry.nextflow.tracefile import write_jsonl, write_trace

    chosen = [field.strip() for field in fields.split(",")] if fields else None
    with opened(given) as (ledger, _):
        records = ledger.trace(ledger.find(run))
        if format == "jsonl":
            write_jsonl(records, sys.stdout, chosen)
        else:
            write_trace(records, sys.stdout, chosen, raw)


@with_flags(["state_dir", "dry_run"], CONNECTION)
def clean(
    before: Annotated[str, typer.Option(metavar="AGE", help="Forget runs that began longer ago than this.")],
    *,
    given: Given,
) -> None:
    """Forget old runs, and abort any uploads that they left open.

    Published files are not touched. A run that is being driven is kept.

    Examples:
      outhaul clean --before 30d
      outhaul clean --before 12h --dry-run
    """
    from outhaul.operations.clean import forget

    began_before = time.time() - parse_duration(before)
    with opened(given) as (ledger, settings):
        old = [run for run in ledger.runs() if run.started < began_before and run.state != "running"]
        for run in old:
            with contextlib.suppress(RequestError):  # it has been resumed just now
                if settings.dry_run or forget(ledger, run, given):
                    print(run.run)
        if old and not settings.dry_run:
            ledger.db.all("PRAGMA incremental_vacuum")
