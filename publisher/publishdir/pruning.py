"""Pruning what Nextflow would have deleted before it copied a directory, and nothing of this run's."""

import contextlib
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from datetime import UTC, datetime

from outhaul_core import urls
from outhaul_core.storage.store import Entry
from publisher.finishing.pruning import Pruner
from publisher.ledger.outputs import Outputs
from publisher.ledger.plan import Plan
from publisher.reach import Reach


class OutputPruner(Pruner):
    def __init__(self, plan: Plan, reach: Reach, spared: Sequence[str], warn: Callable[[str], None]) -> None:
        super().__init__(plan, reach, spared, warn)
        self._outputs = Outputs(plan)
        self._owed = self._outputs.folders_to_prune()
        self._unpruned: list[str] = []

    @property
    def is_asked_for(self) -> bool:
        return bool(self._owed)

    async def prune(self, for_real: bool = True) -> None:
        for since, folders in self._owed.items():
            self._began, self._to_prune = since, folders
            await super().prune(for_real)
            self._outputs.mark_pruned(each for each in folders if not each.startswith(tuple(self._unpruned)))

    async def _prune(self, folder: str, for_real: bool) -> bool:
        if urls.is_local(folder) and os.path.realpath(folder) != folder[:-1]:
            return True  # Nextflow has put a link there since, and it leads into a task's folder
        # Found first, since pruning a folder makes it look new.
        old_folders = self._old_folders_in(folder) if urls.is_local(folder) else []
        if not await super()._prune(folder, for_real):
            self._unpruned.append(folder)
            return False
        for path in old_folders:
            with contextlib.suppress(OSError):  # it holds something
                os.rmdir(path)
        return True

    async def _stale(self, folder: str) -> AsyncGenerator[list[Entry]]:
        """An object with the folder's name goes first, since MinIO lists nothing beneath one."""
        name = folder[:-1]
        is_needed = self._plan.owned([name]) or self._db.value("SELECT 1 FROM read WHERE url = ?", name)
        namesake = None if is_needed or urls.is_local(name) else await self._reach.target(name).stat(name)
        if namesake and not self._is_spared(namesake.entry, self._spared):
            yield [namesake.entry]
        async with contextlib.aclosing(super()._stale(folder)) as batches:
            async for batch in batches:
                yield batch

    def _old_folders_in(self, folder: str) -> list[str]:
        return [
            path
            for path, _, _ in os.walk(folder, topdown=False)
            if path != folder
            and urls.is_text(path)
            and not (self._has_changed(path) or self._outputs.is_bypassed(path + "/"))
        ]

    def _is_spared(self, entry: Entry, own_files: Sequence[str]) -> bool:
        return (
            super()._is_spared(entry, own_files)
            or self._outputs.is_bypassed(entry.url)
            or (urls.is_local(entry.url) and self._has_changed(entry.url))
        )

    def _has_changed(self, path: str) -> bool:
        """Since the run began. A file that was moved or linked here keeps its old date, but not its ctime."""
        try:
            return datetime.fromtimestamp(os.lstat(path).st_ctime, UTC).isoformat() > self._began
        except OSError:
            return True
