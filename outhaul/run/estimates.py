"""What earlier runs say about the next: how long it will take, and how much one worker does."""

from itertools import islice

from outhaul_core import urls
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import RunRow
from outhaul_telemetry.predict.publish_time import (
    MAX_RUNS,
    PastRun,
    TimeEstimate,
    Workload,
    estimate_seconds,
    worker_rate,
)


def estimate_time(earlier: Ledger, plan: Plan, work: Workload) -> TimeEstimate:
    history, settings = runs_like(earlier, plan), plan.run.settings
    if history and plan.run.has_broker and not settings.get("workers"):
        work = work._replace(workers=history[0].work.workers)  # a standing pool is taken to be as it was
    estimate = estimate_seconds(history, work)
    if estimate.seconds and (rate := settings.get("max_rate")):
        return estimate._replace(seconds=max(estimate.seconds, (work.requests or work.copied) / rate))
    return estimate


def worker_files_per_s(plan: Plan) -> float | None:
    return worker_rate(runs_like(plan.ledger, plan))


def runs_like(ledger: Ledger, plan: Plan) -> list[PastRun]:
    """The runs that went from start to end in one go, under the plan's conditions. The latest first."""
    wanted = _conditions(plan.ledger, plan.run)
    alike = (
        _measured(ledger, run)
        for run in reversed(ledger.runs())
        if _set_its_own_pace(run) and _conditions(ledger, run) == wanted
    )
    return list(islice(filter(None, alike), MAX_RUNS))


def _set_its_own_pace(run: RunRow) -> bool:
    """A stream's time is its pipeline's, a rate limit's is the limit's, and a resumed run's is in pieces."""
    held_back = run.is_stream or run.settings.get("max_rate") or run.settings.get("resumed")
    return run.kind == "publish" and run.state == "succeeded" and not held_back


def _conditions(ledger: Ledger, run: RunRow) -> tuple[object, ...]:
    """What must be equal for one run's speed to tell of another's."""
    first = ledger.first_request(run)
    route = list(map(urls.scheme, first)) if first else ["s3", "s3"]  # a stream that has not begun
    engine = run.settings.get("engine", "auto").replace("native", "auto")
    return run.settings.get("stores"), route, engine, run.has_broker, bool(run.settings.get("sums"))


def _measured(ledger: Ledger, run: RunRow) -> PastRun | None:
    jobs = ledger.job_totals(run)
    if jobs.lost_attempts:
        return None
    # This machine adds processes by itself, which a dry run cannot foresee, so it counts as was asked.
    workers = (jobs.workers if run.has_broker else run.settings.get("workers")) or 1
    done = ledger.summary(run)
    work = Workload(done.copied, done.skipped, done.bytes, jobs.largest_bytes, jobs.requests, workers)
    return PastRun(work, run.seconds)
