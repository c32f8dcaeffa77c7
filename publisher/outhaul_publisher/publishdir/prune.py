"""Pruning what Nextflow would have deleted before it copied a directory, and nothing of this run's."""

import contextlib
import os
from collections.abc import AsyncGenerator, Sequence

from outhaul_core import urls
from outhaul_core.errors import Fault, passing_over
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.finishing.prune import Pruner
from outhaul_publisher.ledger.outputs import Outputs
from outhaul_publisher.ledger.plan import Plan


class OutputPruner(Pruner):
    def __init__(self, plan: Plan, stores: PacedStores, spared: Sequence[str]) -> None:
        super().__init__(plan, stores, spared)
        self._outputs = Outputs(plan)
        self._owed = self._outputs.folders_to_prune()
        self._unpruned: set[str] = set()

    @property
    def is_asked_for(self) -> bool:
        return bool(self._owed)

    async def prune(self, for_real: bool = True) -> None:
        for since, folders in self._owed.items():
            self._began, self._to_prune = since, folders
            await super().prune(for_real)
            pruned = (each for each in folders if self._unpruned.isdisjoint(urls.with_parents(each[:-1])))
            self._outputs.mark_pruned(pruned)

    async def _prune(self, folder: str, for_real: bool) -> bool:
        if urls.is_local(folder) and os.path.realpath(folder) != folder[:-1]:
            return True  # Nextflow has put a link there since, and it leads into a task's folder
        if not (is_pruned := await super()._prune(folder, for_real)):
            self._unpruned.add(folder[:-1])
        return is_pruned

    async def _stale(self, folder: str) -> AsyncGenerator[list[Entry]]:
        """An object with the folder's name goes first, since MinIO lists nothing beneath one."""
        name = folder[:-1]
        may_be_stale = not urls.is_local(name) and self._gate.unclaimed(
            [Entry(name, 0, "", "")], self._spared
        )
        namesake = None
        with passing_over(Fault.DENIED):  # a role for the folder alone
            namesake = await self._stores.target(name).stat(name) if may_be_stale else None
        if namesake and not self._is_spared(namesake.entry):
            yield [namesake.entry]
        async with contextlib.aclosing(super()._stale(folder)) as batches:
            async for batch in batches:
                yield batch

    def _only_copies(self, stale: Sequence[Entry]) -> set[str]:
        """The pipeline asked for the directory to be replaced, however it came to be there."""
        return set()

    def _is_spared(self, entry: Entry) -> bool:
        return super()._is_spared(entry) or self._outputs.is_bypassed(entry.url)

    def _keeps_folder(self, folder: Entry) -> bool:
        return not urls.is_local(folder.url)
