"""What an undo would do, file by file and in sum, and the question whether it should."""

import json
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from outhaul.console import terminal
from outhaul.console.terminal import printable, say
from outhaul.run.undo import Proposal
from outhaul_core.errors import RequestError
from outhaul_core.receipt import Summary
from outhaul_core.units import format_bytes
from outhaul_publisher.ledger.ledger import new_run_id
from outhaul_publisher.ledger.rows import Status
from outhaul_publisher.ledger.undoing import Step

SHOWN_BEFORE_ASKING = 20


@dataclass
class _Sums:
    files: Counter[str]  # by verb
    size: int = 0  # of what is restored
    replaced: int = 0

    def __str__(self) -> str:
        words = "restore {0[restore]:,} ({1}), remove {0[remove]:,}, leave {0[leave]:,} and fail {0[fail]:,}"
        return words.format(self.files, format_bytes(self.size))


def show_dry_run(proposal: Proposal) -> int:
    settings, sums = proposal.settings, _sums_of(proposal)
    if settings.as_json:
        terminal.print_lines([json.dumps(_summary(proposal, sums).to_dict())])
    elif not settings.quiet:
        terminal.print_lines(printable(_line(step)) for step in proposal.steps.left())
    say(f"undoing run {proposal.undone.run} would {sums}", "dry run:", terminal.YELLOW)
    return int(sums.files["fail"] > 0)


def confirm(proposal: Proposal) -> None:
    """Raises unless the answer is yes, or nothing would change."""
    sums, run = _sums_of(proposal), proposal.undone
    if not (sums.files["restore"] or sums.files["remove"]):
        return
    for step in islice(proposal.steps.left(), SHOWN_BEFORE_ASKING):
        say(_line(step))
    if (more := sums.files.total() - SHOWN_BEFORE_ASKING) > 0:
        say(f"and {more:,} more, which --dry-run lists")
    sys.stderr.write(
        printable(f"Undo run {run.run}{f' ({run.name})' if run.name else ''}, and {sums}? [y/N] ")
    )
    sys.stderr.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RequestError("nothing was undone", "answer y, or pass --yes")


def _verb(step: Step) -> str:
    if step.status == Status.SKIPPED:
        return "leave"
    return "fail" if step.refused else "restore" if step.source_etag else "remove"


def _line(step: Step) -> str:
    return f"{_verb(step):<7} {step.target}" + (f"  ({step.note})" if step.note else "")


def _sums_of(proposal: Proposal) -> _Sums:
    sums = _Sums(Counter())
    for step in proposal.steps.left():
        sums.files[verb := _verb(step)] += 1
        if verb == "restore":
            sums.size += step.size
            sums.replaced += bool(step.expect)
    return sums


def _summary(proposal: Proposal, sums: _Sums) -> Summary:
    return Summary(
        run=new_run_id(),
        state="dry-run",
        copied=sums.files["restore"],
        skipped=sums.files["leave"],
        failed=sums.files["fail"],
        bytes=sums.size,
        jobs=0,
        seconds=0.0,
        pending=0,
        pruned=sums.files["remove"],
        name=f"undo of {proposal.undone.run}",
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        labels=(),
        error=None,
        new=sums.files["restore"] - sums.replaced,
        replaced=sums.replaced,
    )
