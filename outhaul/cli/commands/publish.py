"""`outhaul publish`."""

import json
import logging
import os
from typing import TYPE_CHECKING, Any

import click

from outhaul.cli.command import Command
from outhaul.console import terminal
from outhaul.settings.fields import Settings, fields_of
from outhaul.settings.load import Flags, load_settings
from outhaul_core.errors import RequestError, Warnings, warnings_to

if TYPE_CHECKING:
    from outhaul.run.inputs import Input


@click.command(cls=Command, settings=fields_of("publish"))
@click.argument("paths", nargs=-1, metavar="SOURCE... TARGET")
def publish(paths: tuple[str, ...], **flags: Any) -> int:
    """Copy files to where they are published.

    A source is an object, a directory, or with a final slash a directory's contents. Paths are literal.
    Each option is also a variable, such as OUTHAUL_BROKER, and a key in outhaul.toml. Each switch has a
    --no- form.

    Examples:
      outhaul publish s3://work/run/ s3://results/out/
      outhaul publish s3://work/ab/qc s3://results/out/ --pattern '**.html'
      outhaul publish s3://work/run/ s3://results/out/ --mode move --dry-run
      outhaul publish --manifest files.csv --broker redis://queue:6379/0
      outhaul publish --from-trace trace.txt --rules publish.toml
    """
    from outhaul.console.run import see_through
    from outhaul.run.inputs import input_of
    from outhaul.run.start import spare_process, start

    given = Flags(flags)
    with warnings_to(warnings := Warnings(terminal.warn)):
        settings = load_settings(given)
        terminal.log_to_stderr(logging.INFO if settings.verbose else logging.ERROR)
        paths = _without_values_of_switches(paths, given)
        if settings.detach:
            from outhaul.run.detach import check_detachable

            check_detachable(settings)
        to_publish = input_of(paths[:-1], paths[-1] if paths else None, settings, given)
        if settings.dry_run:
            from outhaul.console.dry_run import show_dry_run
            from outhaul.run.dry_run import run_dry

            return show_dry_run(run_dry(settings, to_publish.requests(), warnings), settings)
        if to_publish.is_stream and settings.manifest == "-" and os.isatty(0):
            terminal.say("type the manifest, and end it with Ctrl-D")
        if settings.detach:
            return _detach(settings, to_publish, warnings)
        with spare_process(settings, paths):
            return see_through(start(settings, to_publish, warnings))


def _detach(settings: Settings, to_publish: "Input", warnings: Warnings) -> int:
    from outhaul.run.advice import stored_command
    from outhaul.run.detach import detach

    result = detach(settings, to_publish, warnings)
    terminal.print_lines([json.dumps(result.to_dict()) if settings.as_json else result.run])
    if not settings.quiet:
        terminal.say(f"for `outhaul serve` to drive (run {result.run})", "queued:", terminal.GREEN)
        terminal.say(stored_command(["wait", result.run], settings), "next:", terminal.YELLOW)
    return 0


def _without_values_of_switches(paths: tuple[str, ...], given: Flags) -> tuple[str, ...]:
    """Typed last, the `false` of `--prune false` would be the target, and the real target a source."""
    if given.get("request_payer"):  # the AWS CLI's spelling
        paths = tuple(path for path in paths if path != "requester")
    has_switch = any(isinstance(value, bool) for value in given.values())
    if has_switch and (word := next((path for path in paths if path.lower() in ("true", "false")), None)):
        raise RequestError(
            f"a switch takes no value, so {word!r} would be a path",
            f"turn a switch off as in --no-fail-on-error, or write the path as ./{word}",
        )
    return paths
