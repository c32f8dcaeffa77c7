"""`outhaul publish` and `outhaul resume`."""

from typing import Annotated

import typer

from outhaul.cli import options, running
from outhaul.cli.commands.completion import known_runs
from outhaul.cli.flags import Given, with_flags


@with_flags(options.OF_PUBLISH)
def publish(
    paths: Annotated[list[str] | None, typer.Argument(metavar="SOURCE... TARGET")] = None, *, given: Given
) -> int:
    """Copy files to where they are published.

    A source is an object, a directory, or with a final slash a directory's contents. Paths are literal.

    Each option is also a variable, such as OUTHAUL_BATCH_SIZE, and a key in outhaul.toml. Each switch has a
    --no- form.

    Examples:
      outhaul publish s3://work/run/ s3://results/out/
      outhaul publish s3://work/ab/qc s3://results/out/ --pattern '**.html'
      outhaul publish s3://work/run/ s3://results/out/ --mode move --dry-run
      outhaul publish --manifest files.csv --broker redis://queue:6379/0
      outhaul publish --from-trace trace.txt --rules publish.toml
    """
    return running.publish(paths or [], given)


@with_flags(options.OF_RESUME)
def resume(
    run: Annotated[
        str | None,
        typer.Argument(
            help="An id or a name. By default, the one unfinished run.", autocompletion=known_runs
        ),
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
    return running.resume(run, given)
