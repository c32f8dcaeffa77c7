"""`outhaul runs`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from outhaul.cli.command import Command
from outhaul.console import terminal
from outhaul.settings.fields import WHERE_RUNS_ARE
from outhaul.settings.load import Flags
from outhaul_core.errors import OuthaulError, warn
from outhaul_core.units import format_count, format_duration, format_size

if TYPE_CHECKING:
    from outhaul.operations.stored import StoredRun
    from outhaul.operations.whereabouts import Whereabouts
    from outhaul_publisher.ledger.ledger import Ledger
    from outhaul_publisher.ledger.rows import RunRow

SHOWN_OF_STORED = 100
_NO_COUNTS = dict.fromkeys(("copied", "skipped", "failed", "pending", "bytes", "pending_bytes", "seconds"))

Row = dict[str, Any]


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "as_json"])
@click.option(
    "--last",
    metavar="N",
    type=click.IntRange(1),
    help=f"Only the newest N, and any that are open. At a state URL, {SHOWN_OF_STORED} by default.",
)
def runs(last: int | None, **flags: Any) -> None:
    """List the runs in this folder or at a state URL, oldest first.

    Examples:
      outhaul runs
      outhaul runs --state-url s3://work/outhaul/ --last 20 --json
    """
    from outhaul.operations.whereabouts import Whereabouts
    from outhaul_publisher.ledger.ledger import NoRuns

    with Whereabouts(Flags(flags)) as where:
        try:
            ledger = where.ledger()
            rows, left_out = (
                _local(where, ledger, last) if ledger else _stored(where, last or SHOWN_OF_STORED)
            )
        except NoRuns:
            ledger, rows, left_out = None, [], 0
    url = where.settings.state_url
    if where.settings.as_json:
        print(json.dumps(rows))
    elif rows:
        titles = "RUN", "STATE", "COPIED", "SKIPPED", "FAILED", "SIZE", "TIME", "NAME"
        terminal.print_table(titles, "<<>>>>><", map(_cells, rows))
    else:
        terminal.say(f"there are no runs {f'at {url}' if url else 'here'} yet")
    if left_out:
        terminal.say(f"{format_count(left_out, 'earlier run')} left out; --last N shows more")
    if ledger and url:
        terminal.say(f"these are this folder's runs; --state-url {url} lists the team's")


def json_of(ledger: "Ledger", run: "RunRow") -> Row:
    status = ledger.status(run).to_dict()
    if run.kind != "ingest":
        return status
    statuses = ledger.task_counts(run)
    return status | {"tasks": sum(statuses.values()), "statuses": statuses}


def _local(where: "Whereabouts", ledger: "Ledger", last: int | None) -> tuple[list[Row], int]:
    every = ledger.runs()
    first = every[-last].id if last and last < len(every) else 0
    shown = [run for run in every if run.id >= first or run.state == "running" or run.is_detached]
    elsewhere = where.gone_elsewhere(shown)

    def rows() -> Iterator[Row]:
        for run in shown:
            if isinstance(kept := elsewhere.get(run.run), OuthaulError):
                row = json_of(ledger, run) | _NO_COUNTS | {"state": "unknown", "exit_code": None}
                row["error"] = kept.message
            else:
                row = _json_of_stored(kept) if kept else json_of(ledger, run)
            if run.id >= first or row["state"] in ("queued", "running"):
                if isinstance(kept, OuthaulError):
                    warn(kept.message)
                yield row

    return (listed := list(rows())), len(every) - len(listed)


def _stored(where: "Whereabouts", last: int) -> tuple[list[Row], int]:
    from outhaul.operations.listing import latest

    records, left_out = latest(where.state(), last)
    return [_json_of_stored(where.stored(record)) for record in records], left_out


def _json_of_stored(kept: "StoredRun") -> Row:
    row = kept.status().to_dict()
    if kept.record.is_damaged:
        warn(f"run {kept.id} cannot be read: {row['error']}")
    if kept.record.may_be_sound:
        row |= {"state": "unknown", "exit_code": None}
    return row | _NO_COUNTS if kept.record.is_released or kept.record.is_damaged else row


def _cells(row: Row) -> tuple[str, ...]:
    name, blanks = row["name"] or "", ["-"] * 5
    if "statuses" in row:
        from outhaul.console.run import tasks_in

        return row["run"], "ingested", *blanks, f"{name} ({tasks_in(row['statuses'])})".strip()
    if row["copied"] is None:
        return row["run"], row["state"], *blanks, name
    counts = (f"{row[count]:,}" for count in ("copied", "skipped", "failed"))
    size, took = format_size(row["bytes"]), format_duration(row["seconds"] * 1000)
    return row["run"], row["state"], *counts, size, took, name
