"""`outhaul nextflow`: a pipeline's own publishing, carried out by outhaul."""

from pathlib import Path
from typing import Annotated

import typer

from outhaul.cli.flags import Given, with_flags
from outhaul.cli.nextflow_arguments import become_nextflow
from outhaul.cli.options import OF_NEXTFLOW
from outhaul.console import terminal
from outhaul.settings.load import flag_of
from outhaul_core.errors import RequestError

_HOW_TO_TURN_ON = """\
The plugin is in {folder}
To turn it on, have `outhaul` on PATH where Nextflow runs, and add this line to the pipeline's
`plugins` block:

    id '{spec}'

A `plugins` block in another config file replaces the pipeline's own, and so does -plugins.
There, name the pipeline's plugins too, such as nf-schema."""

nextflow = typer.Typer()


@nextflow.callback()
@with_flags(OF_NEXTFLOW)
def _nextflow(context: typer.Context, *, given: Given) -> None:
    """Run a Nextflow pipeline as it is, with outhaul making its copies.

    Options come before `run`, and all that follows is Nextflow's. Its own leading options can follow `--`.
    Each option can also be set in Nextflow's config, as in outhaul { batchSize = 500 }.

    Examples:
      outhaul nextflow run nf-core/rnaseq --outdir s3://results/rnaseq/
      outhaul nextflow --broker redis://queue:6379/0 run main.nf -resume
      outhaul nextflow -- -log run.log run main.nf
      outhaul nextflow install
    """
    if given and context.invoked_subcommand != "run":
        raise RequestError(f"{flag_of(min(given))} is for a run", "set it in Nextflow's config instead")
    context.obj = given


@nextflow.command(context_settings={"ignore_unknown_options": True})
def run(
    context: typer.Context, arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGS...")] = None
) -> None:
    """Run the `nextflow` on PATH with the plugin. The terminal, signals and exit code are Nextflow's.

    Examples:
      outhaul nextflow run main.nf -profile docker
    """
    become_nextflow(["run", *(arguments or ())], context.obj)


@nextflow.command()
def install(
    zip_path: Annotated[
        Path | None,
        typer.Option("--zip", metavar="PATH", help="Also write it as a zip, for a registry or an image."),
    ] = None,
) -> None:
    """Put the plugin where Nextflow looks for it, for runs that something else starts.

    Examples:
      outhaul nextflow install
      outhaul nextflow install --zip nf-outhaul.zip
    """
    from outhaul.nextflow import install as installing

    folder = installing.install(lambda text: terminal.say(text, "outhaul:"))
    if zip_path:
        installing.write_zip(folder, zip_path)
    print(_HOW_TO_TURN_ON.format(folder=terminal.printable(str(folder)), spec=installing.plugin_spec()))


@nextflow.command(hidden=True)
def bridge() -> int:
    """Serve the plugin, which starts this."""
    from outhaul.nextflow.bridge import serve

    return serve()
