"""`outhaul ingest`."""

import json
import os
import signal
import sys
from typing import Annotated

import typer

from outhaul.cli.flags import Given, with_flags
from outhaul.console import terminal
from outhaul.settings.load import load_settings


@with_flags(
    ["work_dir", "run_name", "labels", "with_tower", "state_dir", "as_json", "quiet", "batch_location"],
    ["endpoint_url", "profile", "region", "request_payer"],
)
def ingest(
    trace: Annotated[
        str,
        typer.Argument(help="A trace file, - for standard input, or a lineage store.", show_default=False),
    ],
    fusion: Annotated[
        bool, typer.Option("--fusion", help="The pipeline ran with Fusion: read its GPU metrics.")
    ] = False,
    cloud: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Ask aws, google or azure about each task's spot interruptions."),
    ] = None,
    write_meta: Annotated[
        bool, typer.Option("--write-meta", help="Write .command.meta.json into each task's folder.")
    ] = False,
    *,
    given: Given,
) -> None:
    """Read a Nextflow pipeline's tasks, and keep them as a new run.

    `trace`, `report`, `dag`, `why` and `predict` then know them.

    Examples:
      outhaul ingest trace.txt --work-dir work
      outhaul ingest trace.txt --work-dir s3://lab/work --fusion --cloud aws
      outhaul ingest .lineage --run-name rnaseq --with-tower
    """
    from outhaul.operations.ingest import keep_as_run, send_to_platform
    from outhaul_batch.spot import spot_lookup
    from outhaul_publisher.ledger.database import state_folder
    from outhaul_publisher.ledger.ledger import Ledger
    from outhaul_telemetry.nextflow.ingest import ingest as read_tasks
    from outhaul_telemetry.platform.client import PlatformClient

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the run is undone
    settings = load_settings(given)
    if settings.with_tower:
        PlatformClient(os.environ)  # a missing token is better told before the reading than after it
    tasks = read_tasks(
        trace,
        work_dir=settings.work_dir,
        fusion=fusion,
        connection=settings.connection,
        write_meta=write_meta,
        enrich=spot_lookup(cloud, settings.connection, settings.batch_location) if cloud else None,
    )
    with Ledger(state_folder(settings.state_dir)) as ledger:
        run = keep_as_run(ledger, tasks, settings)
        summary = ledger.ingest_summary(run)
        if settings.as_json:
            print(json.dumps(summary.as_dict()), flush=True)
        if not settings.quiet:
            terminal.say(f"{summary.counted} (run {run.run})", "ingested:", terminal.GREEN)
        if settings.with_tower and (url := send_to_platform(ledger, run)) and not settings.quiet:
            terminal.say(str(url), "platform:")
