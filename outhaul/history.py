"""What earlier runs say about the next: how long it will take, and how much one worker does."""

from outhaul_core.telemetry.predict.publishing import PastRun, worker_rate
from publisher.ledger.ledger import Ledger

RUNS_REMEMBERED = 50

_JOBS = """
    SELECT coalesce(max(json_extract(record, '$.features.largest_bytes')), 0),
        sum(json_extract(record, '$.features.requests')), max(1, count(DISTINCT json_extract(record, '$.worker')))
    FROM traces WHERE run = ? AND job IS NOT NULL
"""


def past_runs(ledger: Ledger) -> list[PastRun]:
    """The latest first. A stream's time is its pipeline's, and a rate limit's is the limit's, so both are left out."""
    runs = [
        run
        for run in reversed(ledger.runs())
        if run.kind == "publish"
        and run.state == "succeeded"
        and not run.is_stream
        and "max_rate" not in run.settings
    ]
    history = []
    for run in runs[:RUNS_REMEMBERED]:
        summary = ledger.summary(run)
        [(largest_bytes, requests, workers)] = ledger.db.all(_JOBS, run.id)
        history.append(
            PastRun(
                summary.copied, summary.skipped, summary.bytes, largest_bytes, requests, workers, run.seconds
            )
        )
    return history


def worker_files_per_s(ledger: Ledger) -> float | None:
    rate = worker_rate(past_runs(ledger))
    return rate.files_per_s if rate else None
