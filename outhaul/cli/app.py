"""The command line's frame: which commands there are, and how every one of them ends."""

import importlib
import os
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from outhaul.console import terminal
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, warnings_to
from outhaul_core.gc_tuning import collect_seldom

if TYPE_CHECKING:
    import typer

# Each command's module under outhaul.cli.commands, which has a function or a Typer of that name, by heading.
COMMANDS = {
    "Publishing": {
        "nextflow": "nextflow",
        "publish": "publish",
        "resume": "publish",
        "verify": "verify",
    },
    "Runs": {
        "runs": "runs",
        "status": "runs",
        "receipt": "runs",
        "trace": "runs",
        "clean": "runs",
    },
    "Telemetry": {
        "report": "why",
        "dag": "why",
        "why": "why",
        "ingest": "ingest",
        "features": "predict",
        "predict": "predict",
    },
    "Workers": {"worker": "worker", "fleet": "fleet"},
    "Setting up": {"doctor": "doctor", "demo": "demo", "completion": "completion"},
}
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def run(arguments: Sequence[str]) -> int:
    """The exit code. Whatever goes wrong is told in one line."""
    is_verbose = _asks_for_tracebacks(arguments)
    threading.excepthook = lambda fault: terminal.show_fault(fault.exc_value, is_verbose)
    try:
        with warnings_to(terminal.warn):
            code = _dispatch(arguments)
        sys.stdout.flush()
        return code
    except OuthaulError as error:
        terminal.show_error(error.message, error.hint)
        terminal.show_next_steps(error)
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        terminal.discard(sys.stdout)
        return PIPE_CLOSED
    except Exception as error:
        terminal.show_fault(error, is_verbose)
        terminal.flush_or_discard(sys.stdout)
        return UnreachableError.exit_code if isinstance(error, OSError) else 1


def build(only: str | None = None) -> "typer.Typer":
    """With `only`, just that command, so that no other's module is imported."""
    import typer

    from outhaul.cli.help import with_our_help

    app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
    version = typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")

    @app.callback()
    def outhaul(_: Annotated[bool, version] = False) -> None:
        """Publish a pipeline's outputs from one bucket to another, with a receipt for every file.

        Examples:
          outhaul nextflow run nf-core/rnaseq --outdir s3://results/rnaseq/
          outhaul demo
          outhaul publish s3://work/run/ s3://results/out/
          outhaul publish --help
        """

    for heading, commands in COMMANDS.items():
        for name, module in commands.items():
            if only in (None, name):
                command = getattr(importlib.import_module(f"outhaul.cli.commands.{module}"), name)
                if isinstance(command, typer.Typer):
                    app.add_typer(command, name=name, rich_help_panel=heading)
                else:
                    app.command(name, rich_help_panel=heading)(command)
    return with_our_help(app)


def _dispatch(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "publish":
        # A pipeline may start this once for each task, and Typer is a sixth of a short run.
        from outhaul.cli.options import read_plainly
        from outhaul.cli.running import publish

        if plain := read_plainly(arguments[1:]):
            collect_seldom()
            return publish(*plain)
    if arguments and arguments[0] == "nextflow":
        from outhaul.cli.nextflow_arguments import hand_over

        hand_over(arguments[1:])  # returns only if the words are not Nextflow's
    return _through_typer(arguments)


def _through_typer(arguments: Sequence[str]) -> int:
    import typer

    from outhaul.cli.commands.completion import answer_shell

    first = arguments[0] if arguments else None
    named = first if any(first in group for group in COMMANDS.values()) else None
    command = typer.main.get_command(build(named))
    if (code := answer_shell(command)) is not None:
        return code
    collect_seldom()
    words = [*arguments[1:], "--help"] if first == "help" else list(arguments)
    try:
        # Not `command.main`, which has exit codes of its own for closed pipes and files that end early.
        with command.make_context("outhaul", words) as context:
            return int(command.invoke(context) or 0)
    except typer.Exit as ending:
        return ending.exit_code
    except typer.Abort:
        return INTERRUPTED
    except typer.TyperException as error:
        message = " ".join(error.format_message().split()).replace("Value error, ", "").rstrip(".")
        path = getattr(getattr(error, "ctx", None), "command_path", f"outhaul {named or ''}".strip())
        raise RequestError(message[:1].lower() + message[1:], f"see `{path} --help`") from None


def _asks_for_tracebacks(arguments: Sequence[str]) -> bool:
    from_environment = os.environ.get("OUTHAUL_VERBOSE", "").lower() in ("1", "true", "yes", "on")
    return from_environment or "--verbose" in arguments or "-v" in arguments


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        import typer

        print(f"outhaul {version('outhaul')}")
        raise typer.Exit
