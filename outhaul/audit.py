"""`verify`, wired: which run, with which settings, and what its verdicts add up to."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from outhaul.configuration import load_settings
from outhaul.placement import worker_config
from outhaul.settings import Settings
from outhaul.wiring import open_reach, run_apart
from outhaul_core.errors import RequestError
from publisher.contents import Kind, Published, Verdict
from publisher.ledger.ledger import Ledger
from publisher.ledger.rows import RunRow
from publisher.verification import Verification

PROBLEMS_KEPT = 1000


class Problem(NamedTuple):
    verdict: Kind
    source: str
    target: str
    detail: str


@dataclass
class Audit:
    run: str
    deep: bool
    is_whole: bool  # the receipt names every file that was asked for
    counts: Counter[Kind] = field(default_factory=Counter)
    problems: list[Problem] = field(default_factory=list)

    @property
    def state(self) -> str:
        if not self.is_whole or self.counts["missing"] + self.counts["changed"] + self.counts["unpublished"]:
            return "failed"
        return "inconclusive" if self.counts["unverifiable"] else "passed"

    def as_json(self) -> dict[str, Any]:
        head = {"run": self.run, "state": self.state, "deep": self.deep, "complete": self.is_whole}
        counts: dict[str, int] = {kind: self.counts[kind] for kind in get_args(Kind)}
        return {**head, **counts, "problems": [problem._asdict() for problem in self.problems]}


def audit(
    ledger: Ledger,
    wanted: str | None,
    deep: bool,
    given: Mapping[str, Any],
    warn: Callable[[str], None],
    tell: Callable[[Problem], None],
) -> Audit:
    """`tell` hears of every problem, and the result keeps the first thousand."""
    run = ledger.find_publish(wanted, "verify")
    settings = _settings_for(run, given, warn)
    result = Audit(run.run, deep, bool(run.input_closed and run.planning_ended))

    def count(row: Published, verdict: Verdict) -> None:
        result.counts[verdict.kind] += 1
        if verdict.kind not in ("verified", "left_alone"):
            problem = Problem(verdict.kind, row.source, row.target, verdict.detail)
            tell(problem)
            if len(result.problems) < PROBLEMS_KEPT:
                result.problems.append(problem)

    async def verify() -> None:
        async with contextlib.aclosing(open_reach(settings, warn)) as reach:
            await Verification(ledger, run, reach, deep, count).run()

    run_apart(verify())
    return result


def _settings_for(run: RunRow, given: Mapping[str, Any], warn: Callable[[str], None]) -> Settings:
    settings = load_settings(given, warn, run.settings)
    planned = run.settings["stores"][0]
    if worker_config(settings).identities[0] != planned and "endpoint_url" not in given:
        raise RequestError(
            f"run {run.run} was published to {planned}, but the settings here lead to another store",
            "unset AWS_ENDPOINT_URL, or name the store with --endpoint-url",
        )
    # The store itself is asked, not a mount's cache of it.
    return settings.model_copy(update={"engine": "native"}) if settings.engine == "fusion" else settings
