"""`outhaul verify`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import run_argument
from outhaul.console import terminal
from outhaul.console.terminal import print_lines, printable, say
from outhaul.settings.fields import CONNECTING, WHERE_RUNS_ARE
from outhaul.settings.load import Flags
from outhaul_core.errors import warn
from outhaul_core.units import format_count

if TYPE_CHECKING:
    from outhaul.operations.kept import KeptRun
    from outhaul.operations.verify import Audit, Discrepancy
    from outhaul_publisher.ledger.ledger import Ledger
    from outhaul_publisher.verify.findings import Kind

# The exit code and the colour of each state.
_ENDINGS = {"passed": (0, terminal.GREEN), "failed": (1, terminal.RED), "inconclusive": (3, terminal.YELLOW)}
_WORDS: dict["Kind", str] = {
    "verified": "verified",
    "found": "found but not read",
    "left_alone": "left alone and not compared",
    "missing": "missing",
    "changed": "changed",
    "unpublished": "never published",
    "left_out": "left out",
    "unverifiable": "unverifiable",
    "unlisted": "not listed",
}


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "as_json", "max_rate", "stall_timeout", *CONNECTING])
@run_argument()
@click.option("--from", "url", metavar="URL", help="Check a sums file or a stored receipt, with no ledger.")
@click.option("--deep", is_flag=True, help="Read every target, and compare its content. This downloads it.")
def verify(run: str | None, url: str | None, deep: bool, **flags: Any) -> int:
    """Compare a run's receipt with what the target holds now.

    Its sources are counted anew. With --from, a recipient checks a delivery where it lies, and hears of files
    that are not listed. Exits 1 if a file is missing, changed, never published or left out, and 3 if one
    cannot be checked.

    Examples:
      outhaul verify
      outhaul verify nightly --deep --json
      outhaul verify --from s3://results/out/SHA256SUMS --deep
    """
    from outhaul.operations.verify import audit_of
    from outhaul.operations.whereabouts import Whereabouts

    with Whereabouts(Flags(flags)) as where:
        as_json = where.settings.as_json
        result, found = audit_of(where, run, url, deep, (lambda _: None) if as_json else _show)
        steps = list(_next_steps(result, *found) if found else _recipients_steps(result))
    if as_json:
        print_lines([json.dumps(result.to_dict())])
    for warning in result.warnings:
        warn(warning)
    code, colour = _ENDINGS[result.state]
    how = "content" if deep else "listing"
    say(f"{', '.join(_counts(result))} ({_subject(result)}, by {how})", f"{result.state}:", colour)
    if result.run and not result.is_whole:
        terminal.show_error("the run has not planned all of its input, so its receipt may lack files")
    for step in steps:
        say(step, "next:", terminal.YELLOW)
    return code


def _subject(result: "Audit") -> str:
    if result.run:
        return f"run {result.run}"
    return f"in {result.folder or 'several places'}" + (
        f", a copy of {result.origin}" if result.origin else ""
    )


def _recipients_steps(result: "Audit") -> Iterator[str]:
    if result.state == "failed":
        is_a_copy = result.is_whole and (result.origin or (result.folder or "").startswith("/"))
        yield "fetch those files again, or tell the sender" if is_a_copy else "tell the sender of those files"
    if (found := result.counts["found"]) and not result.deep:
        yield f"add --deep to read the {format_count(found, 'file')} whose content was not checked"


def _counts(result: "Audit") -> Iterator[str]:
    for kind, words in _WORDS.items():
        if result.counts[kind] or kind == "verified":
            yield f"{result.counts[kind]:,} {words}"
    if result.newer:
        yield f"{result.newer:,} new at the source since the run began"
    if result.uncounted:
        yield f"{format_count(result.uncounted, 'source')} not recounted"


def _next_steps(result: "Audit", kept: "KeptRun", ledger: "Ledger") -> Iterator[str]:
    run, left = kept.row_in(ledger), result.unexplained
    spoilt = left["missing"] + left["changed"] - result.lost
    if result.lost:
        yield "restore the moved files from a backup or an older version, since their sources are gone"
    if result.replaced_by:  # to repeat this run, or to resume it, would undo the later one
        if spoilt + left["unpublished"] + left["left_out"]:
            yield "publish anew only the files above that name no later run"
        yield kept.command("verify", max(result.replaced_by, key=lambda later: ledger.find(later).id))
    elif spoilt:
        yield "publish those files again, with --overwrite true"
    elif run.state in ("queued", "running") and result.state == "failed":
        yield "verify again once the run has ended"
    elif left["left_out"]:
        yield "publish again; what has arrived is not copied twice"
    elif left["unpublished"] or not result.is_whole:
        yield from filter(None, [kept.next_step()])


def _show(problem: "Discrepancy") -> None:
    print_lines([printable(f"{problem.verdict:<12} {problem.target or problem.source}  ({problem.detail})")])
