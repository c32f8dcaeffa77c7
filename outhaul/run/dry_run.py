"""`--dry-run`: the real planner, into a ledger that is thrown away."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from outhaul.run.estimates import estimate_time
from outhaul.run.hooks.earlier_records import EarlierRecords
from outhaul.run.inputs import RunValidator
from outhaul.run.rehearsal import Rehearsal
from outhaul.run.result import Result
from outhaul.run.start import option_table, own_files, rules_of, stored_form, terms_of, with_stores
from outhaul.settings.fields import Settings
from outhaul.state.url import StateUrl
from outhaul_core.errors import RequestError, Warnings, under_strict
from outhaul_core.executor import JOBS_PER_WORKER, Capacity
from outhaul_core.jobs import Opened, Outcome, PartCopied, PartCopy, Report, transfer_of
from outhaul_core.request import Request
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import WrittenPart
from outhaul_publisher.finishing import finish
from outhaul_publisher.inputs.validation import take_whole
from outhaul_publisher.instructions import Dispatch, Supply
from outhaul_publisher.ledger.database import FILE_NAME, state_folder
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.progress import Progress
from outhaul_publisher.planning.collisions import Collisions
from outhaul_publisher.planning.planner import Planner
from outhaul_publisher.scheduling.coordinator import Coordinator, Rules
from outhaul_telemetry.predict.publish_time import Workload

# S3 Standard in us-east-1, in dollars a request. Bytes within a region are free.
WRITE_PRICE, READ_PRICE = 0.005 / 1000, 0.0004 / 1000


@dataclass(frozen=True, kw_only=True)
class DryRun(Result):
    """The counts are of what would happen. `refused` are among the `failed`, and would stop the whole run."""

    refused: int
    requests: int
    price_usd: float
    estimated_seconds: float | None
    estimate_note: str
    sums_bytes: int | None = None  # what jobs would read for the digests of `sums`

    def prunable(self) -> Iterator[str]:
        with Ledger(self._folder) as ledger:
            yield from (url for url, _, _ in ledger.pruned(ledger.find(self.run)))


def run_dry(settings: Settings, requests: Iterable[Request], warnings: Warnings) -> DryRun:
    scratch, folder = tempfile.TemporaryDirectory(prefix="outhaul-"), state_folder(settings.state_dir)
    workers, shortfalls = settings.workers or 1, warnings.shortfalls if settings.strict else []

    async def plan_all(stores: PacedStores) -> tuple[PacedStores, Rehearsal]:
        await stores.make_contact(plan.buckets("source"), plan.buckets("target"))
        if settings.state_url:
            records = EarlierRecords(stack.enter_context(StateUrl(settings)))
            stack.enter_context(records.opened)
            await records.consult(plan)
            if plan.options.has_prunes:
                await records.learn_of_moves(plan)
        planner = Planner(Collisions(plan, stores, rules_of(settings, stores).parts, is_dry=True))
        await planner.plan_all()
        planner.warn_of_unmatched()
        if shortfalls:
            raise RequestError(under_strict(shortfalls))
        rehearsal = Rehearsal(plan, terms_of(settings, plan.run.run), stores)
        await rehearsal.settle_skips()
        await rehearsal.count_hashing()
        await finish.prune(plan, stores, own_files(settings, folder), for_real=False)
        return stores, rehearsal

    with Ledger(Path(scratch.name)) as ledger, contextlib.ExitStack() as stack:
        earlier = stack.enter_context(Ledger(folder)) if (folder / FILE_NAME).exists() else ledger
        begin = new_run_id(), settings.run_name, stored_form(settings)
        validated = map(RunValidator(settings).validate, requests)
        plan = take_whole(ledger, validated, option_table(settings), begin, earlier)
        stores, rehearsal = with_stores(settings, plan_all)
        counts, (jobs, writes) = plan.counts, _play_jobs(plan, rules_of(settings, stores), workers)
        largest, large, refused = plan.totals()
        reads = stores.requests - stores.pages + 2 * large + rehearsal.reads_to_hash
        work = Workload(
            counts.pending, counts.skipped, counts.pending_bytes, largest, writes + 2 * large, workers
        )
        estimate = estimate_time(earlier, plan, work)
        new, replaced = ledger.count_changes(plan.run, with_pending=True)
        summary = replace(
            ledger.summary(plan.run),
            state="dry-run",
            copied=counts.copied + counts.pending,
            bytes=counts.bytes + counts.pending_bytes,
            pending=0,
            new=new,
            replaced=replaced,
            jobs=jobs,
            error=under_strict(shortfalls) if shortfalls else None,
        )
    return DryRun(
        **vars(summary),
        warnings=tuple(warnings.kept),
        refused=refused,
        requests=writes + stores.pages + reads,
        price_usd=round((writes + stores.pages) * WRITE_PRICE + reads * READ_PRICE, 6),
        estimated_seconds=estimate.seconds and round(estimate.seconds, 2),
        estimate_note=estimate.reason or f"from {estimate.runs} earlier runs",
        sums_bytes=rehearsal.bytes_to_hash if settings.sums else None,
        _folder=Path(scratch.name),
        _scratch=scratch,
    )


def _play_jobs(plan: Plan, rules: Rules, workers: int) -> tuple[int, int]:
    """How many jobs and write requests the real coordinator makes, where every step succeeds at once."""
    progress = Progress(plan)
    coordinator = Coordinator(replace(rules, batch=replace(rules.batch, wait_s=0)), itertools.count(1))
    coordinator.hear(Capacity(workers, workers * JOBS_PER_WORKER), 0)
    jobs, writes, to_come = 0, 0, plan.counts.pending
    while to_come or not coordinator.is_idle:
        small = progress.next_small(20_000 - coordinator.small_waiting)
        large = progress.next_large(20_000 - coordinator.large_held)
        to_come -= len(small) + len(large)
        coordinator.hear(Supply(small, large, to_come), 0)
        for dispatch in coordinator.tick(0):
            if isinstance(dispatch, Dispatch):
                jobs, writes = jobs + 1, writes + len(dispatch.steps)
                coordinator.hear(_success_of(dispatch), 0)
    return jobs, writes


def _success_of(dispatch: Dispatch) -> Report:
    report = Report(attempt=dispatch.attempt, final=True)
    for step in dispatch.steps:
        number = transfer_of(step).id
        if isinstance(step, PartCopy):
            report.parts.append(PartCopied(number, "", WrittenPart(step.part.number, ""), 1, 0))
        elif dispatch.kind == "open":
            report.opened.append(Opened(number, "", 1, 1, 0))
        else:
            report.outcomes.append(Outcome(number, "copied"))
    return report
