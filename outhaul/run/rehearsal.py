"""The looks that workers would take, for a dry run's head to take itself. They write and download nothing."""

import contextlib

from outhaul_core import urls
from outhaul_core.errors import StoreError
from outhaul_core.jobs import AttemptId, Job, Outcome, Terms, Transfer
from outhaul_core.request import WriteOptions
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.s3.responses import AMAZON
from outhaul_core.storage.streaming import STRETCH_BYTES
from outhaul_publisher.instructions import Settle
from outhaul_publisher.ledger.digests import Undigested, keep_digests
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.progress import Progress
from outhaul_publisher.task_group import for_each
from outhaul_workers.execution import compare, sums
from outhaul_workers.execution.context import AttemptContext, StepContext
from outhaul_workers.execution.memory import MemoryLimit

AT_ONCE = 1000


class Rehearsal(AttemptContext):
    def __init__(self, plan: Plan, terms: Terms, stores: PacedStores) -> None:
        options = dict[int, WriteOptions](plan.options.by_id)
        job = Job.model_construct(terms=terms, attempt=AttemptId(0, 0), kind="copy", options=options)
        super().__init__(job, stores.stores, stores.pacers, MemoryLimit())
        self._plan, self._heads_stores, self._algorithm = plan, stores, terms.sums
        self._skips: dict[Transfer, Outcome] = {}
        self.bytes_to_hash = self.reads_to_hash = 0

    def source(self, url: str, is_urgent: bool = False) -> PacedStore:
        return self._heads_stores.source(url)

    def target(self, url: str, is_urgent: bool = False) -> PacedStore:
        return self._heads_stores.target(url)

    async def settle_skips(self) -> None:
        """Of the files whose targets a worker would examine, and find right."""
        progress, skips = Progress(self._plan), self._skips
        while batch := progress.next_small(AT_ONCE) or [each for each, _ in progress.next_large(AT_ONCE)]:
            await for_each((each for each in batch if each.examine), self._examine, AT_ONCE)
            if not skips:
                continue
            with self._plan.db.transaction():
                progress.settle(Settle(0, [*skips.values()], [*skips], in_parts=False))
                if self._algorithm:
                    learnt = ((each.target, self.digests.pop(each.id, "")) for each in skips)
                    keep_digests(self._plan, self._algorithm, learnt)
            skips.clear()

    async def count_hashing(self) -> None:
        """What jobs would read for the digests of a sums file."""
        undigested = self._algorithm and Undigested(self._plan, self._algorithm)
        while undigested and (batch := list(undigested.next_planned(AT_ONCE))):
            await for_each(batch, self._count, AT_ONCE)

    async def _examine(self, transfer: Transfer) -> None:
        step = StepContext(self, transfer)
        if step.options.mode != "move" and step.options.overwrite in (None, "standard"):
            with contextlib.suppress(StoreError):
                if outcome := await compare.examine(step):
                    self._skips[transfer] = outcome

    async def _count(self, file: tuple[Transfer, bool, bool]) -> None:
        transfer, is_pending, in_parts = file
        step, size = StepContext(self, transfer), transfer.size
        is_heeded = urls.is_local(transfer.target) or step.target.store.server == AMAZON
        is_stored = is_heeded and step.options.checksum_algorithm == step.sums
        if is_pending and not in_parts and (is_stored or not step.is_within_one_store):
            return  # the copy itself gives the digest
        if not (is_pending and urls.is_local(transfer.target)):
            with contextlib.suppress(StoreError):
                found = await sums.find(step, has_target=not is_pending)
                size = found.entry.size if isinstance(found, sums.Unread) else 0
        self.bytes_to_hash += size
        self.reads_to_hash += -(-size // STRETCH_BYTES)
