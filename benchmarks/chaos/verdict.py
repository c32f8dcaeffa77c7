"""What a storm did, and whether the store, the ledger and Redis are as promised after it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.standin.client import StandIn
from outhaul.demo.servers import RedisServer
from outhaul_publisher.ledger.ledger import Ledger


@dataclass
class Verdict:
    seconds: float
    blows: Counter[str]
    failed_requests: Counter[str]
    requests: int
    found: dict[str, int] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def expect(self, holds: bool, fault: str) -> None:
        if not holds:
            self.faults.append(fault)

    def expect_none(self, what: str, count: int) -> None:
        self.found[what] = count
        self.expect(count == 0, f"{what}: {count:,}")

    def __str__(self) -> str:
        failed = self.failed_requests.total()
        share = f"{failed:,} of {self.requests:,} requests failed ({failed / max(1, self.requests):.1%})"
        sections = {"injected": self.blows, share: self.failed_requests, "found": self.found}
        lines = []
        for title, counts in sections.items():
            lines += [f"  {title}", *(f"    {count:>9,}  {what}" for what, count in counts.items())]
        ending = f"FAILED: {'; '.join(self.faults)}" if self.faults else "passed"
        return "\n".join([*lines, f"  {ending}, in {self.seconds:.0f} s"])


def audit(
    verdict: Verdict,
    s3: StandIn,
    redis: RedisServer,
    folder: Path,
    mode: str,
    work: str,
    kept: str,
    results: str,
) -> None:
    """`kept` is a clone of what `work` held at the start."""
    with Ledger(folder / ".outhaul") as ledger:
        [run] = ledger.runs()
        rows, summary = list(ledger.receipt(run)), ledger.summary(run)
        lost_attempts = sum("lost" in (record.features or {}) for record in ledger.trace(run))
    comparison, wanted, published = s3.compare(kept, results), s3.objects(kept), s3.objects(results)
    done = "moved" if mode == "move" else "copied"
    receipted = Counter(row.target.removeprefix(results) for row in rows if row.status == done)
    etags = {results + key: each.etag for key, each in published.items()}
    sources_left = len(s3.keys(work))

    verdict.found |= {"files right": comparison.matched, "attempts lost and sent again": lost_attempts}
    verdict.expect_none("files lost", len(comparison.missing))
    verdict.expect_none("files wrong or unasked for", len(comparison.wrong) + len(comparison.extra))
    verdict.expect_none("files written twice", len(s3.writes(results, at_least=2)))
    verdict.expect_none("files counted twice", len(rows) - len({row.target for row in rows}))
    verdict.expect_none(f"files not receipted as {done}", len(wanted.keys() - receipted.keys()))
    verdict.expect_none(
        "receipts with a wrong ETag",
        sum((row.target_etag or "").strip('"') != etags.get(row.target) for row in rows),
    )
    if mode == "move":
        verdict.expect_none("sources left", sources_left)
    else:
        verdict.expect_none("sources deleted", len(wanted) - sources_left)
    verdict.expect_none("uploads left open", len(s3.uploads()))
    verdict.expect_none("keys left in Redis", len(redis.client.keys("outhaul:run:*")))
    verdict.expect_none("copies by a head", s3.count(["CopyObject", "UploadPartCopy"], access_key="head"))
    verdict.expect_none("tracebacks", sum(log.read_text().count("Traceback") for log in folder.glob("*.log")))
    totals = summary.copied, summary.bytes
    verdict.expect(
        totals == (len(wanted), sum(each.size for each in wanted.values())), f"the summary is off: {summary}"
    )
