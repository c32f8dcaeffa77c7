"""A run's progress: live on a terminal, and a plain line now and then anywhere else."""

import concurrent.futures
import contextlib
import json
import os
import signal
import sys
import time
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from outhaul.console import terminal
from outhaul.console.terminal import is_terminal, say
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.head import Phase, Snapshot
from outhaul_publisher.parts import MIB

if TYPE_CHECKING:
    from outhaul.run.driver import Driver

FRAME_S, LINE_S, RATE_OVER_S = 0.25, 10, 10
BYTES_LIKE_A_FILE = 5 * MIB  # take as long to copy as a request takes to answer


class _Moment(NamedTuple):
    at_s: float
    files: int
    size: int


class Gauge:
    def __init__(self, driver: "Driver") -> None:
        self._head = driver.head
        self._moments: deque[_Moment] = deque([_moment_of(self._head.snapshot())])

    def read(self) -> tuple[float, list[str]]:
        """The share that is done, and facts about the run, the most wanted first."""
        phase, counts, activity = snapshot = self._head.snapshot()
        now = _moment_of(snapshot)
        self._moments.append(now)
        while now.at_s - self._moments[1].at_s > RATE_OVER_S:
            self._moments.popleft()
        then, is_whole = self._moments[0], phase >= Phase.COPYING
        files, size = now.files + counts.pending, counts.bytes + counts.pending_bytes
        done, total = _work(now.files, now.size), _work(files, size)
        gained, elapsed_s = done - _work(then.files, then.size), now.at_s - then.at_s
        facts = [f"{now.files:,}/{files:,}{'' if is_whole else '+'} files", f"{counts.failed:,} failed"]
        if phase is Phase.FINISHING:
            facts.append("finishing")
        elif gained > 0 and is_whole:
            facts.append(f"ETA {format_duration(1000 * round(1 + (total - done) * elapsed_s / gained))}")
        facts.append(f"{format_bytes(now.size)}/{format_bytes(size)}")
        facts.append(f"{(now.files - then.files) / elapsed_s:,.0f} files/s")
        facts.append(f"{format_bytes(max(0, now.size - then.size) / elapsed_s)}/s")
        facts.append(format_count(activity.workers, "worker"))
        return done / total if total else 0, facts


def _moment_of(snapshot: Snapshot) -> _Moment:
    counts = snapshot.counts
    in_parts = min(snapshot.activity.bytes_in_parts, counts.pending_bytes)
    return _Moment(time.monotonic(), counts.copied + counts.skipped + counts.failed, counts.bytes + in_parts)


def watch(driver: "Driver") -> None:
    """Until the run has finished."""
    gauge, settings = Gauge(driver), driver.settings
    if not settings.quiet and _goes_on(driver, FRAME_S):
        if is_terminal(sys.stderr) and not settings.verbose:
            with contextlib.suppress(OSError):  # the terminal has gone, and the run has not
                _watch_live(driver, gauge)
        else:
            _watch_plainly(driver, gauge)
    # Short waits, since a signal that another thread receives does not end a long one.
    while _goes_on(driver, FRAME_S):
        pass


def packed(facts: list[str], width: int) -> list[str]:
    """Lines that break between facts, and never inside one."""
    lines = facts[:1]
    for fact in facts[1:]:
        if len(lines[-1]) + 2 + len(fact) <= width:
            lines[-1] += f"  {fact}"
        else:
            lines.append(fact)
    return lines


def _watch_plainly(driver: "Driver", gauge: Gauge) -> None:
    is_named, next_line_s = False, time.monotonic() + LINE_S
    while not driver.finished.done():
        # Until then it may be refused, and not exist.
        if not is_named and Phase.PLANNING <= driver.head.snapshot().phase < Phase.REFUSED:
            is_named = True
            say(f"run {driver.run} started")
        if time.monotonic() >= next_line_s:
            next_line_s = time.monotonic() + LINE_S
            say(", ".join(gauge.read()[1]))
        _goes_on(driver, FRAME_S)


def _watch_live(driver: "Driver", gauge: Gauge) -> None:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    # With soft_wrap, a warning above the display keeps its URLs whole.
    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while not driver.finished.done():
            share, facts = gauge.read()
            lines = Text("\n".join(packed([*facts, f"run {driver.run}"], console.width)))
            lines.highlight_regex(r"(?<![\d,])[1-9][\d,]* failed", "bold red")
            bar = ProgressBar(1, share, width=min(60, console.width))
            live.update(Group(bar, Text(), lines), refresh=True)
            _goes_on(driver, FRAME_S)


def _goes_on(driver: "Driver", after_s: float) -> bool:
    return not concurrent.futures.wait([driver.finished], after_s).done


def _work(files: int, size: int) -> float:
    return files + size / BYTES_LIKE_A_FILE


def see_through(driver: "Driver") -> int:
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
