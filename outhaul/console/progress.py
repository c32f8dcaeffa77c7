"""A run's progress: live on a terminal, and in plain lines elsewhere."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING, Protocol

from outhaul.console.terminal import is_terminal, say
from outhaul_core import screen
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.head import Phase
from outhaul_publisher.ledger.rows import Counts
from outhaul_publisher.pace import Pace, Reading

if TYPE_CHECKING:
    from outhaul.operations.waiting import Waiting
    from outhaul.run.start import Run

FRAME_S, LINE_S = 0.25, 10


class Gauge(Protocol):
    @property
    def run(self) -> "Run | Waiting": ...

    def first_line(self) -> str | None:
        """None until there is one."""

    def read(self) -> tuple[float, list[str]]:
        """The share that is done, and facts about the run, the most wanted first."""


class HeadGauge:
    """Of a run in this process."""

    def __init__(self, run: "Run") -> None:
        self.run, self._pace = run, Pace(run.head.snapshot().counts)

    def first_line(self) -> str | None:
        # Until then it may be refused, and not exist.
        has_begun = Phase.PLANNING <= self.run.head.snapshot().phase < Phase.REFUSED
        return f"run {self.run.id} started" if has_begun else None

    def read(self) -> tuple[float, list[str]]:
        phase, counts, activity = self.run.head.snapshot()
        now, is_whole = self._pace.read(counts, activity.bytes_in_parts), phase >= Phase.COPYING
        outlook = _eta(now.eta_s if is_whole else None)
        if phase is Phase.FINISHING:
            outlook = "finishing"
        elif activity.to_hash:
            outlook = f"{activity.to_hash:,} to hash ({format_bytes(activity.bytes_to_hash)})"
        return now.share_done, _facts(counts, now, is_whole, outlook, activity.workers)


class StatusGauge:
    """Of a run elsewhere."""

    def __init__(self, run: "Waiting") -> None:
        self.run = run
        self._pace = Pace(self._counts())

    def first_line(self) -> str | None:
        return f"waiting for run {self.run.id}"

    def read(self) -> tuple[float, list[str]]:
        status, counts = self.run.status(), self._counts()
        now = self._pace.read(counts, 0)
        outlook = "queued" if status.state == "queued" else _eta(status.eta_seconds)
        return now.share_done, _facts(counts, now, status.is_planned, outlook, status.workers)

    def _counts(self) -> Counts:
        now = self.run.status()
        return Counts(now.copied, now.skipped, now.failed, now.pending, now.bytes, now.pending_bytes)


def watch(gauge: Gauge, may_be_live: bool = True) -> None:
    """Until the run has finished, or the terminal has gone."""
    if not (may_be_live and is_terminal(sys.stderr)):
        return _watch_plainly(gauge)
    with contextlib.suppress(OSError):
        while gauge.run.goes_on(FRAME_S if screen.askers else 0):
            # Never waited for, since a question may go unanswered while the run is stopped.
            if not screen.askers and screen.turn.acquire(blocking=False):
                try:
                    _watch_live(gauge)
                finally:
                    screen.turn.release()
    return None


def packed(facts: list[str], width: int) -> list[str]:
    """Lines that break between facts, and never inside one."""
    lines = facts[:1]
    for fact in facts[1:]:
        if len(lines[-1]) + 2 + len(fact) <= width:
            lines[-1] += f"  {fact}"
        else:
            lines.append(fact)
    return lines


def _eta(seconds: int | None) -> str:
    return f"ETA {format_duration(1000 * seconds)}" if seconds else ""


def _facts(counts: Counts, now: Reading, is_whole: bool, outlook: str, workers: int) -> list[str]:
    facts = (
        f"{now.files:,}/{now.files + counts.pending:,}{'' if is_whole else '+'} files",
        f"{counts.failed:,} failed",
        outlook,
        f"{format_bytes(now.size)}/{format_bytes(counts.bytes + counts.pending_bytes)}",
        f"{now.files_per_s:,.0f} files/s",
        f"{format_bytes(now.bytes_per_s)}/s",
        format_count(workers, "worker"),
    )
    return list(filter(None, facts))


def _watch_plainly(gauge: Gauge) -> None:
    is_named, next_line_s = False, time.monotonic() + LINE_S
    while True:
        if not is_named and (line := gauge.first_line()):
            is_named = True
            say(line)
        if time.monotonic() >= next_line_s and not (screen.askers and is_terminal(sys.stderr)):
            next_line_s = time.monotonic() + LINE_S
            say(", ".join(gauge.read()[1]))
        if not gauge.run.goes_on(FRAME_S):
            return


def _watch_live(gauge: Gauge) -> None:
    """Until the run has finished, or someone has a question to ask."""
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    # With soft_wrap, a warning above the display keeps its URLs whole.
    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while not screen.askers:
            share, facts = gauge.read()
            lines = Text("\n".join(packed([*facts, f"run {gauge.run.id}"], console.width)))
            lines.highlight_regex(r"(?<![\d,])[1-9][\d,]* failed", "bold red")
            bar = ProgressBar(1, share, width=min(60, console.width))
            live.update(Group(bar, Text(), lines), refresh=True)
            if not gauge.run.goes_on(FRAME_S):
                return
