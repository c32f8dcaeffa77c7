"""A run at the command line, from its flags to its exit code."""

import json
import logging
import os
import signal
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from outhaul.console import terminal
from outhaul.settings.load import load_settings
from outhaul_core.errors import RequestError, warnings_to

if TYPE_CHECKING:
    from outhaul.run.driver import Driver


def publish(paths: list[str], given: Mapping[str, Any]) -> int:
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
        return _see_through(start(settings, to_publish, warnings))


def resume(run: str | None, given: Mapping[str, Any]) -> int:
    from outhaul.run.driver import Warnings
    from outhaul.run.resume import start_again

    with warnings_to(warnings := Warnings(terminal.warn)):
        terminal.log_to_stderr(logging.INFO if load_settings(given).verbose else logging.ERROR)
        return _see_through(start_again(run, given, warnings))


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


def _see_through(driver: "Driver") -> int:
    from outhaul.console.progress import watch
    from outhaul.console.summary import as_json, show_ending

    settings, signals = driver.settings, _stop_on_signals(driver)
    watch(driver)
    if fault := driver.finished.exception():
        fault.add_note(_step_after_a_halt(driver))
        raise fault
    result, error = driver.result(), driver.finished.result().error
    show_ending(result, error, driver)
    if settings.as_json:
        terminal.print_lines([json.dumps(as_json(result))])
    if result.state == "interrupted":
        return 128 + signals[0]
    code = error.exit_code if error else int(result.state == "failed")
    return 0 if code == 1 and not settings.fail_on_error else code


def _step_after_a_halt(driver: "Driver") -> str:
    """Found without the ledger, which may be what has failed."""
    from outhaul.run.advice import WHOLE_INPUT_AGAIN, resume_command

    has_all_input = driver.head.plan.run.input_closed or driver.inbox.closed_cleanly
    return resume_command(driver.run, driver.settings) if has_all_input else WHOLE_INPUT_AGAIN


def _stop_on_signals(driver: "Driver") -> list[int]:
    """The first stops the run cleanly, and a second at once. The list fills as they come."""
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) == 1 or number == signal.SIGHUP:  # a lost terminal sends several
            return driver.interrupt()
        terminal.say_from_handler(f"stopped at once; next: {_step_after_a_halt(driver)}")
        os._exit(128 + number)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, stop)
    return signals
