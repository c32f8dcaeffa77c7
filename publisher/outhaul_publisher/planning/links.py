"""Links: a file system's own, and Fusion's, which are small objects that a `.fusion.symlinks` names."""

import os
import posixpath
import re
from collections.abc import Sequence

from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_core.urls import LIST_OF_LINKS, MAX_LIST_BYTES
from outhaul_publisher.lookup.listing import Stretch
from outhaul_publisher.lookup.objects import (
    Found,
    by_list_of_links,
    exactly,
    look_up,
    object_or_folder,
)
from outhaul_publisher.naming import with_bytes_escaped
from outhaul_publisher.task_group import for_each

MAX_HOPS = 40
FOLDERS_REMEMBERED = 64
BROKEN_LINK = "BrokenLink"
_NOTHING = Stretch([])
_PLAINLY_A_LINK = re.compile(rb"(/fusion|\.\.)/.*\n?").fullmatch
_LISTS_DENIED = (
    f"the role may not look for {LIST_OF_LINKS}, so a small object is published as it is unless it reads "
    "like a Fusion link; s3:GetObject and s3:ListBucket on its folder would tell"
)

LinksFound = dict[str, StoreError | None]


def is_bookkeeping(url: str, start: int) -> bool:
    """Whether the part of `url` from the slash at `start` on is, or lies in, one of Fusion's own files."""
    return url.find("/.fusion.", start) >= 0 or url.find("/.fusion/", start) >= 0


class Links:
    def __init__(self, stores: PacedStores) -> None:
        self._stores = stores
        self._names: dict[Entry, frozenset[str]] = {}

    async def among(self, entries: Sequence[Entry], listed: Stretch = _NOTHING) -> LinksFound:
        """The URLs of those that are links, and with an error, of those that could be and cannot be told."""
        wanted = by_list_of_links(entries)
        lists = await look_up(self._stores.source, (url for url in wanted if not listed.covers(url)))
        at_hand = {entry.url: entry for entry in listed.entries if entry.url in wanted}
        return await self.named_in(at_hand | lists, entries)

    async def named_in(self, lists: Found, entries: Sequence[Entry]) -> LinksFound:
        """Like `among`, where the entries' lists of links have been looked up."""
        links: LinksFound = {entry.url: None for entry in entries if entry.is_link}
        small = by_list_of_links(entries) if lists else {}
        denied: dict[str, tuple[StoreError, bool]] = {}  # with whether the object's list is known to exist

        async def read(url: str) -> None:
            try:
                names = await self._names_in(exactly(lists, url))
                links.update({each: None for each in small[url] if urls.name(each) in names})
            except StoreError as error:
                if error.fault is Fault.DENIED:
                    denied.update(dict.fromkeys(small[url], (error, isinstance(lists[url], Entry))))
                else:
                    links.update(dict.fromkeys(small[url], error))

        async def judge(entry: Entry) -> None:
            denial, has_list = denied[entry.url]
            if await self._reads_like_link(entry, has_list):
                links[entry.url] = denial
            else:
                warn(_LISTS_DENIED)

        await for_each(lists, read, 64)
        if denied:
            await for_each((entry for entry in entries if entry.url in denied), judge, 64)
        return links

    async def resolve(self, link: Entry) -> Entry | str:
        """The object that a link leads to, or the folder, with its slash. Raises if it leads nowhere."""
        entry = link
        for _ in range(MAX_HOPS):
            url = await self._text_of(entry)
            found = await look_up(self._stores.source, [url, urls.as_folder(url)])
            target = found.get(url)
            if url.endswith("/") or not (isinstance(target, Entry) and target.size):
                target, under = object_or_folder(found, url)
                if under:
                    return urls.as_folder(url)
            if target is None:
                if urls.is_local(url) and os.path.isdir(url):
                    return urls.as_folder(url)
                raise broken(link.url, f"leads to {url}, which does not exist")
            if target.url not in (links := await self.among([target])):
                return target
            if error := links[target.url]:
                raise error
            entry = target
        raise broken(link.url, "is part of a loop")

    async def _reads_like_link(self, entry: Entry, has_list: bool) -> bool:
        """For want of its list. Any word could be a link, so that counts only in a folder that has some."""
        try:
            if _PLAINLY_A_LINK(await self._read(entry)):
                return True
            if not has_list:
                return False
            url = await self._text_of(entry)
        except StoreError as error:
            return error.code != BROKEN_LINK and (has_list or error.fault is not Fault.DENIED)
        found = await look_up(self._stores.source, [url, urls.as_folder(url)])
        return any(
            isinstance(each, Entry) or each.fault not in (Fault.DENIED, Fault.PERMANENT)
            for each in found.values()
        )

    async def _text_of(self, link: Entry) -> str:
        if urls.is_local(link.url):
            return os.path.realpath(link.url)
        text = (await self._read(link)).decode(errors="replace").removesuffix("\n")
        if text.startswith("/"):
            text = posixpath.normpath(text)
        elif "://" not in text:
            key = posixpath.normpath(posixpath.join(urls.split(urls.folder(link.url))[1], text))
            if key.partition("/")[0] == "..":
                raise broken(link.url, "leads out of its bucket")
            text = urls.root(link.url) + ("" if key == "." else key)
        try:
            url = urls.parse(text)
        except RequestError:
            raise broken(link.url, "does not hold a path") from None
        if urls.is_local(url):
            raise broken(link.url, f"leads to {text}, on the machine that ran the task")
        return url.removesuffix("/") if urls.split(url)[1] else url

    async def _names_in(self, listing: Entry | None) -> frozenset[str]:
        if listing is None or not listing.size:
            return frozenset()
        if listing.size > MAX_LIST_BYTES:
            raise StoreError(Fault.PERMANENT, "TooLarge", f"{listing.url} is over {MAX_LIST_BYTES >> 20} MiB")
        if (names := self._names.get(listing)) is None:
            lines = (await self._read(listing)).decode(errors="replace").split("\n")
            self._names[listing] = names = frozenset(lines) | {line.removesuffix("\r") for line in lines}
            if len(self._names) > FOLDERS_REMEMBERED:
                del self._names[next(iter(self._names))]
        return names

    async def _read(self, entry: Entry) -> bytes:
        return await self._stores.source(entry.url).read(entry, 0, entry.size)


def broken(url: str, how: str) -> StoreError:
    message = with_bytes_escaped(f"the link {url} {how}")
    return StoreError(Fault.PERMANENT, BROKEN_LINK, message, "mend it, or exclude it")
