"""What a directory's target holds, compared with the source as both stream by."""

import asyncio
from collections.abc import Sequence

from outhaul_core.errors import StoreError
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Page, Split
from outhaul_publisher.lookup.listing import Stretch, up_to
from outhaul_publisher.lookup.objects import Found, look_up


class TargetFolder:
    def __init__(self, stores: PacedStores, source_folder: str, folder: str) -> None:
        self._stores, self._store = stores, stores.target(folder)
        self._source_folder, self._folder = source_folder, folder
        # Asked for beside the source's first page. It is usually empty, and then the only request here.
        self._first_page = asyncio.ensure_future(self._store.list(folder))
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
        if not self._first_page.cancel() and not self._first_page.cancelled():
            self._first_page.exception()  # it may have failed unheard

    async def existing(self, targets: Sequence[str], stretch: Stretch | None) -> Found:
        """Those of `targets` that exist. `stretch` lists their sources, unless a link led to them."""
        first_page = await asyncio.shield(self._first_page)
        split = self._store.split(self._folder)
        if self._whole is not None or _shows_everything(first_page):
            if self._whole is None:
                self._whole = {
                    entry.url: entry for entry in first_page.entries if entry.url[-1] != "/" or entry.size
                }
            found = {url: self._whole[url] for url in targets if url in self._whole} if self._whole else {}
        elif stretch and stretch.is_exact and stretch.stem and split is not Split.NEVER:
            found = await self._compare_stem(targets, self._mapped(stretch.stem), first_page)
        elif stretch and stretch.is_exact and split is Split.BY_RANGE:
            page = (
                await self._store.list(self._folder, self._mapped(stretch.after))
                if stretch.after
                else first_page
            )
            found = await self._compare(targets, page, stretch.last and self._mapped(stretch.last))
        else:
            self._saw_others = True
            found = await look_up(self._stores.target, targets)
        self._matched += sum(not isinstance(each, StoreError) for each in found.values())
        return found

    async def _compare(self, targets: Sequence[str], page: Page, last: str | None) -> Found:
        there = {entry.url: entry for entry in up_to(page.entries, last)}
        found: Found = {url: there[url] for url in targets if url in there}
        reached = page.entries[-1].url if page.token is not None else None
        is_covered = reached is None or (last is not None and reached >= last)
        self._saw_others |= len(there) > len(found) or not is_covered
        if reached is not None and not is_covered:
            found |= await look_up(self._stores.target, [url for url in targets if url > reached])
        return found

    async def _compare_stem(self, targets: Sequence[str], stem: str, first_page: Page) -> Found:
        page = first_page if stem == self._folder else await self._store.list(stem)
        there = {entry.url: entry for entry in page.entries}
        found: Found = {url: there[url] for url in targets if url in there}
        self._saw_others |= len(there) > len(found) or page.token is not None
        if page.token is not None:
            found |= await look_up(self._stores.target, [url for url in targets if url not in there])
        return found

    def _mapped(self, source_url: str) -> str:
        return self._folder + source_url[len(self._source_folder) :]


def _shows_everything(page: Page) -> bool:
    """A listing does not enter a linked folder, but a write does."""
    return page.token is None and not any(entry.is_link for entry in page.entries)
