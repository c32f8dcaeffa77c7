"""The steps that end a run, in order. Each returns at once if the ledger shows nothing for it to do."""

from collections.abc import Iterable, Sequence

from outhaul_core.errors import Shortfall, StoreError, warn
from outhaul_core.storage.local.drafts import make_folder
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.paced import PacedStores
from outhaul_core.threads import in_thread
from outhaul_core.units import format_count
from outhaul_publisher.finishing.move import Move
from outhaul_publisher.finishing.prune import Pruner
from outhaul_publisher.gate import LeftDrafts, discard_drafts
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import RunRow, UploadRow
from outhaul_publisher.task_group import for_each

CLOCK_MARGIN_S = 60
UPLOADS_AT_ONCE = 64
TARGETS_AT_ONCE = 10_000


async def tidy_up(plan: Plan, stores: PacedStores) -> StoreError | None:
    """What every run needs once no job is out. Returns the fault of a folder that could not be made."""
    await abort_uploads(plan.ledger, plan.run, stores)
    await _discard_left_drafts(plan)
    # A Nextflow run has made each output's folders before it answered for that output.
    folders = {} if plan.run.is_finished or plan.run.is_nextflow else plan.folders()
    fault = await in_thread(_make_folders, folders) if folders else None
    _warn_of_missing_checksums(plan)
    return fault


async def delete_sources(plan: Plan, stores: PacedStores) -> None:
    """Call it only once the plan is whole. It is safe to cut short, and to repeat."""
    if plan.options.has_moves:
        await Move(plan, stores).finish()
        plan.counts = plan.ledger.count(plan.run)


def asks_to_prune(plan: Plan) -> bool:
    return plan.options.has_prunes and any(each.options.prune for each in plan.directories())


async def note_stale_files(plan: Plan, stores: PacedStores, own_files: Sequence[str]) -> bool:
    """Whether any may be pruned."""
    will_prune = asks_to_prune(plan) and not (plan.run.is_finished or plan.counts.failed)
    return will_prune and await Pruner(plan, stores, own_files).note_stale_files()


async def prune(plan: Plan, stores: PacedStores, own_files: Sequence[str], for_real: bool = True) -> None:
    """Prune where that was asked for, unless a file has failed, and warn of stale files elsewhere.

    Call it only once the plan is whole. Unless `for_real`, it only records what it would delete.
    """
    if plan.run.is_finished:
        return  # what has come to its targets since then is not stale
    if any(each.options.prune or each.may_hold_stale_files for each in plan.directories()):
        pruner = Pruner(plan, stores, own_files)
        if not plan.counts.failed:
            await pruner.prune(for_real)
        await pruner.warn_of_stale_files()


async def abort_uploads(ledger: Ledger, run: RunRow, stores: PacedStores) -> None:
    """Those that the run may have left open are billed, and no listing shows them. No job may be out."""
    errors: list[StoreError] = []

    async def abort(upload: UploadRow) -> None:
        since_s = run.started - CLOCK_MARGIN_S if upload.asks > 1 or not upload.upload_id else None
        try:
            await discard_drafts(stores.target(upload.target), upload.target, upload.upload_id, since_s)
        except StoreError as error:
            errors.append(error)
        else:
            ledger.forget_upload(run, upload.transfer)

    await for_each(ledger.open_uploads(run), abort, UPLOADS_AT_ONCE)
    if errors:
        warn(f"{len(errors):,} multipart uploads may still be open: {errors[0]}")


async def _discard_left_drafts(plan: Plan) -> None:
    """A process that is killed leaves a whole batch of them, which the ledger does not name."""
    if not plan.run.is_finished and plan.has_lost_an_attempt():
        left = LeftDrafts(plan.run.started - CLOCK_MARGIN_S)
        for targets in plan.local_targets(TARGETS_AT_ONCE):
            await in_thread(left.discard, targets)


def _make_folders(targets: Iterable[str]) -> StoreError | None:
    """Empty folders are no transfers, and in no receipt. Returns the first fault, once all were tried."""
    faults = []
    for target in targets:
        try:
            with sorted_faults(f"make the folder {target}"):
                make_folder(target)
        except StoreError as error:
            faults.append(error)
    return faults[0] if faults else None


def _warn_of_missing_checksums(plan: Plan) -> None:
    for algorithm in sorted({each.checksum_algorithm or "" for each in plan.options.by_id.values()} - {""}):
        count, example = plan.without_checksum(algorithm)
        if count:
            warn(
                Shortfall(
                    f"the store gave no {algorithm} checksum for {format_count(count, 'file')}, such as "
                    f"{example}; some, such as MinIO, ignore --checksum-algorithm when they copy"
                )
            )
