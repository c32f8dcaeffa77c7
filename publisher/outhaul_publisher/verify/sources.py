"""A second opinion on a run's plan: its sources, counted anew and held against its rows.

The planner lists in parallel and skips ahead. This shares none of that, so that one fault cannot fool both.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, StoreError
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.recount import RecordedFiles, RecordedRequest
from outhaul_publisher.lookup.listing import in_sequence
from outhaul_publisher.naming import Namer, matcher, with_bytes_escaped
from outhaul_publisher.planning.links import BROKEN_LINK, MAX_HOPS, Links, is_bookkeeping
from outhaul_publisher.task_group import for_each
from outhaul_publisher.verify.local_walk import files_on_disk

AT_ONCE = 16
FILES_IN_A_BATCH = 1000


class RecountListener(NamedTuple):
    """Who hears of what."""

    left_out: Callable[[str, str], None]  # a source and its target
    newer: Callable[[], None]  # a file that came to its source too late for the run
    uncounted: Callable[[str, str], None]  # a source, and why


async def recount(
    recorded: RecordedFiles, stores: PacedStores, spared: Sequence[str], listener: RecountListener
) -> None:
    """`spared` are the run's own files, such as its ledger, which it never publishes."""
    contacts: dict[str, asyncio.Task[None]] = {}

    async def count(request: RecordedRequest) -> None:
        if request.is_renamed:
            return listener.uncounted(request.source, "save_as chose its files")
        try:
            if stores.fence:  # a disk is walked with no request
                stores.fence(request.source)
            # A source that is away must cost seconds, and not the patience that a publish has.
            if (bucket := urls.root(request.source)) not in contacts:
                contacts[bucket] = asyncio.create_task(stores.make_contact([bucket], ()))
            await contacts[bucket]
            one = _Recount(request, recorded, stores, spared, listener)
            await (one.on_disk() if urls.is_local(request.source) else one.in_a_bucket())
        except OuthaulError as error:
            listener.uncounted(request.source, str(error))

    await for_each(recorded.requests(), count, AT_ONCE)


