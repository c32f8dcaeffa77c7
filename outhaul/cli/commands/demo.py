"""`outhaul demo`."""

import signal
import sys
from pathlib import Path

import click

from outhaul.cli.command import Command


@click.command(cls=Command)
@click.option(
    "--folder",
    type=Path,
    metavar="PATH",
    help="An empty folder for the report and ledger. By default, a new one.",
)
def demo(folder: Path | None) -> None:
    """Run the whole system on this machine.

    It starts moto for S3, Redis, and two workers. It needs no account, and ignores your AWS and outhaul
    settings.

    Examples:
      outhaul demo
      outhaul demo --folder ./demo
    """
    from outhaul.demo.tour import tour

    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # so that the servers are stopped
    tour(folder, lambda line: print(line, flush=True))
