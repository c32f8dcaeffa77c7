"""`outhaul verify`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened, run_argument
from outhaul.console import terminal
from outhaul.console.terminal import print_lines, printable, say
from outhaul.settings.fields import CONNECTING, Settings
from outhaul.settings.load import Flags, load_settings
from outhaul_core.errors import RequestError, warn
from outhaul_core.units import format_count

if TYPE_CHECKING:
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


@click.command(cls=Command, settings=["state_dir", "as_json", "max_rate", "stall_timeout", *CONNECTING])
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
    from outhaul.operations.verify import audit, audit_delivery

    settings = load_settings(Flags(flags))
    tell = (lambda _: None) if settings.as_json else _show
    if url is None:
        with opened(flags) as (ledger, _):
            result = audit(ledger, run, deep, Flags(flags), tell)
            steps = list(_next_steps(result, ledger, settings))
    elif run is None:
        result = audit_delivery(url, deep, settings, tell)
        steps = list(_recipients_steps(result))
    else:
        raise RequestError("a run and --from each say what to verify", "give only one")
    if settings.as_json:
        print_lines([json.dumps(result.as_json())])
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


def _next_steps(result: "Audit", ledger: "Ledger", settings: Settings) -> Iterator[str]:
    from outhaul.run.advice import Standing, command

    run, left = ledger.find(result.run), result.unexplained
    spoilt = left["missing"] + left["changed"] - result.lost
    if result.lost:
        yield "restore the moved files from a backup or an older version, since their sources are gone"
    if result.replaced_by:  # to repeat this run, or to resume it, would undo the later one
        if spoilt + left["unpublished"] + left["left_out"]:
            yield "publish anew only the files above that name no later run"
        yield command(["verify", max(result.replaced_by, key=lambda later: ledger.find(later).id)], settings)
    elif spoilt:
        yield "publish those files again, with --overwrite true"
    elif run.state == "running" and result.state == "failed":
        yield "verify again once the run has ended"
    elif left["left_out"]:
        yield "publish again; what has arrived is not copied twice"
    elif left["unpublished"] or not result.is_whole:
        yield from filter(None, [Standing.of(ledger, run).next_step(settings)])


def _show(problem: "Discrepancy") -> None:
    print_lines([printable(f"{problem.verdict:<12} {problem.target or problem.source}  ({problem.detail})")])
