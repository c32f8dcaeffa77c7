"""How a run, or a dry run, is told when it has ended."""

import dataclasses
import itertools
import json
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from outhaul.cli import terminal
from outhaul.cli.terminal import printable, say
from outhaul.result import Result, source_and_cause
from outhaul.settings import Settings
from outhaul_core.errors import OuthaulError
from outhaul_core.units import format_bytes, format_count, format_duration
from publisher.head import INCOMPLETE
from publisher.ledger.ledger import Ledger
from publisher.ledger.rows import Summary
from publisher.vigil import EveryFileFails

if TYPE_CHECKING:
    from outhaul.driver import Driver
    from outhaul.rehearsal import Rehearsal

FILES_NAMED = {"failed": 10, "pending": 3}
_COLOURS = {"succeeded": terminal.GREEN, "failed": terminal.RED}


def as_json(result: Result) -> dict[str, Any]:
    return {
        each.name: getattr(result, each.name) for each in dataclasses.fields(result) if each.name[0] != "_"
    }


def counts_of(run: Summary | Result) -> str:
    counts = [f"{run.copied:,} copied ({format_bytes(run.bytes)})", f"{run.skipped:,} skipped"]
    counts.append(f"{run.failed:,} failed")
    counts += [
        f"{count:,} {what}" for what, count in (("pending", run.pending), ("pruned", run.pruned)) if count
    ]
    return f"{', '.join(counts)} in {format_duration(run.seconds * 1000)}"


def unfinished_files(ledger: Ledger, run: Summary | Result, settings: Settings) -> list[str]:
    """Lines that name the first failed files and their causes, or else the first pending ones."""
    status, count = ("failed", run.failed) if run.failed else ("pending", run.pending)
    most = min(count, FILES_NAMED[status])
    rows = itertools.islice(ledger.receipt(ledger.find(run.run), "status = ?", status), most)
    lines = [f"  {status}: {source_and_cause(row)}" for row in rows]
    if count > most:
        command = _command(["receipt", run.run, "--status", status], {"--state-dir": settings.state_dir})
        lines.append(f"  and {count - most:,} more: {command}")
    return lines


def resume_command(run: str, settings: Settings) -> str:
    return _command(["resume", run], {"--state-dir": settings.state_dir, "--state-url": settings.state_url})


def can_resume(run: Summary | Result) -> bool:
    """Not where all that is wrong is input that never came."""
    lacks_input = (run.error or "").startswith(INCOMPLETE.message)
    return run.state in ("failed", "interrupted") and bool(run.failed or not lacks_input)


def _command(words: list[str], flags: dict[str, str | None]) -> str:
    used = [word for flag, value in flags.items() if value for word in (flag, value)]
    return shlex.join(["outhaul", *words, *used])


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
    if not isinstance(error, EveryFileFails):
        with Ledger(driver.folder) as ledger:
            for line in unfinished_files(ledger, result, driver.settings):
                say(line)
    if error:
        terminal.show_error(error.message, error.hint)
        for line in "\n".join(getattr(error, "__notes__", ())).splitlines():
            say(line)
    if result.state == "interrupted" and not (
        driver.head.plan.run.input_closed or driver.inbox.closed_cleanly
    ):
        say("the input had not ended, so resume finishes only what came; repeat the command for the rest")
    if can_resume(result):
        say(resume_command(result.run, driver.settings), "next:", terminal.YELLOW)


def show_rehearsal(rehearsal: "Rehearsal", settings: Settings) -> int:
    if settings.as_json:
        terminal.print_lines([json.dumps(as_json(rehearsal))])
    elif not settings.quiet:
        terminal.print_lines(map(printable, _planned(rehearsal)))
    say(
        f"would copy {rehearsal.copied:,} ({format_bytes(rehearsal.bytes)}), skip {rehearsal.skipped:,}, "
        f"refuse {rehearsal.refused:,}, fail {rehearsal.failed - rehearsal.refused:,} "
        f"and prune {rehearsal.pruned:,}, in {format_count(rehearsal.jobs, 'job')}; "
        f"{rehearsal.requests:,} requests cost about ${rehearsal.price_usd:,.4f} on S3",
        "dry run:",
        terminal.YELLOW,
    )
    seconds, note = rehearsal.estimated_seconds, rehearsal.estimate_note
    say(f"about {format_duration(seconds * 1000)}, {note}" if seconds else note, "time:")
    return 2 if rehearsal.refused else int(rehearsal.failed > 0 and settings.fail_on_error)


def _planned(rehearsal: "Rehearsal") -> Iterator[str]:
    for row in rehearsal.receipt():
        verb, why = {"pending": "copy", "failed": "fail"}.get(row.status, "skip"), row.error or row.reason
        if why and why.startswith("refused: "):
            verb, why = "refuse", why.removeprefix("refused: ")
        yield f"{verb:<6} {row.source} -> {row.target}" + (f"  ({why})" if why else "")
    with Ledger(rehearsal._folder) as ledger:
        yield from (f"prune  {url}" for url, _, _ in ledger.pruned(ledger.find(rehearsal.run)))
