"""A run that this process does not drive, as a person sees it: where it stands, and the next step."""

from collections.abc import Iterator
from datetime import UTC, datetime

from outhaul.console import terminal
from outhaul.console.failures import recorded_failures, unfinished_files
from outhaul.console.run import COLOURS, counts_in, counts_of
from outhaul.operations.kept import KeptRun, LocalRun
from outhaul.operations.waiting import how_to_give_a_head
from outhaul_core.receipt import RunStatus
from outhaul_core.units import format_duration

STILL_AFTER_S = 60
_LABEL_COLOURS = COLOURS | {"error": terminal.RED}

Line = tuple[str, str]  # a label, which may be empty, and its text


def lines_about(kept: KeptRun, status: RunStatus) -> Iterator[Line]:
    """A stored run's come from its record alone."""
    if isinstance(kept, LocalRun):
        with kept.opened() as ledger:
            counts, files = counts_in(ledger, status), unfinished_files(ledger, status, kept.settings)
    else:
        counts, files = counts_of(status), recorded_failures(kept, status)
    yield status.state, f"{counts} (run {status.run})"
    yield from (("", line) for line in files)
    yield from (("warning", text) for text in (*kept.warnings, *_holdups(kept, status)))
    if status.error:
        yield "error", status.error
    if status.state in ("failed", "interrupted") and (step := kept.next_step()):
        yield "next", step


def say_all(lines: Iterator[Line]) -> None:
    for label, text in lines:
        terminal.say(text, label and f"{label}:", _LABEL_COLOURS.get(label, terminal.YELLOW))


def _holdups(kept: KeptRun, status: RunStatus) -> Iterator[str]:
    if status.state == "queued":
        yield f"it has no head; {how_to_give_a_head(kept)}"
    if status.state != "running":
        return
    if status.pending and not status.workers and status.last_progress:
        yield "it has no workers"
    if status.last_progress:
        still_s = (datetime.now(UTC) - datetime.fromisoformat(status.last_progress)).total_seconds()
        if still_s > STILL_AFTER_S:
            yield f"it has made no progress for {format_duration(1000 * round(still_s))}"
