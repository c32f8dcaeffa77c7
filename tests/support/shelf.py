"""Stores that only list and look, with small pages, and count what they are asked."""

import asyncio
import bisect
import random
from types import SimpleNamespace

from outhaul_core.errors import Fault, StoreError
from outhaul_core.pacer import RetryPolicy
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry, Level, ObjectInfo, Page, Split

ROOT = "s3://bucket/"


class Shelf:
    """As orderly as Amazon S3."""

    max_requests = 1024

    def __init__(self, keys, page_size=1000, may_list=lambda prefix: True):
        self.urls = sorted({ROOT + key for key in keys})
        self.page_size, self.may_list = page_size, may_list
        self.listings = self.looks = 0
        self._chance = random.Random(0)

    async def check(self, url):
        pass

    def split(self, url):
        return Split.BY_RANGE

    async def list(self, prefix, after="", token=None):
        self.listings += 1
        after.encode()  # a key that S3 could not be sent fails here
        if not self.may_list(prefix):
            raise StoreError(Fault.DENIED, "AccessDenied", "no listing")
        for _ in range(self._chance.randrange(1, 4)):
            await asyncio.sleep(0)
        start = max(bisect.bisect_left(self.urls, prefix), bisect.bisect_right(self.urls, after))
        found = [url for url in self.urls[start : start + self.page_size + 1] if url.startswith(prefix)]
        entries = [Entry(url, 1, "etag", "") for url in found[: self.page_size]]
        return Page(entries, "more" if len(found) > self.page_size else None)

    async def stat(self, url, checksum=False):
        self.looks += 1
        index = bisect.bisect_left(self.urls, url)
        return ObjectInfo(Entry(url, 1, "etag", "")) if self.urls[index : index + 1] == [url] else None

    def stores(self):
        stores = SimpleNamespace(source=lambda _: self, target=lambda _: self, tenure=None)
        return PacedStores(stores, RetryPolicy())


class AwkwardShelf(Shelf):
    """As awkward as MinIO. With a `seed`, its pages are also short, and its keys in no order."""

    def __init__(self, keys, page_size=1000, may_list=lambda prefix: True, seed=None):
        super().__init__(keys, page_size, may_list)
        self.seed = seed
        self.in_flight = self.most_in_flight = 0

    def split(self, url):
        return Split.BY_PREFIX

    async def list(self, prefix, after="", token=None):
        assert not after, "it would answer with a short page, marked as the last"
        names, token = await self._page(prefix, token, self._under(prefix), least=1)
        return Page([Entry(url, 1, "etag", "") for url in names], token)

    async def list_level(self, prefix, token=None):
        children = {prefix + "".join(url[len(prefix) :].partition("/")[:2]) for url in self._under(prefix)}
        names, token = await self._page(prefix, token, sorted(children), least=0)
        folders = [name for name in names if name.endswith("/") and name != prefix]
        return Level([Entry(url, 1, "etag", "") for url in sorted({*names} - {*folders})], folders, token)

    def _under(self, prefix):
        start = bisect.bisect_left(self.urls, prefix)
        return self.urls[start : bisect.bisect_right(self.urls, prefix, key=lambda url: url[: len(prefix)])]

    async def _page(self, prefix, token, names, least):
        self.listings += 1
        if prefix.rpartition("/")[2].strip() in (".", ".."):
            raise StoreError(Fault.PERMANENT, "XMinioInvalidResourceName", "bad components")
        if not self.may_list(prefix):
            raise StoreError(Fault.DENIED, "AccessDenied", "no listing")
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        for _ in range(self._chance.randrange(5, 10)):
            await asyncio.sleep(0)
        self.in_flight -= 1
        size = self.page_size
        if self.seed is not None:
            random.Random(self.seed).shuffle(names)
            size = self._chance.randint(least, size)
        start = token or 0
        return names[start : start + size], start + size if start + size < len(names) else None


def hashed(count, files_in_a_folder=4):
    chance = random.Random(1)
    folders = (f"{chance.getrandbits(128):032x}" for _ in range(count // files_in_a_folder))
    return [f"run/{name[:2]}/{name[2:]}/f{index}" for name in folders for index in range(files_in_a_folder)]
