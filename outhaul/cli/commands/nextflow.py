"""`outhaul nextflow`: a pipeline's own publishing, carried out by outhaul."""

from pathlib import Path
from typing import Any, NoReturn

import click

from outhaul.cli.command import Group
from outhaul.console import terminal
from outhaul.settings.fields import fields_of
from outhaul.settings.load import Flags, flag_of, load_settings
from outhaul_core.errors import RequestError, warnings_to

_HOW_TO_TURN_ON = """\
The plugin is in {folder}
To turn it on, have `outhaul` on PATH where Nextflow runs, and add this line to the pipeline's
`plugins` block:

    id '{spec}'

A `plugins` block in another config file replaces the pipeline's own, and so does -plugins.
There, name the pipeline's plugins too, such as nf-schema."""


class _NextflowGroup(Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """From `run` on, or after `--`, every word is Nextflow's, even --help."""
        typed = ctx.obj
        if typed[0] != "help" and (args[0] == "run" or typed[-len(args) - 1] == "--"):
            return "run", run, ["--", *args]
        return super().resolve_command(ctx, args)


@click.group(cls=_NextflowGroup, settings=fields_of("nextflow"))
@click.pass_context
def nextflow(context: click.Context, /, **flags: Any) -> None:
    """Run a Nextflow pipeline as it is, with outhaul making its copies.

    Options come before `run`, and all that follows is Nextflow's. Its own leading options can follow `--`.
    Each option can also be set in Nextflow's config, as in outhaul { batchSize = 500 }.

    Examples:
      outhaul nextflow run nf-core/rnaseq --outdir s3://results/rnaseq/
      outhaul nextflow --broker redis://queue:6379/0 run main.nf -resume
      outhaul nextflow -- -log run.log run main.nf
      outhaul nextflow install
    """
    context.meta["given"] = given = Flags(flags)
    if given and context.invoked_subcommand != "run":
        flag = "--config" if "config" in given else flag_of(min(given))
        raise RequestError(f"{flag} is for a run", "set it in Nextflow's config instead")


@nextflow.command()
@click.argument("arguments", nargs=-1, metavar="[ARGS]...")
@click.pass_context
def run(context: click.Context, arguments: tuple[str, ...]) -> NoReturn:
    """Run the `nextflow` on PATH with the plugin.

    The terminal, signals and exit code are Nextflow's.

    Examples:
      outhaul nextflow run main.nf -profile docker
    """
    from outhaul.nextflow.launch import become_nextflow

    if given := context.meta["given"]:  # so that a mistake is told now, and not once a JVM has started
        with warnings_to(lambda _: None):  # the plugin's process tells them
            load_settings(given)
    become_nextflow(arguments, given, _tell)


@nextflow.command()
@click.option(
    "--zip", "zip_path", type=Path, metavar="PATH", help="Also write it as a zip, for a registry or an image."
)
def install(zip_path: Path | None) -> None:
    """Put the plugin where Nextflow looks for it, for runs that something else starts.

    Examples:
      outhaul nextflow install
      outhaul nextflow install --zip nf-outhaul.zip
    """
    from outhaul.nextflow import install as installing

    folder = installing.install(_tell)
    if zip_path:
        installing.write_zip(folder, zip_path)
    print(_HOW_TO_TURN_ON.format(folder=terminal.printable(str(folder)), spec=installing.plugin_spec()))


@nextflow.command(hidden=True)
def bridge() -> int:
    """Serve the plugin, which starts this."""
    from outhaul.nextflow.bridge import serve

    return serve()


def _tell(text: str) -> None:
    terminal.say(text, "outhaul:")
