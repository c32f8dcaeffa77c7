"""The command line's frame: which commands there are, and how every one of them ends."""

import contextlib
import fcntl
import gc
import importlib
import os
import resource
import sys
import threading
from collections.abc import Sequence

import click

from outhaul.cli.command import Group
from outhaul.console import terminal
from outhaul_core.errors import (
    INTERRUPTED,
    OuthaulError,
    RequestError,
    UnreachableError,
    Warnings,
    warnings_to,
)

HELP = """Publish a pipeline's outputs from bucket to bucket, with a receipt for each.

Examples:
  outhaul nextflow run nf-core/rnaseq --outdir s3://results/rnaseq/
  outhaul publish s3://work/run/ s3://results/out/
"""
HEADINGS = {
    "Publishing": ["publish", "wait", "cancel", "resume", "verify", "undo", "nextflow"],
    "Runs, and their telemetry": [
        *("runs", "status", "receipt", "trace", "clean"),
        *("report", "dag", "why", "ingest", "features", "predict"),
    ],
    "Workers, and setting up": ["worker", "serve", "fleet", "doctor", "demo", "completion"],
}
PIPE_CLOSED = 141  # as a shell reports SIGPIPE
MANY_DESCRIPTORS = 2048


def main() -> None:
    # pydantic would otherwise read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    terminal.prepare_streams()
    make_room_for_descriptors()
    code = run(sys.argv[1:])
    gc.freeze()  # or the interpreter looks for garbage as it exits
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """The exit code. Whatever goes wrong is told in one line."""
    is_verbose = _asks_for_tracebacks(arguments)
    threading.excepthook = lambda fault: terminal.show_fault(fault.exc_value, is_verbose)
    try:
        with warnings_to(Warnings(terminal.warn)):
            code = _dispatch(list(arguments))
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


def with_commands(wanted: str | None = None) -> Group:
    """All of them, unless `wanted` is one: a pipeline may start `publish` once for each task."""
    headings = {name: heading for heading, names in HEADINGS.items() for name in names}
    group = Group("outhaul", help=HELP)
    group.context_settings = {"help_option_names": ["-h", "--help", "--help-all"], "show_default": True}
    click.version_option(package_name="outhaul", message="outhaul %(version)s", help="Print the version.")(
        group
    )
    for name in [wanted] if wanted in headings else headings:
        command = getattr(importlib.import_module(f"outhaul.cli.commands.{name}"), name)
        command.heading = headings[name]
        group.add_command(command)
    return group


def _dispatch(typed: list[str]) -> int:
    if shell := os.environ.get("_OUTHAUL_COMPLETE"):
        from outhaul.cli.commands.completion import answer

        return answer(with_commands(), shell.removeprefix("complete_"))
    words = [*typed[1:], "--help"] if typed[:1] == ["help"] else typed.copy()
    named = words[0] if words else None
    group = with_commands(named)
    collect_seldom()
    try:
        # Not `group.main`, which has exit codes of its own for closed pipes and files that end early.
        with group.make_context("outhaul", words, obj=typed) as context:
            return int(group.invoke(context) or 0)
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        return 0
    except click.UsageError as error:
        raise _in_one_line(error, f"outhaul {named}" if named in group.commands else "outhaul") from None


def make_room_for_descriptors() -> None:
    """Once there are threads, Linux takes 10 ms or more each time that it doubles their table."""
    with contextlib.suppress(OSError, ValueError):
        highest = min(MANY_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - 1
        os.close(fcntl.fcntl(2, fcntl.F_DUPFD, highest))


def collect_seldom() -> None:
    """Thousands of live requests make the default thresholds scan the same objects over and over."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    gc.enable()


def _in_one_line(error: click.UsageError, command: str) -> RequestError:
    message = " ".join(error.format_message().split()).rstrip(".")
    if nearest := getattr(error, "possibilities", None):
        message = f"{error.message.rstrip('.')} (did you mean {' or '.join(map(repr, nearest))}?)"
    path = error.ctx.command_path if error.ctx else command  # the parser's own errors have no context
    return RequestError(message[:1].lower() + message[1:], f"see `{path} --help`")


def _asks_for_tracebacks(arguments: Sequence[str]) -> bool:
    from_environment = os.environ.get("OUTHAUL_VERBOSE", "").lower() in ("1", "true", "yes", "on")
    return from_environment or "--verbose" in arguments or "-v" in arguments
