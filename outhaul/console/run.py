"""A run as a person sees it: its progress, live on a terminal or in plain lines, and then how it ended."""

import contextlib
import json
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from outhaul.console import terminal
from outhaul.console.terminal import is_terminal, say
from outhaul.run.result import Result
from outhaul_core import screen
from outhaul_core.errors import OuthaulError, exit_code_of
from outhaul_core.receipt import Summary, changes_in
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.head import Phase
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.pace import Pace
from outhaul_publisher.scheduling.faults import EveryFileFails

if TYPE_CHECKING:
    from outhaul.run.start import Run

_COLOURS = {"succeeded": terminal.GREEN, "failed": terminal.RED}
FRAME_S, LINE_S = 0.25, 10


def see_through(run: "Run") -> int:
    """Wait for the run, tell how it ended, and give the exit code."""
    settings, signals = run.settings, _stop_on_signals(run)
    if run.goes_on(FRAME_S) and not settings.quiet:
        _watch(run)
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

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, stop)
    return signals


def tasks_in(statuses: dict[str, int]) -> str:
    each = ", ".join(f"{count:,} {status.lower()}" for status, count in statuses.items())
    return format_count(sum(statuses.values()), "task") + (f": {each}" if each else "")


def counts_in(ledger: Ledger, run: Summary) -> str:
    took, pending = format_duration(run.seconds * 1000), f", {run.pending:,} pending" * bool(run.pending)
    if (row := ledger.find(run.run)).undoes:
        return (
            f"{run.copied:,} restored ({format_bytes(run.bytes)}), {run.pruned:,} removed, "
            f"{run.skipped:,} left alone, {run.failed:,} failed{pending} in {took}"
        )
    moved = ledger.count_moved(row)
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
        colour = _COLOURS.get(result.state, terminal.YELLOW)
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


class Gauge:
    def __init__(self, run: "Run") -> None:
        self._head, self._pace = run.head, Pace(run.head.snapshot().counts)

    def read(self) -> tuple[float, list[str]]:
        """The share that is done, and facts about the run, the most wanted first."""
        phase, counts, activity = self._head.snapshot()
        now, is_whole = self._pace.read(counts, activity.bytes_in_parts), phase >= Phase.COPYING
        files, size = now.files + counts.pending, counts.bytes + counts.pending_bytes
        facts = [f"{now.files:,}/{files:,}{'' if is_whole else '+'} files", f"{counts.failed:,} failed"]
        if phase is Phase.FINISHING:
            facts.append("finishing")
        elif activity.to_hash:
            facts.append(f"{activity.to_hash:,} to hash ({format_bytes(activity.bytes_to_hash)})")
        elif now.eta_s and is_whole:
            facts.append(f"ETA {format_duration(1000 * now.eta_s)}")
        facts.append(f"{format_bytes(now.size)}/{format_bytes(size)}")
        facts += f"{now.files_per_s:,.0f} files/s", f"{format_bytes(now.bytes_per_s)}/s"
        facts.append(format_count(activity.workers, "worker"))
        return now.share_done, facts


def _watch(run: "Run") -> None:
    """Until the run has finished, or the terminal has gone."""
    if is_terminal(sys.stderr) and not run.settings.verbose:
        with contextlib.suppress(OSError):
            gauge = Gauge(run)
            while not run.finished.done():
                if not screen.askers:
                    with screen.turn:
                        _watch_live(run, gauge)
                run.goes_on(FRAME_S)
    else:
        _watch_plainly(run, Gauge(run))


def packed(facts: list[str], width: int) -> list[str]:
    """Lines that break between facts, and never inside one."""
    lines = facts[:1]
    for fact in facts[1:]:
        if len(lines[-1]) + 2 + len(fact) <= width:
            lines[-1] += f"  {fact}"
        else:
            lines.append(fact)
    return lines


def _watch_plainly(run: "Run", gauge: Gauge) -> None:
    is_named, next_line_s = False, time.monotonic() + LINE_S
    while not run.finished.done():
        # Until then it may be refused, and not exist.
        if not is_named and Phase.PLANNING <= run.head.snapshot().phase < Phase.REFUSED:
            is_named = True
            say(f"run {run.id} started")
        if time.monotonic() >= next_line_s and not (screen.askers and is_terminal(sys.stderr)):
            next_line_s = time.monotonic() + LINE_S
            say(", ".join(gauge.read()[1]))
        run.goes_on(FRAME_S)


def _watch_live(run: "Run", gauge: Gauge) -> None:
    """Until the run has finished, or someone has a question to ask."""
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    # With soft_wrap, a warning above the display keeps its URLs whole.
    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while not (run.finished.done() or screen.askers):
            share, facts = gauge.read()
            lines = Text("\n".join(packed([*facts, f"run {run.id}"], console.width)))
            lines.highlight_regex(r"(?<![\d,])[1-9][\d,]* failed", "bold red")
            bar = ProgressBar(1, share, width=min(60, console.width))
            live.update(Group(bar, Text(), lines), refresh=True)
            run.goes_on(FRAME_S)
