"""A run as a person sees it: its progress, and then how it ended."""

import json
import os
import signal
from typing import TYPE_CHECKING

from outhaul.console import terminal
from outhaul.console.progress import FRAME_S, HeadGauge, watch
from outhaul.console.terminal import say
from outhaul.run.result import Result
from outhaul_core.errors import OuthaulError, exit_code_of
from outhaul_core.receipt import Summary, changes_in
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.scheduling.faults import EveryFileFails

if TYPE_CHECKING:
    from outhaul.run.start import Run

COLOURS = {"succeeded": terminal.GREEN, "failed": terminal.RED}


def see_through(run: "Run") -> int:
    """Wait for the run, tell how it ended, and give the exit code."""
    settings, signals, gauge = run.settings, _stop_on_signals(run), HeadGauge(run)
    if run.goes_on(FRAME_S) and not settings.quiet:
        watch(gauge, may_be_live=not settings.verbose)
    # Short waits, since a signal that another thread receives does not end a long one.
    while run.goes_on(FRAME_S):
        pass
    if fault := run.finished.exception():
        fault.add_note(_step_after_a_halt(run))
        raise fault
    result, ending = run.result(), run.finished.result()
    _show_ending(result, ending.error, run)
    if settings.as_json:
        terminal.print_lines([json.dumps(result.to_dict())])
    if result.state == "interrupted" and signals:
        return 128 + signals[0]
    return exit_code_of(result.state, ending.error_code, settings.fail_on_error)


def _step_after_a_halt(run: "Run") -> str:
    """Found without the ledger, which may be what has failed."""
    from outhaul.run.advice import WHOLE_INPUT_AGAIN, resume_command

    has_all_input = run.head.plan.run.input_closed or (run.head.inbox and run.head.inbox.closed_cleanly)
    return resume_command(run.id, run.settings) if has_all_input else WHOLE_INPUT_AGAIN


def _stop_on_signals(run: "Run") -> list[int]:
    """The first stops the run cleanly, and a second at once. The list fills as they come."""
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) == 1 or number == signal.SIGHUP:  # a lost terminal sends several
            return run.interrupt()
        terminal.say_from_handler(f"stopped at once; next: {_step_after_a_halt(run)}")
        os._exit(128 + number)

    terminal.on_stop_signals(stop)
    return signals


def tasks_in(statuses: dict[str, int]) -> str:
    each = ", ".join(f"{count:,} {status.lower()}" for status, count in statuses.items())
    return format_count(sum(statuses.values()), "task") + (f": {each}" if each else "")


def counts_in(ledger: Ledger, run: Summary) -> str:
    row = ledger.find(run.run)
    return counts_of(run, is_undo=True) if row.undoes else counts_of(run, ledger.count_moved(row))


def counts_of(run: Summary, moved: int = 0, is_undo: bool = False) -> str:
    took, pending = format_duration(run.seconds * 1000), f", {run.pending:,} pending" * bool(run.pending)
    if is_undo:
        return (
            f"{run.copied:,} restored ({format_bytes(run.bytes)}), {run.pruned:,} removed, "
            f"{run.skipped:,} left alone, {run.failed:,} failed{pending} in {took}"
        )
    arrived = [
        f"{count:,} {how}" for how, count in (("moved", moved), ("copied", run.copied - moved)) if count
    ]
    counts = [f"{' and '.join(arrived) or '0 copied'} ({format_bytes(run.bytes)})"]
    counts += [f"{run.skipped:,} skipped", f"{run.failed:,} failed"]
    pruned = f", {run.pruned:,} pruned" * bool(run.pruned)
    return f"{', '.join(counts)}{pending}{pruned} in {took}{changes_in(run)}"


def _show_ending(result: Result, error: OuthaulError | None, run: "Run") -> None:
    if result.state == "succeeded" and run.settings.quiet:
        return
    with Ledger(run.folder) as ledger:
        colour = COLOURS.get(result.state, terminal.YELLOW)
        say(f"{counts_in(ledger, result)} (run {result.run})", f"{result.state}:", colour)
        if result.state == "succeeded":
            return
        from outhaul.console.failures import next_step, unfinished_files

        if not isinstance(error, EveryFileFails):
            for line in unfinished_files(ledger, result, run.settings):
                say(line)
        step = next_step(ledger, result, run.settings)
    if error:
        terminal.show_error(error.message, error.hint)
        for line in "\n".join(getattr(error, "__notes__", ())).splitlines():
            say(line)
    if step:
        say(step, "next:", terminal.YELLOW)