@dataclass
class _Recount:
    """Of one request."""

    _request: RecordedRequest
    _recorded: RecordedFiles
    _stores: PacedStores
    _spared: Sequence[str]
    _listener: RecountListener

    def __post_init__(self) -> None:
        self._namer = Namer(self._request.target, self._request.options, None)
        self._excludes = matcher(self._request.options.exclude)
        self._links = Links(self._stores)

    async def on_disk(self) -> None:
        files = files_on_disk(
            self._request, self._is_excluded, self._recorded.has_under, self._listener.uncounted
        )
        while batch := list(itertools.islice(files, FILES_IN_A_BATCH)):
            unknown = self._without_rows({landing: path for path, landing, _ in batch})
            for path, landing, is_newer in batch:
                if landing in unknown:
                    self._tell(path, landing, is_newer)
            await asyncio.sleep(0)  # other requests may be waiting on a store

    async def in_a_bucket(self) -> None:
        source, landing, kind = self._request.source, self._request.landing, self._request.options.source_type
        stem = source.removesuffix("/")
        if kind != "object" and await self._walk(urls.as_folder(source), urls.as_folder(landing), (), False):
            return
        if source == urls.root(source) or (kind == "directory" and stem == source):
            return
        if not (info := await self._stores.source(stem).stat(stem)):
            return
        if await self._links.among([info.entry]):
            await self._follow(info.entry, landing, (), False)
        elif stem == source and self._without_rows({landing: source}):
            self._tell(source, landing, self._is_newer(info.entry))

    async def _walk(self, folder: str, landing: str, trail: tuple[str, ...], is_newer: bool) -> bool:
        """Whether anything is there. `trail` led to it, and `is_newer` says that a link in that is."""
        holds_any = False

        async def judge(entry: Entry) -> None:
            at = landing + entry.url[len(folder) :]
            if not (await self._links.among([entry]) or await self._marks_folder(entry)):
                self._tell(entry.url, at, is_newer or self._is_newer(entry))

        async for page, *_ in in_sequence(self._stores.source(folder), folder):
            holds_any |= bool(page)
            files = {
                landing + entry.url[len(folder) :]: entry
                for entry in page
                if (entry.size or entry.url[-1] != "/") and not is_bookkeeping(entry.url, len(folder) - 1)
            }
            unknown = self._without_rows({at: entry.url for at, entry in files.items()})
            await for_each((entry for at, entry in files.items() if at in unknown), judge, AT_ONCE)
            for entry in page:
                above = urls.folder(entry.url)
                if urls.name(entry.url) == urls.LIST_OF_LINKS and not is_bookkeeping(above, len(folder) - 1):
                    await self._follow_all(entry, landing + above[len(folder) :], (*trail, folder), is_newer)
        return holds_any

    async def _follow_all(self, names: Entry, landing: str, trail: tuple[str, ...], is_newer: bool) -> None:
        """Fusion's links in one folder. Those with a row led to files, and need no HEAD."""
        if not 0 < names.size <= urls.MAX_LIST_BYTES:
            return
        store, folder = self._stores.source(names.url), urls.folder(names.url)
        text = (await store.read(names, 0, names.size)).decode(errors="replace").replace("\r\n", "\n")
        links = {
            landing + name: folder + name
            for name in text.split("\n")
            if name and "/" not in name and not is_bookkeeping(folder + name, len(folder) - 1)
        }
        for at in sorted(links.keys() - self._recorded.known(links)):
            if self._is_excluded(at) or not (info := await store.stat(links[at])):
                continue
            if await self._links.among([info.entry]):
                await self._follow(info.entry, at, trail, is_newer)

    async def _follow(self, link: Entry, landing: str, trail: tuple[str, ...], is_newer: bool) -> None:
        is_newer, trail = is_newer or self._is_newer(link), (*trail, link.url)
        try:
            end = await self._links.resolve(link)
        except StoreError as error:
            if error.code != BROKEN_LINK:
                self._listener.uncounted(link.url, str(error))
            return
        if isinstance(end, Entry):
            if not landing.endswith("/") and self._without_rows({landing: link.url}):
                self._tell(link.url, landing, is_newer or self._is_newer(end))
        elif len(trail) < MAX_HOPS and not any(url.startswith(end) for url in trail):
            await self._walk(end, urls.as_folder(landing), trail, is_newer)

    async def _marks_folder(self, entry: Entry) -> bool:
        """An empty `qc` beside keys under `qc/` cannot be a file on a disk."""
        if entry.size or not urls.is_local(self._request.landing):
            return False
        return bool((await self._stores.source(entry.url).list(entry.url + "/")).entries)

    def _without_rows(self, sources: dict[str, str]) -> set[str]:
        """Given sources by where they land, the places that the request selects and the run lacks."""
        takes, path_of = self._namer.takes, self._namer.path_of
        known = self._recorded.known(sources)
        unknown = {
            landing: source
            for landing, source in sources.items()
            if landing not in known
            and (not takes or takes(path_of(landing)))
            and not any(urls.is_within(url, own) for url in (source, landing) for own in self._spared)
        }
        outputs = self._recorded.known(unknown.values())  # of a directory that was copied into itself
        return {landing for landing, source in unknown.items() if source == landing or source not in outputs}

    def _is_excluded(self, landing: str) -> bool:
        return self._excludes(self._namer.path_of(landing))

    def _is_newer(self, entry: Entry) -> bool:
        written_s = datetime.fromisoformat(entry.modified).timestamp()
        # S3 gives whole seconds, so a file of the run's first may be either. It counts against a run
        # only if that has nothing else to show for the request.
        doubt_s = 1 if written_s.is_integer() and self._request.has_rows else 0
        return written_s + doubt_s > self._request.since_s

    def _tell(self, source: str, landing: str, is_newer: bool) -> None:
        if is_newer:
            self._listener.newer()
        else:
            self._listener.left_out(with_bytes_escaped(source), with_bytes_escaped(landing))
