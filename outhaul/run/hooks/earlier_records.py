"""The checkpoints of earlier runs at `--state-url`, as proof for a head whose own ledger lacks them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from outhaul.run.hooks.checkpoints import SUFFIX, reach_marks, scratch_in, unpack
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, warn
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.store import ObjectInfo
from outhaul_publisher.head import Head, Hook
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.lookup.listing import walk

MOST_LOOKED_AT, LOOKS_AT_ONCE = 512, 64
MOST_READ = 8


class EarlierRecords(Hook):
    def __init__(self, state_url: str) -> None:
        self._place = urls.as_folder(state_url)
        self.opened = contextlib.ExitStack()

    async def before_planning(self, head: Head) -> None:
        if not head.plan.run.is_nextflow:  # publishDir's rules are not about proof
            await self.consult(head.plan, head.stores)

    async def jobs_ended(self, head: Head) -> None:
        self.opened.close()

    async def consult(self, plan: Plan, stores: PacedStores) -> None:
        """Without them files are compared or copied again, so no fault here stops the run."""
        store = stores.target(self._place)
        try:
            for info in [each async for each in self._worth_reading(plan, store)]:
                await self._read(plan, store, info)
        except OuthaulError as error:
            warn(f"the checkpoints of earlier runs are not used as proof: {error.message}")

    async def _read(self, plan: Plan, store: PacedStore, info: ObjectInfo) -> None:
        try:
            scratch = self.opened.enter_context(scratch_in(plan.ledger.folder, plan.run.run))
            await unpack(store, info, scratch)
            plan.earlier.consult(self.opened.enter_context(Ledger(scratch)))
        except (OuthaulError, OSError) as error:
            why = error.message if isinstance(error, OuthaulError) else error
            warn(f"the checkpoint {info.entry.url} is not used as proof: {why}")

    async def _worth_reading(self, plan: Plan, store: PacedStore) -> AsyncIterator[ObjectInfo]:
        """The latest whose targets may be this run's, back to one that had these requests and succeeded."""
        ours, count = reach_marks(plan), 0
        async for info in self._latest_first(store):
            run, theirs = urls.name(info.entry.url).removesuffix(SUFFIX), info.metadata
            shorter, longer = sorted((ours["targets"], theirs.get("targets", "")), key=len)
            if run == plan.run.run or not longer.startswith(shorter):
                continue
            if not plan.earlier.has_run(run):
                count += 1
                yield info
            is_alike = ours["requests"] == theirs.get("requests") and theirs.get("state") == "succeeded"
            if is_alike or count == MOST_READ:
                return

    async def _latest_first(self, store: PacedStore) -> AsyncIterator[ObjectInfo]:
        listed = [
            (entry.modified, entry.url)
            async for stretch in walk(store, self._place)
            for entry in stretch.entries
            if entry.url.endswith(SUFFIX)
        ]
        latest = [url for _, url in sorted(listed, reverse=True)[:MOST_LOOKED_AT]]
        for start in range(0, len(latest), LOOKS_AT_ONCE):
            for info in await asyncio.gather(*map(store.stat, latest[start : start + LOOKS_AT_ONCE])):
                if info:
                    yield info
