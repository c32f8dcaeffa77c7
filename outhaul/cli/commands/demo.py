"""`outhaul demo`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="An empty folder for the report and ledger. By default, a new one."
        ),
    ] = None,
) -> None:
    """Run the whole system on this machine: moto for S3, Redis, and two workers.

    It needs no account, and ignores your AWS and outhaul settings.

    Examples:
      outhaul demo
      outhaul demo --folder ./demo
    """
    from outhaul.demo.tour import tour

    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # so that the servers are stopped
    tour(folder, lambda line: print(line, flush=True))
