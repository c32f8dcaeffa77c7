"""`outhaul serve`."""

import logging
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.console import terminal
from outhaul.settings.fields import SERVES_OWN
from outhaul.settings.load import Flags, load_settings, with_broker
from outhaul_core.errors import RequestError
from outhaul_core.extras import require_extra

ADDRESS = "127.0.0.1:8765"
log = logging.getLogger("outhaul.serve")


@click.command(cls=Command, settings=SERVES_OWN)
@click.option("--listen", metavar="HOST:PORT", help=f"Where the page and metrics are.  [default: {ADDRESS}]")
@click.option(
    "--allow-host", metavar="NAME", multiple=True, help="Another name that they are asked for by. Repeatable."
)
@click.option("--allow-deletes", is_flag=True, help="Also drive runs that move, prune or remove a marker.")
@click.option(
    "--max-runs", metavar="N", type=click.IntRange(1), default=16, help="Runs that it drives at once."
)
def serve(
    listen: str | None, allow_host: tuple[str, ...], allow_deletes: bool, max_runs: int, **flags: Any
) -> None:
    """Drive the runs at a state URL that have no head.

    Those are the detached, and those whose head has died. It uses this machine's credentials for whoever may
    write there, so give --allow. Any number may share one state URL. Logs are JSON lines.

    Examples:
      outhaul serve --state-url s3://work/runs/ --allow s3://work --allow s3://out
      outhaul serve --state-url s3://work/runs/ --broker redis://queue:6379/0
    """
    from outhaul.serve.service import Service
    from outhaul_core.storage.s3.http import share_open_files

    settings = with_broker(load_settings(Flags(flags)))
    service = Service(settings, allow_deletes, max_runs)
    terminal.log_to_stderr(logging.WARNING if settings.quiet else logging.INFO)
    logging.getLogger("outhaul.head").setLevel(logging.WARNING)  # which has a line for each job
    share_open_files(max_runs + 1)  # one is for the page, and the runs' ledgers
    terminal.on_stop_signals(lambda *_: service.stop())
    try:
        web = require_extra("serve", "outhaul.serve.web.server", "listening for the page and metrics")
    except RequestError as lack:
        if listen is not None:
            raise
        log.warning("page not served", extra={"error": str(lack)})
    else:
        web.start(service, settings, ADDRESS if listen is None else listen, allow_host)
    log.info(
        "serve starting",
        extra={"state_url": service.state.url, "allow": settings.allow, "deletes": allow_deletes},
    )
    service.run()
