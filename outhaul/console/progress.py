"""A run's progress: live on a terminal, and a plain line now and then anywhere else."""

import contextlib
import sys
import time
from collections import deque
from typing import NamedTuple

from outhaul.console.terminal import is_terminal, say
from outhaul.run.start import Run
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.head import Phase, Snapshot
from outhaul_publisher.scheduling.multipart import MIB

FRAME_S, LINE_S, RATE_OVER_S = 0.25, 10, 10
BYTES_LIKE_A_FILE = 5 * MIB  # take as long to copy as a request takes to answer


class _Moment(NamedTuple):
    at_s: float
    files: int
    size: int


class Gauge:
    def __init__(self, run: Run) -> None:
        self._head = run.head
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


def watch(run: Run) -> None:
    """Until the run has finished, or the terminal has gone."""
    if is_terminal(sys.stderr) and not run.settings.verbose:
        with contextlib.suppress(OSError):
            _watch_live(run, Gauge(run))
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


def _watch_plainly(run: Run, gauge: Gauge) -> None:
    is_named, next_line_s = False, time.monotonic() + LINE_S
    while not run.finished.done():
        # Until then it may be refused, and not exist.
        if not is_named and Phase.PLANNING <= run.head.snapshot().phase < Phase.REFUSED:
            is_named = True
            say(f"run {run.id} started")
        if time.monotonic() >= next_line_s:
            next_line_s = time.monotonic() + LINE_S
            say(", ".join(gauge.read()[1]))
        run.goes_on(FRAME_S)


def _watch_live(run: Run, gauge: Gauge) -> None:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    # With soft_wrap, a warning above the display keeps its URLs whole.
    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while not run.finished.done():
            share, facts = gauge.read()
            lines = Text("\n".join(packed([*facts, f"run {run.id}"], console.width)))
            lines.highlight_regex(r"(?<![\d,])[1-9][\d,]* failed", "bold red")
            bar = ProgressBar(1, share, width=min(60, console.width))
            live.update(Group(bar, Text(), lines), refresh=True)
            run.goes_on(FRAME_S)


def _work(files: int, size: int) -> float:
    return files + size / BYTES_LIKE_A_FILE
