"""Looking many requests up in the order of their names, so that they can be planned in their own.

A page of listing answers for neighbours, and requests in task order are not neighbours: each round of them
would list all that lies between. Only a look made after a request has come ever answers for it.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from outhaul_core import urls
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import RequestRow
from outhaul_publisher.ledger.sightings import Probe, Seen, Sightings, last_request
from outhaul_publisher.lookup.objects import by_list_of_links, look_up
from outhaul_publisher.task_group import for_each

MANY = 32  # requests: fewer, in a stream's lull, are looked up at once and wait for no others
LULL_S = 0.05
LONGEST_BURST_S = 5
NAMES_IN_A_BATCH = 16_000
BATCHES_AT_ONCE = 2


@dataclass
class Lookahead:
    """Of a request and all that have come after it."""

    _plan: Plan
    _stores: PacedStores
    _source_probes: Callable[[RequestRow], list[str]]
    _target_probes: Callable[[RequestRow, str | None], list[str]]  # given its landing, if it is one file

    async def look_from(self, first: int) -> int:
        """Returns the number of the last request that it has looked up."""
        last = await self._end_of_burst() if self._plan.run.is_stream else last_request(self._plan)
        self._sightings = Sightings(self._plan, first, last)
        await for_each(self._sightings.by_source(NAMES_IN_A_BATCH), self._see_sources, BATCHES_AT_ONCE)
        await for_each(self._sightings.by_target(NAMES_IN_A_BATCH), self._see_targets, BATCHES_AT_ONCE)
        return last

    def seen_for(self, requests: Sequence[RequestRow]) -> tuple[Seen, Seen]:
        """At their sources, and at their targets."""
        sides = self._sightings.of(requests[0].id, requests[-1].id)
        for seen in sides if self._plan.run.is_stream else ():
            for url in self._plan.owned(seen):  # an earlier request may have written it since
                del seen[url]
        return sides

    async def _end_of_burst(self) -> int:
        """Each look may list all of a work directory, so requests that pour in wait to share one."""
        last = last_request(self._plan)
        for _ in range(round(LONGEST_BURST_S / LULL_S)):
            await asyncio.sleep(LULL_S)
            earlier, last = last, last_request(self._plan)
            if last - earlier < MANY:
                break
        return last

    async def _see_sources(self, batch: list[tuple[RequestRow, str | None]]) -> None:
        # Files on a disk share no request, and the run may change what lies there.
        remote = [request for request, _ in batch if not urls.is_local(request.source)]
        probes = [(request.id, url) for request in remote for url in self._source_probes(request)]
        found = await look_up(self._stores.source, (url for _, url in probes))
        objects = {url: entry for url, entry in found.items() if url[-1] != "/" and isinstance(entry, Entry)}
        if lists := by_list_of_links(objects.values()):
            found |= await look_up(self._stores.source, lists)
            of_links = ((request.id, urls.folder(request.source) + urls.LIST_OF_LINKS) for request in remote)
            probes += (probe for probe in of_links if probe[1] in lists)
        self._sightings.keep(probes, found, are_targets=False)

        def is_file(source: str) -> bool:
            return source in objects or (urls.is_local(source) and os.path.isfile(source))

        self._sightings.want_targets(
            (request.id, url)
            for request, landing in batch
            if not urls.is_local(request.target)
            for url in self._target_probes(request, landing if is_file(request.source) else None)
        )

    async def _see_targets(self, probes: list[Probe]) -> None:
        found = await look_up(self._stores.target, (url for _, url in probes))
        self._sightings.keep(probes, found, are_targets=True)
