"""How a run, or a dry run, is told when it has ended."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from outhaul.console import terminal
from outhaul.console.terminal import printable, say
from outhaul.run.advice import Standing, command
from outhaul.run.advice import resume_command as resume_command
from outhaul.run.result import Result, source_and_cause
from outhaul.settings.fields import Settings
from outhaul_core.errors import OuthaulError
from outhaul_core.tallies import Causes, Folders
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.head import INCOMPLETE
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import ReceiptRow, Summary
from outhaul_publisher.scheduling.early_stop import EveryFileFails

if TYPE_CHECKING:
    from outhaul.run.driver import Driver
    from outhaul.run.dry_run import DryRun

FILES_NAMED = {"failed": 10, "pending": 3}
CAUSES_NAMED, FOLDERS_NAMED = 10, 20
_COLOURS = {"succeeded": terminal.GREEN, "failed": terminal.RED}


def as_json(result: Result) -> dict[str, Any]:
    return {
        each.name: getattr(result, each.name) for each in dataclasses.fields(result) if each.name[0] != "_"
    }


def counts_of(result: Result) -> str:
    with Ledger(result._folder) as ledger:
        return counts_in(ledger, result)


def counts_in(ledger: Ledger, run: Summary | Result) -> str:
    moved = ledger.count_moved(ledger.find(run.run))
    arrived = [
        f"{count:,} {how}" for how, count in (("moved", moved), ("copied", run.copied - moved)) if count
    ]
    counts = [f"{' and '.join(arrived) or '0 copied'} ({format_bytes(run.bytes)})"]
    counts += [f"{run.skipped:,} skipped", f"{run.failed:,} failed"]
    counts += [
        f"{count:,} {what}" for what, count in (("pending", run.pending), ("pruned", run.pruned)) if count
    ]
    return f"{', '.join(counts)} in {format_duration(run.seconds * 1000)}"


def unfinished_files(ledger: Ledger, run: Summary | Result, settings: Settings) -> list[str]:
    """Lines about the failed files, or else the first pending ones. Many failures are counted, not named."""
    status, count = ("failed", run.failed) if run.failed else ("pending", run.pending)
    rows = ledger.receipt(ledger.find(run.run), status=status)
    listing = command(["receipt", run.run, "--status", status], settings)
    most = min(count, FILES_NAMED[status])
    if status == "failed" and count > most:
        return [*_by_cause(rows), f"  to list them: {listing}"]
    lines = [f"  {status}: {source_and_cause(row)}" for row in itertools.islice(rows, most)]
    return [*lines, f"  and {count - most:,} more: {listing}"] if count > most else lines


def _by_cause(failures: Iterable[ReceiptRow]) -> Iterator[str]:
    tally = Causes[ReceiptRow]()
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


def next_step(ledger: Ledger, run: Summary | Result, settings: Settings) -> str | None:
    if run.state not in ("failed", "interrupted"):
        return None
    return Standing.of(ledger, ledger.find(run.run)).next_step(settings)


def can_resume(run: Summary | Result) -> bool:
    """Not where all that is wrong is input that never came."""
    lacks_input = (run.error or "").startswith(INCOMPLETE.message)
    return run.state in ("failed", "interrupted") and bool(run.failed or not lacks_input)


def show_ending(result: Result, error: OuthaulError | None, driver: "Driver") -> None:
    if result.state == "succeeded" and driver.settings.quiet:
        return
    with Ledger(driver.folder) as ledger:
        colour = _COLOURS.get(result.state, terminal.YELLOW)
        say(f"{counts_in(ledger, result)} (run {result.run})", f"{result.state}:", colour)
        if result.state == "succeeded":
            return
        if not isinstance(error, EveryFileFails):
            for line in unfinished_files(ledger, result, driver.settings):
                say(line)
        step = next_step(ledger, result, driver.settings)
    if error:
        terminal.show_error(error.message, error.hint)
        for line in "\n".join(getattr(error, "__notes__", ())).splitlines():
            say(line)
    if step:
        say(step, "next:", terminal.YELLOW)


def show_dry_run(dry_run: "DryRun", settings: Settings) -> int:
    if settings.as_json:
        terminal.print_lines([json.dumps(as_json(dry_run))])
    elif not settings.quiet:
        terminal.print_lines(map(printable, _planned(dry_run)))
    for line in _by_folder(dry_run):
        say(line)
    say(
        f"would copy {dry_run.copied:,} ({format_bytes(dry_run.bytes)}), skip {dry_run.skipped:,}, "
        f"refuse {dry_run.refused:,}, fail {dry_run.failed - dry_run.refused:,} "
        f"and prune {dry_run.pruned:,}, in {format_count(dry_run.jobs, 'job')}; "
        f"{dry_run.requests:,} requests cost about ${dry_run.price_usd:,.4f} on S3",
        "dry run:",
        terminal.YELLOW,
    )
    seconds, note = dry_run.estimated_seconds, dry_run.estimate_note
    say(f"about {format_duration(seconds * 1000)}, {note}" if seconds else note, "time:")
    if dry_run.error:
        terminal.show_error(dry_run.error)
    return 2 if dry_run.refused else int(bool(dry_run.failed or dry_run.error) and settings.fail_on_error)


def _planned(dry_run: "DryRun") -> Iterator[str]:
    for row in dry_run.receipt():
        verb, why = _action(row)
        yield f"{verb:<6} {row.source} -> {row.target}" + (f"  ({why})" if why else "")
    yield from (f"prune  {url}" for url in _pruned(dry_run))


def _by_folder(dry_run: "DryRun") -> Iterator[str]:
    folders = Folders()
    for row in dry_run.receipt():
        folders.add(row.target, _action(row)[0], (row.size or 0) * (row.status == "pending"))
    for url in _pruned(dry_run):
        folders.add(url, "prune")
    for group in sorted(folders.fullest(FOLDERS_NAMED), key=lambda group: (group.is_rest, group.folder)):
        actions = [
            f"{verb} {count:,}" + f" ({format_bytes(group.size)})" * (verb == "copy")
            for verb in ("copy", "skip", "refuse", "fail", "prune")
            if (count := group.counts[verb])
        ]
        yield f"  {group.where}: {', '.join(actions)}"


def _action(row: ReceiptRow) -> tuple[str, str | None]:
    """What would become of a file, and why."""
    why = row.error or row.reason
    if why and why.startswith("refused: "):
        return "refuse", why.removeprefix("refused: ")
    return {"pending": "copy", "failed": "fail"}.get(row.status, "skip"), why


def _pruned(dry_run: "DryRun") -> Iterator[str]:
    with Ledger(dry_run._folder) as ledger:
        yield from (url for url, _, _ in ledger.pruned(ledger.find(dry_run.run)))
