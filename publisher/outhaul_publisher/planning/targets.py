"""What a directory's target holds, compared with the source as both stream by."""

import asyncio
from collections.abc import Sequence

from outhaul_core.errors import StoreError
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry, Page, Split
from outhaul_publisher.lookup.listing import Stretch, up_to
from outhaul_publisher.lookup.objects import Found, look_up

PAGES_SHARED = 16

FirstPages = dict[str, Page]  # by folder, for requests that had all come before any of these was listed


class TargetFolder:
    def __init__(
        self, stores: PacedStores, source_folder: str, folder: str, shared: FirstPages | None = None
    ) -> None:
        self._stores, self._store = stores, stores.target(folder)
        self._source_folder, self._folder = source_folder, folder
        # Asked for beside the source's first page. It is usually empty, and then the only request here.
        self._first_page = asyncio.ensure_future(self._list_first({} if shared is None else shared))
        self._ahead: dict[str, asyncio.Future[Page]] = {}  # by the source's key that each starts after
        self._whole: Found | None = None
        self._matched = 0
        self._saw_others = False

    @property
    def holds_others(self) -> bool:
        """Whether files that are not the directory's may be there."""
        return self._saw_others if self._whole is None else len(self._whole) > self._matched

    @property
    def may_hold_stale_files(self) -> bool:
        """Whether some of the directory was there already, and other files may be too."""
        return self.holds_others and self._matched > 0

    def close(self) -> None:
        for page in self._first_page, *self._ahead.values():
            if not page.cancel() and not page.cancelled():
                page.exception()  # it may have failed unheard

    def expect(self, after: str) -> None:
        """A stretch from there is on its way, so its targets can be listed meanwhile."""
        first = self._first_page
        is_long = first.done() and not (first.cancelled() or first.exception()) and first.result().token
        if is_long and self._store.split(self._folder) is Split.BY_RANGE:
            self._ahead[after] = asyncio.ensure_future(self._store.list(self._folder, self._mapped(after)))

    async def existing(self, targets: Sequence[str], stretch: Stretch | None) -> Found:
        """Those of `targets` that exist. `stretch` lists their sources, unless a link led to them."""
        first_page = await asyncio.shield(self._first_page)
        if self._whole is None and _shows_everything(first_page):
            self._whole = {each.url: each for each in first_page.entries if each.url[-1] != "/" or each.size}
        if self._whole is not None:
            found = {url: self._whole[url] for url in targets if url in self._whole} if self._whole else {}
        else:
            entries, reached = await self._list_beside(stretch, first_page)
            there = {entry.url: entry for entry in entries}
            found = {url: there[url] for url in targets if url in there}
            self._saw_others |= len(there) > len(found) or reached is not None
            if reached is not None:
                unseen = [url for url in targets if url > reached and url not in there]
                found |= await look_up(self._stores.target, unseen)
        self._matched += sum(not isinstance(each, StoreError) for each in found.values())
        return found

    async def _list_first(self, shared: FirstPages) -> Page:
        """Thousands of small directories may be merged into one folder."""
        if (page := shared.get(self._folder)) is None:
            page = await self._store.list(self._folder)
            if len(shared) >= PAGES_SHARED:
                del shared[next(iter(shared))]
            shared[self._folder] = page
        return page

    async def _list_beside(self, stretch: Stretch | None, first_page: Page) -> tuple[list[Entry], str | None]:
        """What is known to be where the stretch lands, and the key past which there may be more."""
        store, split = self._store, self._store.split(self._folder)
        if stretch and stretch.is_exact and stretch.stem and split is not Split.NEVER:
            stem = self._mapped(stretch.stem)
            entries, token = first_page if stem == self._folder else await store.list(stem)
            return entries, None if token is None else ""  # this store's keys may come in any order
        if stretch and stretch.is_exact and split is Split.BY_RANGE:
            after, last = (url and self._mapped(url) for url in (stretch.after, stretch.last))
            ahead = self._ahead.pop(stretch.after, None)
            entries, token = await (ahead or store.list(self._folder, after)) if after else first_page
            is_covered = token is None or (last is not None and entries[-1].url >= last)
            return up_to(entries, last), None if is_covered else entries[-1].url
        return [], ""

    def _mapped(self, source_url: str) -> str:
        return self._folder + source_url[len(self._source_folder) :]


def _shows_everything(page: Page) -> bool:
    """A listing does not enter a linked folder, but a write does."""
    return page.token is None and not any(entry.is_link for entry in page.entries)
