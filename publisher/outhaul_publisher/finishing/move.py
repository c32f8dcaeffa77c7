"""The second phase of a move. A source goes only if its targets hold it, and it has not changed."""

import os

from outhaul_core import urls
from outhaul_core.errors import Shortfall, StoreError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_core.units import format_count
from outhaul_publisher.gate import DELETED_AT_ONCE, Gate
from outhaul_publisher.ledger.moves import Moves
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import Copied
from outhaul_publisher.lookup.objects import look_up
from outhaul_publisher.planning.links import Links
from outhaul_publisher.task_group import for_each

BATCHES_AT_ONCE = 8


class Move:
    def __init__(self, plan: Plan, stores: PacedStores) -> None:
        self._plan, self._moves, self._stores = plan, Moves(plan), stores
        self._links, self._gate = Links(stores), Gate(plan, stores)

    async def finish(self) -> None:
        await for_each(self._moves.copied(DELETED_AT_ONCE, "target"), self._confirm_targets, BATCHES_AT_ONCE)
        self._gate.claims.survey(with_sources=False)
        self._moves.find_needed_sources()
        await for_each(self._moves.copied(DELETED_AT_ONCE, "source"), self._delete, BATCHES_AT_ONCE)
        self._remove_emptied_folders()
        count, example = self._moves.left_behind()
        if count:
            advice = "the receipt names each, and resume tries again"
            warn(Shortfall(f"{count:,} copied, but with the {example}; {advice}"))
        count, example = self._moves.skipped()
        if count:
            why = "since --overwrite leaves the target alone"
            warn(Shortfall(f"{format_count(count, 'source')} not moved, {why}, such as {example}"))

    async def _confirm_targets(self, batch: list[Copied]) -> None:
        found = await look_up(self._stores.target, [row.target for row in batch])
        self._moves.fail({row.id: why for row in batch if (why := await self._gate.doubt_about(row, found))})

    async def _delete(self, batch: list[Copied]) -> None:
        copies = {row.link or row.source: row for row in batch}
        kept = {
            url: "another of its transfers has not succeeded" for url in copies if self._moves.is_needed(url)
        }
        # Looked up first, since some stores ignore the condition on a delete.
        found = await look_up(self._stores.source, copies.keys() - kept.keys())
        kept |= {url: str(error) for url, error in found.items() if isinstance(error, StoreError)}
        there = [entry for url, entry in found.items() if isinstance(entry, Entry) and entry.url == url]
        links = await self._links.among([entry for entry in there if copies[entry.url].link])
        no_longer_links = {url for url, *_ in there if copies[url].link and links.get(url, True) is not None}
        kept |= dict.fromkeys(no_longer_links, "it has changed since it was copied")
        kept |= await self._gate.delete_sources([entry for entry in there if entry.url not in kept], copies)
        self._moves.settle({row.id: kept.get(row.link or row.source) for row in batch})

    def _remove_emptied_folders(self) -> None:
        """Of a directory that was named itself, and not by its contents: those whose files or self moved."""
        if not (roots := set(self._moves.local_directories())):
            return
        left = set(map(urls.folder, self._moves.local_sources_gone()))
        for target, source in self._plan.folders().items():
            if source and (os.path.isdir(target) or not urls.is_local(target)):
                left.add(source)
        emptied = set[str]()
        for folder in left:
            above = urls.with_parents(folder[:-1])
            outermost = max((index for index, path in enumerate(above) if path in roots), default=-1)
            emptied.update(above[: outermost + 1])
        self._gate.remove_empty(emptied)
