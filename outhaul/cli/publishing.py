"""`outhaul publish` and `outhaul resume`."""

import json
import logging
import os
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from outhaul.cli import flags, terminal
from outhaul.cli.flags import Given, with_flags
from outhaul.configuration import load_settings

if TYPE_CHECKING:
    from outhaul.driver import Driver

_OF_ANY_RUN = (
    flags.RECORDS,
    flags.SPEED,
    flags.RETRY,
    flags.WORKERS,
    flags.CONNECTION,
    flags.ACCESS,
    flags.OUTPUT,
)


@with_flags(flags.INPUT, flags.FILES, ["run_name", "labels", "dry_run"], *_OF_ANY_RUN)
def publish(
    paths: Annotated[list[str] | None, typer.Argument(metavar="SOURCE... TARGET", show_default=False)] = None,
    *,
    given: Given,
) -> int:
    """Copy files to where they are published.

    A source is an object, a directory, or with a final slash a directory's contents. Paths are literal.

    Examples:
      outhaul publish s3://work/run/ s3://results/out/
      outhaul publish s3://work/ab/qc s3://results/out/ --pattern '**.html' --tag project=atlas
      outhaul publish --manifest files.csv --broker redis://queue:6379/0
    """
    from outhaul.api import start
    from outhaul.driver import Warnings
    from outhaul.inputs import input_of

    warn = Warnings(terminal.warn)
    settings = load_settings(given, warn)
    terminal.log_to_stderr(logging.INFO if settings.verbose else logging.ERROR)
    *sources, target = paths or [""]
    to_publish = input_of(sources, target if paths else None, settings, warn)
    if settings.dry_run:
        from outhaul.cli.summaries import show_rehearsal
        from outhaul.rehearsal import rehearse

        return show_rehearsal(rehearse(settings, to_publish.requests(warn), warn), settings)
    return _see_through(start(settings, to_publish, warn))


@with_flags(*_OF_ANY_RUN)
def resume(
    run: Annotated[
        str | None, typer.Argument(help="An id or a name. By default, the one unfinished run.")
    ] = None,
    *,
    given: Given,
) -> int:
    """Finish an interrupted run, and try its failed files again.

    The run keeps its settings, but for those given here.

    Examples:
      outhaul resume
      outhaul resume nightly --broker none
      outhaul resume nightly --state-url s3://work/outhaul/
    """
    from outhaul.driver import Driver, Warnings

    warn = Warnings(terminal.warn)
    terminal.log_to_stderr(logging.INFO if load_settings(given, warn).verbose else logging.ERROR)
    return _see_through(Driver.resumed(run, given, warn))


def _see_through(driver: "Driver") -> int:
    from outhaul.cli.progress import watch
    from outhaul.cli.summaries import as_json, show_ending

    settings, signals = driver.settings, list[int]()

    def stop(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) > 1:
            os.write(2, f"\nstopped at once; go on with: outhaul resume {driver.run}\n".encode())
            os._exit(128 + number)
        driver.interrupt()

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    watch(driver)
    result, error = driver.result(), driver.finished.result().error
    show_ending(result, error, driver)
    if settings.as_json:
        print(json.dumps(as_json(result)), flush=True)
    if result.state == "interrupted":
        return 128 + signals[0]
    code = error.exit_code if error else int(result.state == "failed")
    return 0 if code == 1 and not settings.fail_on_error else code
