"""From one request to its files: directories listed, links followed, names selected and placed."""

import contextlib
import os
from collections.abc import Callable, Sequence

from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError
from outhaul_core.storage.store import Entry
from publisher.crew import crew_of
from publisher.ledger.rows import WHOLE_REQUEST, PlannedRow, RequestRow
from publisher.listing import CHAINS, Stretch, walk
from publisher.lookup import Found, look_up
from publisher.planning.admission import Admission, File
from publisher.planning.links import BROKEN_LINK, MAX_HOPS, Links, broken, is_bookkeeping
from publisher.planning.naming import Namer, matcher, reach_of, with_bytes_escaped
from publisher.planning.targets import TargetFolder
from publisher.reach import Reach


class Expansion:
    """One request being planned."""

    def __init__(
        self,
        request: RequestRow,
        reach: Reach,
        links: Links,
        admission: Admission,
        entered: Callable[[], None],
        state_folder: str,
    ) -> None:
        self.request = request
        self.landing = reach_of(request.source, request.target, request.options.base)
        self.seen = self.selected = 0
        self.saw_folder = False
        self.target_folder: TargetFolder | None = None
        self._reach, self._links, self._admission, self._entered = reach, links, admission, entered
        self._state_folder = state_folder
        self._namer = Namer(request.target, request.options, request.save_as)

    @property
    def follows_links(self) -> bool:
        return self.request.options.mode != "copyNoFollow"

    @property
    def landing_folder(self) -> str | None:
        """Where it lands, if it has turned out to be a directory."""
        return urls.as_folder(self.landing) if self.seen and self.target_folder else None

    @property
    def may_hold_stale_files(self) -> bool:
        return bool(self.seen and self.target_folder and self.target_folder.may_hold_stale_files)

    def place(
        self, entry: Entry, landing: str, link: str, into: list[File], refused: list[PlannedRow]
    ) -> None:
        """Add the file to `into`, unless it is left out or refused."""
        self.seen += 1
        if self._namer.takes and not self._namer.takes(self._namer.path_of(landing)):
            return
        self.selected += 1
        try:
            if entry.url[0] == "/" and not urls.is_text(entry.url + landing):
                entry, landing = (
                    entry._replace(url=with_bytes_escaped(entry.url)),
                    with_bytes_escaped(landing),
                )
                raise RequestError(f"the name of {entry.url}, or of a link to it, is not UTF-8", "rename it")
            if target := self._namer.place(landing):
                into.append(File(self.request, entry, target, link))
        except RequestError as error:
            refused.append(self._admission.refuse(self.request, entry.url, landing, error))

    async def follow(
        self, link: Entry, landing: str, via: str, trail: tuple[str, ...] = ()
    ) -> Entry | PlannedRow | None:
        """The object that a link leads to, or its failure. A directory that it leads to is planned here."""
        try:
            end = await self._links.resolve(link)
            if isinstance(end, Entry):
                return end
            if len(trail) >= MAX_HOPS or any(url.startswith(end) for url in (*trail, link.url)):
                raise broken(link.url, "leads to a folder that holds it")
        except StoreError as error:
            return self.failure(link.url, landing, via, error)
        if trail:
            await self._walk(end, urls.as_folder(landing), via or link.url, (*trail, link.url))
        else:
            await self.expand(end, via or link.url, (link.url,))
        return None

    def failure(self, source: str, landing: str, via: str, error: StoreError) -> PlannedRow | None:
        """The row of a file whose link could not be read, unless the file is not wanted anyway."""
        request, placed, refused = self.request, list[File](), list[PlannedRow]()
        self.place(Entry(source, 0, "", ""), landing, via, placed, refused)
        if refused:
            return refused[0]
        row = PlannedRow(request.id, source, landing, request.options_id, "failed", link=via, note=str(error))
        if placed and not self._namer.takes:
            return row._replace(target=placed[0].target)
        is_excluded = matcher(request.options.exclude)(self._namer.path_of(landing))
        if not placed and (is_excluded or error.code == BROKEN_LINK):
            return None
        # It may lead to a directory with wanted files in it, and only the whole request can select them.
        return row._replace(role=WHOLE_REQUEST)

    async def expand(self, folder: str, via: str = "", trail: tuple[str, ...] = ()) -> None:
        """Plan the request as the directory `folder`."""
        landing = urls.as_folder(self.landing)
        self.target_folder = TargetFolder(self._reach, folder, landing)
        try:
            await self._walk(folder, landing, via, (*trail, folder))
        finally:
            self.target_folder.close()
        self.saw_folder |= urls.is_local(folder) and os.path.isdir(folder)

    async def _walk(self, folder: str, landing: str, via: str, trail: tuple[str, ...]) -> None:
        stretches = walk(self._reach.source(folder), folder)
        async with contextlib.aclosing(stretches), crew_of(CHAINS) as crew:
            async for stretch in stretches:
                await crew.start(self._plan_stretch, stretch, folder, landing, via, trail)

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
        if self._state_folder.startswith(folder):  # the ledger is no result, and changes under the copy
            entries = [entry for entry in entries if not entry.url.startswith(self._state_folder)]
        if urls.is_local(landing) and not urls.is_local(folder):
            entries = await self._without_bare_markers(entries)
        links = await self._links.among(entries, stretch) if self.follows_links else {}
        files: list[File] = []
        rows: list[PlannedRow] = []

        async def follow(link: Entry, at: str) -> None:
            error = links[link.url]
            end = self.failure(link.url, at, via, error) if error else await self.follow(link, at, via, trail)
            if isinstance(end, Entry):
                self.place(end, at, via or link.url, files, rows)
            elif end:
                rows.append(end)

        async with crew_of(CHAINS) as crew:
            for entry in entries:
                if entry.url in links:
                    await crew.start(follow, entry, landing + entry.url[start:])
                else:
                    self.place(entry, landing + entry.url[start:], via, files, rows)
        is_own = landing == urls.as_folder(self.landing)
        existing = await self._existing(files, stretch if is_own else None)
        self._admission.enter(rows + self._admission.rows_for(files, existing))
        self._entered()

    async def _without_bare_markers(self, entries: list[Entry]) -> list[Entry]:
        """An empty object `qc` beside keys under `qc/` marks a folder. As a file it would block it."""
        under = await look_up(self._reach.source, [entry.url + "/" for entry in entries if not entry.size])
        return [entry for entry in entries if not isinstance(under.get(entry.url + "/"), Entry)]

    async def _existing(self, files: Sequence[File], stretch: Stretch | None) -> Found:
        assert self.target_folder
        targets, is_unconditional = [file.target for file in files], self.request.options.overwrite == "true"
        if self.request.save_as:
            return {} if is_unconditional else await look_up(self._reach.target, targets)
        try:
            existing = await self.target_folder.existing(targets, stretch)
        except StoreError as error:
            if not is_unconditional:
                way_out = "; --overwrite true needs no look at the target" * (error.fault is Fault.DENIED)
                raise StoreError(error.fault, error.code, error.message, error.hint + way_out) from None
        # With `true` the look is only for stale files, so a role that may not list can still publish.
        return {} if is_unconditional else existing
