"""Working out an undo's steps, or refusing it. Nothing is written."""

from collections.abc import Iterable, Sequence

from outhaul_core.errors import RequestError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.s3.versions import Version
from outhaul_core.storage.store import Entry
from outhaul_core.units import format_count
from outhaul_publisher.ledger.changes import changes_of, other_runs_at
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import OptionTable, Plan
from outhaul_publisher.ledger.rows import RunRow, Status
from outhaul_publisher.ledger.undoing import Step, Steps
from outhaul_publisher.lookup.versions import COMPARED_AT_ONCE, Buckets, has_bytes_of, histories_of
from outhaul_publisher.task_group import for_each
from outhaul_publisher.undo.decision import HIDDEN, Key
from outhaul_publisher.undo.moved import only_copies_among

KEYS_AT_ONCE = 5000


async def survey(ledger: Ledger, run: RunRow, stores: PacedStores) -> Steps:
    buckets, steps = Buckets(stores), Steps(ledger, run.run)
    for root in Plan(ledger, run, OptionTable("")).buckets("target"):
        await buckets.demand_versions(root)
    if left := ledger.count_left_to_nextflow(run):
        warn(f"Nextflow published {format_count(left, 'output')} by itself, which an undo leaves as they are")
    for changes in changes_of(ledger, run, KEYS_AT_ONCE):
        url, own = changes[0].url, changes[0].own
        if own and not await buckets.keep_versions(url):
            if own != "marker":  # which goes all the same
                steps.add([Step(url, Status.SKIPPED, 0, "", "", note="it is not on a versioned bucket")])
            continue
        await buckets.demand_versions(url)
        skew_s = (await buckets.versioning_at(url)).skew_s
        names = [change.url for change in changes]
        histories, others = await histories_of(stores.target(url), names), other_runs_at(ledger, run, names)
        keys = (Key(each, histories[each.url], others[each.url], run.started, skew_s) for each in changes)
        steps.add(decided := await _decide(keys, stores))
        for target, source in (await only_copies_among(decided, ledger, stores)).items():
            raise RequestError(
                f"{source} was moved to {target}, and after an undo it would exist nowhere",
                "copy the moved files back to their sources, and undo again",
            )
    steps.keep_false_markers_away()
    if not steps.has_files():
        warn(f"run {run.run} has no change to a file to take back; `outhaul runs` lists the earlier runs")
    return steps


async def _decide(keys: Iterable[Key], stores: PacedStores) -> Sequence[Step]:
    steps: list[Step | None] = []

    async def look_closer(key: Key) -> None:
        change, alike = key.change, list[Version]()
        if key.is_unlisted and await stores.target(change.url).stat(change.url):
            return steps.append(key.fail(HIDDEN))
        model = key.written or Entry(change.source, change.size, change.etag, "")
        for suspect in key.suspects():
            if not await has_bytes_of(stores, suspect, model):
                break
            alike.append(suspect)
        return steps.append(key.decide(alike))

    in_doubt = []
    for key in keys:
        if key.is_unlisted or key.suspects():
            in_doubt.append(key)
        else:
            steps.append(key.decide())
    await for_each(in_doubt, look_closer, COMPARED_AT_ONCE)
    return [step for step in steps if step]
