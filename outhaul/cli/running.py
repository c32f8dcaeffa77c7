"""A run at the command line, from its flags to its exit code."""

import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from outhaul.console import terminal
from outhaul.settings.load import load_settings
from outhaul_core.errors import RequestError, warnings_to

if TYPE_CHECKING:
    pass


def publish(paths: list[str], given: Mapping[str, Any]) -> int:
    from outhaul.console.progress import see_through
    from outhaul.run.driver import Warnings
    from outhaul.run.inputs import input_of
    from outhaul.run.start import start

    with warnings_to(warnings := Warnings(terminal.warn)):
        settings = load_settings(given)
        terminal.log_to_stderr(logging.INFO if settings.verbose else logging.ERROR)
        paths = _without_values_of_switches(paths, given)
        to_publish = input_of(paths[:-1], paths[-1] if paths else None, settings, given)
        if settings.dry_run:
            from outhaul.console.summary import show_dry_run
            from outhaul.run.dry_run import run_dry

            return show_dry_run(run_dry(settings, to_publish.requests(), warnings), settings)
        if to_publish.is_stream and settings.manifest == "-" and os.isatty(0):
            terminal.say("type the manifest, and end it with Ctrl-D")
        return see_through(start(settings, to_publish, warnings))


def resume(run: str | None, given: Mapping[str, Any]) -> int:
    from outhaul.console.progress import see_through
    from outhaul.run.driver import Warnings
    from outhaul.run.resume import start_again

    with warnings_to(warnings := Warnings(terminal.warn)):
        terminal.log_to_stderr(logging.INFO if load_settings(given).verbose else logging.ERROR)
        return see_through(start_again(run, given, warnings))


def _without_values_of_switches(paths: list[str], given: Mapping[str, Any]) -> list[str]:
    """Typed last, the `false` of `--prune false` would be the target, and the real target a source."""
    if given.get("request_payer"):  # the AWS CLI's spelling
        paths = [path for path in paths if path != "requester"]
    has_switch = any(isinstance(value, bool) for value in given.values())
    if has_switch and (word := next((path for path in paths if path.lower() in ("true", "false")), None)):
        raise RequestError(
            f"a switch takes no value, so {word!r} would be a path",
            f"turn a switch off as in --no-fail-on-error, or write the path as ./{word}",
        )
    return paths
