"""`outhaul receipt`."""

import json
import sys
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened, run_argument

_STATUSES = click.Choice(["copied", "moved", "skipped", "failed", "pending"])


@click.command(cls=Command, settings=["state_dir"])
@run_argument()
@click.option(
    "--format", type=click.Choice(["jsonl", "csv", "tsv"]), default="jsonl", help="How to print it."
)
@click.option(
    "--status", type=_STATUSES, metavar="STATUS", help="Only copied, moved, skipped, failed or pending."
)
@click.option("--pruned", is_flag=True, help="List what --prune removed instead, as JSON Lines.")
def receipt(run: str | None, format: str, status: str | None, pruned: bool, **flags: Any) -> None:
    """Print a row for each file of a run.

    Examples:
      outhaul receipt --format csv > receipt.csv
      outhaul receipt nightly --status failed
    """
    from outhaul_publisher.ledger.export import write_receipt

    with opened(flags) as (ledger, _):
        found = ledger.find(run, prefer="publish")
        if not pruned:
            return write_receipt(ledger.receipt(found, status=status), sys.stdout, format)
        for target, size, etag in ledger.pruned(found):
            print(json.dumps({"target": target, "size": size, "target_etag": etag}))
    return None
