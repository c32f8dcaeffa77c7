"""The looks that workers would take, for a dry run's head to take itself. They write nothing."""

import contextlib
from collections.abc import Mapping

from outhaul_core.errors import StoreError
from outhaul_core.jobs import AttemptId, Job, Outcome, Terms, Transfer
from outhaul_core.request import WriteOptions
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_workers.execution import compare
from outhaul_workers.execution.context import AttemptContext, StepContext
from outhaul_workers.execution.memory import MemoryLimit


class Rehearsal(AttemptContext):
    def __init__(self, terms: Terms, options: Mapping[int, WriteOptions], head: PacedStores) -> None:
        job = Job.model_construct(terms=terms, attempt=AttemptId(0, 0), kind="copy", options=dict(options))
        super().__init__(job, head.stores, head.pacers, MemoryLimit())
        self._head = head

    def source(self, url: str, is_urgent: bool = False) -> PacedStore:
        return self._head.source(url)

    def target(self, url: str, is_urgent: bool = False) -> PacedStore:
        return self._head.target(url)

    async def skip_of(self, transfer: Transfer) -> Outcome | None:
        """None if the file would be copied, or if only downloading it could tell."""
        step = StepContext(self, transfer)
        if step.options.mode != "move" and step.options.overwrite in (None, "standard"):
            with contextlib.suppress(StoreError):
                return await compare.examine(step)
        return None
