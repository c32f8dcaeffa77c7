"""What a run has left undone, in a few lines, and the step that finishes it."""

import itertools
from collections.abc import Iterable, Iterator

from outhaul.operations.kept import KeptRun
from outhaul.run.advice import Standing, command
from outhaul.run.result import source_and_cause
from outhaul.settings.fields import Settings
from outhaul_core.failures import Causes
from outhaul_core.receipt import ReceiptRow, Summary
from outhaul_publisher.head import INCOMPLETE
from outhaul_publisher.ledger.ledger import Ledger

FILES_NAMED = {"failed": 10, "pending": 3}
CAUSES_NAMED = 10


def unfinished_files(ledger: Ledger, run: Summary, settings: Settings) -> list[str]:
    """Lines about the failed files, or else the first pending ones. Many failures are counted, not named."""
    status, count = ("failed", run.failed) if run.failed else ("pending", run.pending)
    rows = ledger.receipt(ledger.find(run.run), status=status)
    listing = command(["receipt", run.run, "--status", status], settings)
    most = min(count, FILES_NAMED[status])
    if status == "failed" and count > most:
        return [*_by_cause(rows), f"  to list them: {listing}"]
    lines = [f"  {status}: {source_and_cause(row)}" for row in itertools.islice(rows, most)]
    return [*lines, f"  and {count - most:,} more: {listing}"] if count > most else lines


def recorded_failures(kept: KeptRun, run: Summary) -> list[str]:
    """Like `unfinished_files`, by a stored run's record."""
    if not run.failed:
        return []
    lines = [
        f"  {each.files:,} failed: {'such as ' * (each.files > 1)}{each.example}" for each in kept.failures
    ]
    return [*lines, f"  to list them: {kept.command('receipt', run.run, '--status', 'failed')}"]


def _by_cause(failures: Iterable[ReceiptRow]) -> Iterator[str]:
    tally = Causes()
    for row in failures:
        tally.add(row)
    causes = tally.commonest()
    for cause in causes[:CAUSES_NAMED]:
        first, folders = cause.examples[0], cause.folders
        if cause.files == 1:
            yield f"  1 failed: {source_and_cause(first)}"
            continue
        yield f"  {cause.files:,} failed: {cause.text if folders else f'such as {source_and_cause(first)}'}"
        yield from (f"    {each.files:,} {each.where}, such as {each.example}" for each in folders)
    if rest := sum(cause.files for cause in causes[CAUSES_NAMED:]):
        yield f"  {rest:,} failed for other causes"


def next_step(ledger: Ledger, run: Summary, settings: Settings) -> str | None:
    if run.state not in ("failed", "interrupted"):
        return None
    return Standing.of(ledger, ledger.find(run.run)).next_step(settings)


def can_resume(run: Summary) -> bool:
    """Not where all that is wrong is input that never came."""
    lacks_input = (run.error or "").startswith(INCOMPLETE.message)
    return run.state in ("failed", "interrupted") and bool(run.failed or not lacks_input)
