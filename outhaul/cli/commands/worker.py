"""`outhaul worker`."""

import logging
import os
import signal
import sys
import warnings
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.console import terminal
from outhaul.settings.fields import Settings, fields_under
from outhaul.settings.load import Flags, load_settings, with_broker
from outhaul_core.errors import RequestError

_SECRETS = "broker_secret", "aws_secret"
_WORKING = "broker", "queue", "processes", "idle_exit", "allow", "events", "fusion_mount", "quiet"


@click.command(cls=Command, settings=[*_WORKING, *_SECRETS, *fields_under("Connection")])
def worker(**flags: Any) -> int:
    """Run copy jobs from a broker, with this machine's own credentials.

    Give a URL that holds a password as OUTHAUL_BROKER, not as a flag. Logs are JSON lines.

    Examples:
      outhaul worker --broker redis://queue:6379/0
      outhaul worker --allow s3://work/ --allow s3://results/ --idle-exit 60s
    """
    from outhaul_batch.host import describe_host, sigterm_exit_code, watch_for_reclaim
    from outhaul_core.fleet import RECLAIMED_EXIT_CODE

    host = describe_host(os.environ)
    on_sigterm = sigterm_exit_code(host)
    # Until the worker has its own: the kernel drops a signal that a container's process 1 has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(on_sigterm))
    from outhaul_core.storage.s3.config import sharing_keys
    from outhaul_workers.execution.runner import WorkerConfig

    with sharing_keys():  # apart from the command's, which --aws-secret may yet replace
        settings = with_broker(load_settings(Flags(flags)))
    if not (broker := settings.broker):
        raise RequestError(
            "a worker needs a broker", "give --broker redis://host:6379/0, or set OUTHAUL_BROKER"
        )
    processes = settings.processes or 1
    if settings.aws_secret and processes == 1:  # each child reads it, with the keys that this one came with
        settings = _with_secret_keys(settings, settings.aws_secret)
    config = WorkerConfig(
        settings.connection,
        settings.source_connection,
        settings.store_name,
        settings.fusion_mount,
        settings.allow,
    )
    terminal.log_to_stderr(logging.WARNING if settings.quiet else logging.INFO)
    logging.getLogger("outhaul.worker").info(
        "worker starting", extra={"store": config.identities[0], "allow": settings.allow}
    )
    if processes > 1:
        return _supervise(Flags(flags), broker, processes, on_sigterm)
    from outhaul_workers.distributed.worker import Worker

    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    process = Worker(broker, settings.queue, config, host, settings.idle_exit)
    watch_for_reclaim(
        settings.fleet,
        os.environ,
        lambda: process.leave("its machine is being reclaimed", RECLAIMED_EXIT_CODE),
    )
    return process.run(on_sigterm, settings.events)


def _with_secret_keys(settings: Settings, reference: str) -> Settings:
    """The profile reads the secret, and keeps its say on all but the keys, as one in AWS_PROFILE does."""
    from outhaul_batch.host import aws_credentials
    from outhaul_core.storage.s3.config import sharing_keys

    with sharing_keys():
        keys = aws_credentials(reference, settings.connection)
    for stale in "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN":
        os.environ.pop(stale, None)
    os.environ.update(keys | ({"AWS_PROFILE": settings.profile} if settings.profile else {}))
    return settings.model_copy(update={"profile": None})


def _supervise(given: Flags, broker: str, processes: int, on_sigterm: int) -> int:
    from outhaul_workers.children import supervise

    command = [sys.executable, "-P", "-m", "outhaul", "worker", "--processes=1"]
    for field, value in given.items():
        flag = field.replace("_", "-")
        if isinstance(value, bool):
            command.append(f"--{flag}" if value else f"--no-{flag}")
        elif field not in ("broker", "processes"):  # the broker's password stays out of the list of processes
            command += [f"--{flag}={each}" for each in (value if isinstance(value, tuple) else [value])]
    return supervise(command, {**os.environ, "OUTHAUL_BROKER": broker}, processes, on_sigterm)
