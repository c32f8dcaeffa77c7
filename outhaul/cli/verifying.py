"""`outhaul verify`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from outhaul.cli import terminal
from outhaul.cli.flags import Given, with_flags
from outhaul.cli.options import ACCESS, CONNECTION
from outhaul.cli.records import Run, opened
from outhaul.cli.terminal import print_lines, printable, say

if TYPE_CHECKING:
    from outhaul.audit import Problem
    from publisher.contents import Kind

# The exit code and the colour of each state.
_ENDINGS = {"passed": (0, terminal.GREEN), "failed": (1, terminal.RED), "inconclusive": (3, terminal.YELLOW)}
_WORDS: dict["Kind", str] = {
    "verified": "verified",
    "left_alone": "left alone and not compared",
    "missing": "missing",
    "changed": "changed",
    "unpublished": "never published",
    "unverifiable": "unverifiable",
}


@with_flags(["state_dir", "as_json", "max_rate", "stall_timeout"], CONNECTION, ACCESS)
def verify(
    run: Run = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Read every target, and compare its content. This downloads it.")
    ] = False,
    *,
    given: Given,
) -> int:
    """Compare a run's receipt with what the target holds now.

    Exits 1 if a file is missing, changed or was never published, and 3 if one cannot be checked.

    Examples:
      outhaul verify
      outhaul verify nightly --deep --json
    """
    from outhaul.audit import audit

    with opened(given) as (ledger, settings):
        result = audit(
            ledger, run, deep, given, terminal.warn, (lambda _: None) if settings.as_json else _show
        )
    if settings.as_json:
        print_lines([json.dumps(result.as_json())])
    code, colour = _ENDINGS[result.state]
    counts = ", ".join(
        f"{result.counts[kind]:,} {words}"
        for kind, words in _WORDS.items()
        if result.counts[kind] or kind == "verified"
    )
    say(f"{counts} (run {result.run}, by {'content' if deep else 'listing'})", f"{result.state}:", colour)
    if not result.is_whole:
        terminal.show_error("the run has not planned all of its input, so its receipt may lack files")
    if result.counts["unpublished"] or not result.is_whole:
        from outhaul.cli.summaries import resume_command

        say(resume_command(result.run, settings), "next:", terminal.YELLOW)
    if result.counts["missing"] or result.counts["changed"]:
        say("publish those files again, with --overwrite true", "next:", terminal.YELLOW)
    return code


def _show(problem: "Problem") -> None:
    print_lines([printable(f"{problem.verdict:<12} {problem.target or problem.source}  ({problem.detail})")])
