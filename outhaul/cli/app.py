"""The command line's frame: which commands there are, and how every one of them ends."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from outhaul.cli.terminal import show_error
from outhaul_core.errors import OuthaulError
from outhaul_core.garbage import collect_seldom

# Each command's module under outhaul.cli, which has a function or a Typer of that name, by heading.
COMMANDS = {
    "Publishing": {
        "publish": "publishing",
        "resume": "publishing",
        "verify": "verifying",
        "doctor": "doctoring",
    },
    "Runs": {
        "runs": "records",
        "status": "records",
        "receipt": "records",
        "trace": "records",
        "clean": "records",
    },
    "Telemetry": {
        "report": "provenance",
        "dag": "provenance",
        "why": "provenance",
        "ingest": "ingesting",
        "features": "predicting",
        "predict": "predicting",
    },
    "Workers": {"worker": "working", "fleet": "fleet", "demo": "demonstrating"},
}


def build(only: str | None = None) -> typer.Typer:
    """With `only`, just that command: a pipeline may start this once for each task."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_outhaul)
    for heading, commands in COMMANDS.items():
        for name, module in commands.items():
            if only in (None, name):
                command = getattr(importlib.import_module(f"outhaul.cli.{module}"), name)
                if isinstance(command, typer.Typer):
                    app.add_typer(command, name=name, rich_help_panel=heading)
                else:
                    app.command(name, rich_help_panel=heading)(command)
    return app


def run(arguments: Sequence[str]) -> int:
    named = arguments[0] if arguments and any(arguments[0] in group for group in COMMANDS.values()) else None
    try:
        app = build(named)
        collect_seldom()
        code = app(arguments or ["--help"], prog_name="outhaul", standalone_mode=False)
        sys.stdout.flush()
        return int(code or 0)
    except OuthaulError as error:
        show_error(error.message, error.hint)
        return error.exit_code
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except typer.TyperException as error:
        show_error(
            error.format_message().rstrip("."), f"see `{' '.join(filter(None, ('outhaul', named)))} --help`"
        )
        return 2
    except BrokenPipeError:
        # The reader has what it wanted. Without this, Python complains again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"outhaul {version('outhaul')}")
        raise typer.Exit


def _outhaul(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Publish a pipeline's outputs from one bucket to another, fast, with a receipt for every file."""
