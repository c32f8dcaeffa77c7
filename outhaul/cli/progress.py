"""A run's progress: live on a terminal, and a plain line now and then anywhere else."""

import concurrent.futures
import os
import sys
import time
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from outhaul.cli.terminal import say
from outhaul_core.units import format_duration, format_size
from publisher.parts import MIB

if TYPE_CHECKING:
    from outhaul.driver import Driver

FRAME_S, LINE_S, RATE_OVER_S = 0.25, 10, 10
BYTES_LIKE_A_FILE = 5 * MIB  # take as long to copy as a request takes to answer


class _Moment(NamedTuple):
    at_s: float
    files: int
    size: int


class Gauge:
    def __init__(self, driver: "Driver") -> None:
        self._head = driver.head
        self._moments: deque[_Moment] = deque([self._now()])

    def read(self) -> tuple[float, list[str]]:
        """The share that is done, and facts about the run, the most wanted first."""
        head, counts, now = self._head, self._head.plan.counts, self._now()
        self._moments.append(now)
        while now.at_s - self._moments[1].at_s > RATE_OVER_S:
            self._moments.popleft()
        then, is_whole = self._moments[0], head.dispatcher.planning_ended
        files, size, elapsed_s = (
            now.files + counts.pending,
            counts.bytes + counts.pending_bytes,
            now.at_s - then.at_s,
        )
        done, total, gained = (
            _work(now.files, now.size),
            _work(files, size),
            _work(now.files - then.files, now.size - then.size),
        )
        facts = [f"{now.files:,}/{files:,}{'' if is_whole else '+'} files", f"{counts.failed:,} failed"]
        if head.phase == "finishing":
            facts.append("finishing")
        elif gained > 0 and is_whole:
            facts.append(f"ETA {format_duration(1000 * round(1 + (total - done) * elapsed_s / gained))}")
        facts.append(f"{format_size(now.size)}/{format_size(size)}")
        facts.append(f"{(now.files - then.files) / elapsed_s:,.0f} files/s")
        facts.append(f"{format_size(max(0, now.size - then.size) / elapsed_s)}/s")
        facts.append(f"{head.dispatcher.workers} worker{'s' * (head.dispatcher.workers != 1)}")
        return done / total if total else 0, facts

    def _now(self) -> _Moment:
        counts = self._head.plan.counts
        in_parts = min(self._head.dispatcher.bytes_in_parts, counts.pending_bytes)
        return _Moment(
            time.monotonic(), counts.copied + counts.skipped + counts.failed, counts.bytes + in_parts
        )


def watch(driver: "Driver") -> None:
    """Until the run has finished."""
    gauge, settings = Gauge(driver), driver.settings
    if settings.quiet:
        concurrent.futures.wait([driver.finished])
    elif sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not settings.verbose:
        if _goes_on(driver, FRAME_S):
            _watch_live(driver, gauge)
    else:
        say(f"run {driver.run} started")
        while _goes_on(driver, LINE_S):
            say(", ".join(gauge.read()[1]))


def _watch_live(driver: "Driver", gauge: Gauge) -> None:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    with Live(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as live:
        while True:
            share, facts = gauge.read()
            # No-break spaces, so that a narrow terminal wraps between facts and not inside them.
            line = Text("  ".join(fact.replace(" ", "\xa0") for fact in facts))
            line.highlight_regex(r"(?<![\d,])[1-9][\d,]*\xa0failed", "bold red")
            live.update(
                Group(ProgressBar(1, share, width=min(60, live.console.width)), Text(), line), refresh=True
            )
            if not _goes_on(driver, FRAME_S):
                return


def _goes_on(driver: "Driver", after_s: float) -> bool:
    return not concurrent.futures.wait([driver.finished], after_s).done


def _work(files: int, size: int) -> float:
    return files + size / BYTES_LIKE_A_FILE
