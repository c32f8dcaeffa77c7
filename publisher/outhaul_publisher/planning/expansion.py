"""From one request to its files: directories listed, links followed, names selected and placed."""

import contextlib
import os
from collections.abc import Iterable, Sequence

from outhaul_core import urls
from outhaul_core.errors import Fault, Shortfall, StoreError, warn
from outhaul_core.storage.local.walk import Walk, entries_under
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.claims import is_ledger
from outhaul_publisher.ledger.rows import PlannedRow, RequestRow, Role
from outhaul_publisher.lookup.listing import CHAINS, Stretch, in_sequence, walk
from outhaul_publisher.lookup.objects import Found, look_up
from outhaul_publisher.naming import all_fit
from outhaul_publisher.planning.bulk import Bulk
from outhaul_publisher.planning.collisions import NOT_LOOKED_AT, Collisions, File, Placed, Placer
from outhaul_publisher.planning.links import BROKEN_LINK, MAX_HOPS, Links, broken, is_bookkeeping
from outhaul_publisher.planning.targets import FirstPages, TargetFolder
from outhaul_publisher.task_group import task_group


class Expansion(Placer):
    """A request that names a directory, a link, or nothing."""

    _defers_folders = True  # the empty ones, to the end of the run

    def __init__(self, request: RequestRow, collisions: Collisions, links: Links) -> None:
        super().__init__(request, collisions)
        self.saw_folder = False
        self.target_folder: TargetFolder | None = None
        self.first_pages: FirstPages = {}  # the planner gives those that its round shares
        self._plan, self._stores, self._links = collisions.plan, collisions.stores, links

    @property
    def landing_folder(self) -> str | None:
        """Where it lands, if it has turned out to be a directory."""
        return urls.as_folder(self.landing) if self.seen and self.target_folder else None

    @property
    def may_hold_stale_files(self) -> bool:
        return bool(self.seen and self.target_folder and self.target_folder.may_hold_stale_files)

    async def follow(self, link: Entry, landing: str, via: str, trail: tuple[str, ...] = ()) -> Placed:
        """The object that a link leads to, or its failure. A directory that it leads to is planned here."""
        try:
            end = await self._links.resolve(link)
            if isinstance(end, Entry):
                return self.place(end, landing, via or link.url)
            if len(trail) >= MAX_HOPS or any(url.startswith(end) for url in (*trail, link.url)):
                raise broken(link.url, "leads to a folder that holds it")
            if trail:
                await self._walk(end, urls.as_folder(landing), via or link.url, (*trail, link.url))
        except StoreError as error:
            return self.failure(link.url, landing, via, error)
        if not trail:
            await self.expand(end, via or link.url, (link.url,))
        return None

    def failure(self, source: str, landing: str, via: str, error: StoreError) -> PlannedRow | None:
        """The row of a file whose link could not be read, unless the file is not wanted anyway."""
        placed = self.place(Entry(source, 0, "", ""), landing, via)
        if isinstance(placed, PlannedRow):
            return placed
        if placed and not self.namer.takes:
            return self._failed(source, placed.target, via, str(error), Role.OWNER)
        if not placed and not self.namer.may_take_under(landing):
            return None
        # It may lead to a directory with wanted files in it, and only the whole request can select them.
        if placed or error.code != BROKEN_LINK or self._plan.options.has_prunes:
            return self._failed(source, landing, via, str(error), Role.WHOLE_REQUEST)
        if self.namer.takes:
            warn(Shortfall(f"files may have been left out, since {error}"))
        return None

    async def expand(self, folder: str, via: str = "", trail: tuple[str, ...] = ()) -> None:
        """Plan the request as the directory `folder`."""
        landing = urls.as_folder(self.landing)
        self.target_folder = TargetFolder(self._stores, folder, landing, self.first_pages)
        try:
            await self._walk(folder, landing, via, (*trail, folder))
        finally:
            self.target_folder.close()
        self.saw_folder |= urls.is_local(folder) and os.path.isdir(folder)

    async def _walk(self, folder: str, landing: str, via: str, trail: tuple[str, ...]) -> None:
        def enters(below: str) -> bool:
            return not self.namer.excludes_all_under(landing + below[len(folder) :])

        store = self._stores.source(folder)
        if urls.is_local(folder):
            stretches = in_sequence(store, folder, Walk(entries_under(folder, enters)))
        else:
            is_own = landing == urls.as_folder(self.landing) and not self.request.save_as
            stretches = walk(
                store, folder, self.target_folder.expect if self.target_folder and is_own else None
            )
        async with contextlib.aclosing(stretches), task_group(CHAINS) as tasks:
            async for stretch in stretches:
                await tasks.start(self._plan_stretch, stretch, folder, landing, via, trail)

    async def _plan_stretch(
        self, stretch: Stretch, folder: str, landing: str, via: str, trail: tuple[str, ...]
    ) -> None:
        start = len(folder)
        self.saw_folder |= bool(stretch.entries)
        entries = [
            entry
            for entry in stretch.entries
            if (entry.size or entry.url[-1] != "/")
            and not ("/.fusion" in entry.url and is_bookkeeping(entry.url, start - 1))
        ]
        placed: list[Placed] = []
        if urls.is_local(folder):
            # The ledger is no result, and changes under the copy.
            entries = [entry for entry in entries if not is_ledger(entry.url, self._plan.state_folder)]
            placed += self._plan_folders(stretch.entries, folder, landing, via)
        if urls.is_local(landing) and not urls.is_local(folder):
            entries = await self._without_bare_markers(entries)
        links = await self._links.among(entries, stretch) if self.follows_links else {}
        landings = [landing + entry.url[start:] for entry in entries]
        own = stretch if landing == urls.as_folder(self.landing) else None
        is_plain = not (links or via or self.request.save_as or urls.is_local(folder))
        if is_plain and entries and all_fit(landings) and self._collisions.takes_bulk:
            return await self._plan_bulk(
                Bulk(self._collisions, self.request, *self.select(entries, landings)), own
            )

        async def follow(link: Entry, at: str) -> None:
            if error := links[link.url]:
                placed.append(self.failure(link.url, at, via, error))
            else:
                placed.append(await self.follow(link, at, via, trail))

        async with task_group(CHAINS) as tasks:
            for entry, at in zip(entries, landings, strict=True):
                if entry.url in links and (self.namer.selects(at) or not self.namer.excludes_all_under(at)):
                    await tasks.start(follow, entry, at)
                else:
                    placed.append(self.place(entry, at, via))
        files = [each for each in placed if isinstance(each, File)]
        rows = [each for each in placed if isinstance(each, PlannedRow)]
        existing = await self._existing([file.target for file in files], own)
        async with self._collisions.turn_to_enter():
            return self._collisions.enter(rows + self._collisions.rows_for(files, existing))

    async def _plan_bulk(self, bulk: Bulk, stretch: Stretch | None) -> None:
        existing = await self._existing(bulk.targets, stretch)
        async with self._collisions.turn_to_enter():
            if bulk.targets:
                bulk.enter(existing)

    def _plan_folders(self, entries: list[Entry], folder: str, landing: str, via: str) -> list[PlannedRow]:
        """Note those that are empty, and fail those that could not be read."""
        failures, empty = [], []
        for url, *_, trouble in entries:
            if (
                url[-1] != "/"
                or is_ledger(url, self._plan.state_folder)
                or is_bookkeeping(url, len(folder) - 1)
            ):
                continue
            at = landing + url[len(folder) :]
            if trouble:
                self.closed_folders += 1
                if self.namer.may_take_under(at):
                    failures.append(self._failed(url, at, via, trouble, Role.WHOLE_REQUEST))
            elif at != urls.as_folder(self.landing) and self.namer.selects(at) and urls.is_text(url + at):
                empty.append((at, None if via else url))
        if empty and self._defers_folders and urls.is_local(self.landing) and not self.request.save_as:
            self._plan.add_folders(empty)
        return failures

    async def _without_bare_markers(self, entries: list[Entry]) -> list[Entry]:
        """An empty object `qc` beside keys under `qc/` marks a folder. As a file it would block it."""
        under = await look_up(self._stores.source, [entry.url + "/" for entry in entries if not entry.size])
        return [entry for entry in entries if not isinstance(under.get(entry.url + "/"), Entry)]

    async def _existing(self, targets: Sequence[str], stretch: Stretch | None) -> Found:
        assert self.target_folder
        is_unconditional = self.request.options.overwrite == "true"
        if self.request.save_as:
            is_worth_it = self._collisions.looks_at_targets(self.request.options)
            return await look_up(self._stores.target, targets) if is_worth_it else _unseen(targets)
        try:
            existing = await self.target_folder.existing(targets, stretch)
        except StoreError as error:
            if is_unconditional:  # then the listing only tells of stale and replaced files
                return _unseen(targets)
            if error.fault is not Fault.DENIED:
                raise
            return await look_up(self._stores.target, targets, may_list=False)
        if is_unconditional:
            return existing | _unseen(url for url, there in existing.items() if isinstance(there, StoreError))
        return existing


def _unseen(targets: Iterable[str]) -> Found:
    return dict.fromkeys(targets, NOT_LOOKED_AT)
