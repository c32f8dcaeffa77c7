"""How a run, or a dry run, is told when it has ended."""

import dataclasses
import itertools
import json
import shlex
from typing import TYPE_CHECKING, Any

from outhaul.cli import terminal
from outhaul.cli.terminal import printable, say
from outhaul.result import Result
from outhaul.settings import Settings
from outhaul_core.errors import OuthaulError
from outhaul_core.units import format_duration, format_size
from publisher.head import INCOMPLETE
from publisher.ledger.ledger import Ledger
from publisher.ledger.rows import Summary
from publisher.vigil import EveryFileFails

if TYPE_CHECKING:
    from outhaul.driver import Driver
    from outhaul.rehearsal import Rehearsal

FILES_NAMED = 10
_COLOURS = {"succeeded": terminal.GREEN, "failed": terminal.RED}


def as_json(result: Result) -> dict[str, Any]:
    return {
        each.name: getattr(result, each.name) for each in dataclasses.fields(result) if each.name[0] != "_"
    }


def counts_of(run: Summary | Result) -> str:
    extras = [
        f", {count:,} {what}" for what, count in (("pending", run.pending), ("pruned", run.pruned)) if count
    ]
    return (
        f"{run.copied:,} copied ({format_size(run.bytes)}{'' if run.bytes else ' B'}), {run.skipped:,} skipped, "
        f"{run.failed:,} failed{''.join(extras)} in {format_duration(run.seconds * 1000)}"
    )


def unfinished_files(ledger: Ledger, run: Summary | Result, most: int = FILES_NAMED) -> list[str]:
    """Lines that name the first failed files and their causes, or else the first pending ones."""
    status, count = ("failed", run.failed) if run.failed else ("pending", run.pending)
    rows = itertools.islice(ledger.receipt(ledger.find(run.run), "status = ?", status), most) if count else ()
    lines = [f"  {status}: {row.source}" + (f": {row.error}" if row.error else "") for row in rows]
    return lines + [f"  and {count - most:,} more: outhaul receipt {run.run} --status {status}"] * (
        count > most
    )


def resume_command(run: str, settings: Settings) -> str:
    flags = {"--state-dir": settings.state_dir, "--state-url": settings.state_url}
    return shlex.join(
        ["outhaul", "resume", run, *(word for pair in flags.items() if pair[1] for word in pair if word)]
    )


def show_ending(result: Result, error: OuthaulError | None, driver: "Driver") -> None:
    if result.state == "succeeded" and driver.settings.quiet:
        return
    say(
        f"{counts_of(result)} (run {result.run})",
        f"{result.state}:",
        _COLOURS.get(result.state, terminal.YELLOW),
    )
    if result.state == "succeeded":
        return
    with Ledger(driver.folder) as ledger:
        if isinstance(error, EveryFileFails):
            from outhaul.cures import cure_for_denial

            terminal.show_error(error.message, error.hint)
            for line in cure_for_denial(ledger, ledger.find(result.run), error.cause).splitlines():
                say(line)
        else:
            for line in unfinished_files(ledger, result, FILES_NAMED if result.failed else 3):
                say(line)
            if error:
                terminal.show_error(error.message, error.hint)
    if error is not INCOMPLETE or result.failed:
        say(resume_command(result.run, driver.settings), "next:", terminal.YELLOW)


def show_rehearsal(rehearsal: "Rehearsal", settings: Settings) -> int:
    if settings.as_json:
        print(json.dumps(as_json(rehearsal)))
    elif not settings.quiet:
        with Ledger(rehearsal._folder) as ledger:
            for row in ledger.receipt(ledger.find(None)):
                why = row.error or row.reason or ""
                verb = {"pending": "copy", "failed": "fail"}.get(row.status, "skip")
                verb, why = (
                    ("refuse", why.removeprefix("refused: ")) if why.startswith("refused: ") else (verb, why)
                )
                print(printable(f"{verb:<6} {row.source} -> {row.target}" + (f"  ({why})" if why else "")))
            for (url,) in ledger.db.each("SELECT url FROM pruned"):
                print(printable(f"prune  {url}"))
    seconds = rehearsal.estimated_seconds
    say(
        f"would copy {rehearsal.copied:,} ({format_size(rehearsal.bytes)}), skip {rehearsal.skipped:,}, "
        f"refuse {rehearsal.refused:,}, fail {rehearsal.failed - rehearsal.refused:,} and prune {rehearsal.pruned:,}, "
        f"in {rehearsal.jobs:,} jobs; {rehearsal.requests:,} requests cost about ${rehearsal.price_usd:,.4f} on S3",
        "dry run:",
        terminal.YELLOW,
    )
    say(
        f"about {format_duration(seconds * 1000)}, {rehearsal.estimate_note}"
        if seconds
        else rehearsal.estimate_note,
        "time:",
    )
    return 2 if rehearsal.refused else int(rehearsal.failed > 0 and settings.fail_on_error)
