"""Waiting for a run, and telling how it or a dry run has ended."""

import itertools
import json
import os
import signal
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from outhaul.console import terminal
from outhaul.console.terminal import printable, say
from outhaul.run.advice import WHOLE_INPUT_AGAIN, Standing, command, resume_command
from outhaul.run.result import Result, source_and_cause
from outhaul.settings.fields import Settings
from outhaul_core.errors import OuthaulError
from outhaul_core.failures import Causes, Folders
from outhaul_core.receipt import ReceiptRow, Summary
from outhaul_core.units import format_bytes, format_count, format_duration
from outhaul_publisher.head import INCOMPLETE
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.scheduling.early_stop import EveryFileFails

if TYPE_CHECKING:
    from outhaul.run.dry_run import DryRun
    from outhaul.run.start import Run

SHORT_WAIT_S = 0.25  # a signal that another thread receives does not end a long one
FILES_NAMED = {"failed": 10, "pending": 3}
CAUSES_NAMED, FOLDERS_NAMED = 10, 20
_COLOURS = {"succeeded": terminal.GREEN, "failed": terminal.RED}


def see_through(run: "Run") -> int:
    """Wait for the run, tell how it ended, and give the exit code."""
    settings, signals = run.settings, _stop_on_signals(run)
    if run.goes_on(SHORT_WAIT_S) and not settings.quiet:
        from outhaul.console.progress import watch

        watch(run)
    while run.goes_on(SHORT_WAIT_S):
        pass
    if fault := run.finished.exception():
        fault.add_note(_step_after_a_halt(run))
        raise fault
    result, error = run.result(), run.finished.result().error
    _show_ending(result, error, run)
    if settings.as_json:
        terminal.print_lines([json.dumps(as_json(result))])
    if result.state == "interrupted":
        return 128 + signals[0]
    code = error.exit_code if error else int(result.state == "failed")
    return 0 if code == 1 and not settings.fail_on_error else code


def _step_after_a_halt(run: "Run") -> str:
    """Found without the ledger, which may be what has failed."""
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


def as_json(run: Summary) -> dict[str, Any]:
    return {name: value for name, value in vars(run).items() if name[0] != "_"}


def tasks_in(statuses: dict[str, int]) -> str:
    each = ", ".join(f"{count:,} {status.lower()}" for status, count in statuses.items())
    return format_count(sum(statuses.values()), "task") + (f": {each}" if each else "")


def counts_in(ledger: Ledger, run: Summary) -> str:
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


def _show_ending(result: Result, error: OuthaulError | None, run: "Run") -> None:
    if result.state == "succeeded" and run.settings.quiet:
        return
    with Ledger(run.folder) as ledger:
        colour = _COLOURS.get(result.state, terminal.YELLOW)
        say(f"{counts_in(ledger, result)} (run {result.run})", f"{result.state}:", colour)
        if result.state == "succeeded":
            return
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
    yield from (f"prune  {url}" for url in dry_run.prunable())


def _by_folder(dry_run: "DryRun") -> Iterator[str]:
    folders = Folders()
    for row in dry_run.receipt():
        folders.add(row.target, _action(row)[0], (row.size or 0) * (row.status == "pending"))
    for url in dry_run.prunable():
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
