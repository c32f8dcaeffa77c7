"""What a dry run would do, file by file and in sum."""

import json
from collections.abc import Iterator

from outhaul.console import terminal
from outhaul.console.terminal import printable, say
from outhaul.run.dry_run import DryRun
from outhaul.settings.fields import Settings
from outhaul_core.failures import Folders
from outhaul_core.receipt import ReceiptRow, changes_in
from outhaul_core.units import format_bytes, format_count, format_duration

FOLDERS_NAMED = 20
_CHANGES = {False: "new", True: "replaces a file", None: "may replace a file"}


def show_dry_run(dry_run: DryRun, settings: Settings) -> int:
    if settings.as_json:
        terminal.print_lines([json.dumps(dry_run.to_dict())])
    elif not settings.quiet:
        terminal.print_lines(map(printable, _planned(dry_run)))
    for line in _by_folder(dry_run):
        say(line)
    say(
        f"would copy {dry_run.copied:,} ({format_bytes(dry_run.bytes)}), skip {dry_run.skipped:,}, "
        f"refuse {dry_run.refused:,}, fail {dry_run.failed - dry_run.refused:,} "
        f"and prune {dry_run.pruned:,}, in {format_count(dry_run.jobs, 'job')}{changes_in(dry_run)}; "
        f"{dry_run.requests:,} requests cost about ${dry_run.price_usd:,.4f} on S3, "
        "without any transfer between regions or out of S3",
        "dry run:",
        terminal.YELLOW,
    )
    if dry_run.sums_bytes is not None:
        say(
            f"would read up to {format_bytes(dry_run.sums_bytes)} for digests that nothing else gives",
            "sums:",
        )
    seconds, note = dry_run.estimated_seconds, dry_run.estimate_note
    say(f"about {format_duration(seconds * 1000)}, {note}" if seconds else note, "time:")
    if dry_run.error:
        terminal.show_error(dry_run.error)
    return 2 if dry_run.refused else int(bool(dry_run.failed or dry_run.error) and settings.fail_on_error)


def _planned(dry_run: DryRun) -> Iterator[str]:
    for row in dry_run.receipt():
        verb, why = _action(row)
        yield f"{verb:<6} {row.source} -> {row.target}" + (f"  ({why})" if why else "")
    yield from (f"prune  {url}" for url in dry_run.prunable())


def _by_folder(dry_run: DryRun) -> Iterator[str]:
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
    if row.status == "pending":
        return "copy", _CHANGES[row.replaced]
    return "fail" if row.status == "failed" else "skip", why
