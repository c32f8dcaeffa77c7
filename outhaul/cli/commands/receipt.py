"""`outhaul receipt`."""

import json
import sys
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened_run, run_argument
from outhaul.settings.fields import WHERE_RUNS_ARE

_STATUSES = click.Choice(["copied", "moved", "skipped", "failed", "pending", "removed"])
_OF_PRUNED = "target", "size", "target_etag"


@click.command(cls=Command, settings=WHERE_RUNS_ARE)
@run_argument()
@click.option(
    "--format", type=click.Choice(["jsonl", "csv", "tsv"]), default="jsonl", help="How to print it."
)
@click.option(
    "--status",
    type=_STATUSES,
    metavar="STATUS",
    help="Only copied, moved, skipped, failed, pending or removed.",
)
@click.option("--fields", metavar="A,B", help="The receipt's fields to print.")
@click.option("--pruned", is_flag=True, help="List what --prune removed instead, as JSON Lines.")
def receipt(
    run: str | None, format: str, status: str | None, fields: str | None, pruned: bool, **flags: Any
) -> None:
    """Print a row for each file of a run.

    Examples:
      outhaul receipt --format csv > receipt.csv
      outhaul receipt nightly --status failed
      outhaul receipt --format tsv --fields target,replaced,sha256
    """
    from outhaul_core.receipt import ReceiptRow
    from outhaul_core.validation import chosen_fields
    from outhaul_publisher.ledger.export import write_receipt

    known = _OF_PRUNED if pruned else ReceiptRow._fields
    names = chosen_fields(fields, known, "receipt") or known
    with opened_run(run, flags, prefer="publish undo") as (ledger, found, _):
        if not pruned:
            return write_receipt(ledger.receipt(found, status=status), sys.stdout, format, names)
        for row in ledger.pruned(found):
            print(json.dumps({name: row[known.index(name)] for name in names}))
    return None
