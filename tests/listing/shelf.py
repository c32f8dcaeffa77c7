"""A store that only lists and looks, with small pages, and counts what it is asked."""

import asyncio
import bisect
import random

from outhaul_core.errors import Fault, StoreError
from outhaul_core.retry import RetryPolicy
from outhaul_core.storage.store import Entry, ObjectInfo, Page
from publisher.reach import Reach, Site

ROOT = "s3://bucket/"


class Shelf:
    seeks = True
    max_requests = 1024

    def __init__(self, keys, page_size=1000, may_list=lambda prefix: True):
        self.urls = sorted({ROOT + key for key in keys})
        self.page_size, self.may_list = page_size, may_list
        self.listings = self.looks = 0
        self._chance = random.Random(0)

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

    def site_of(self):
        site = Site(Reach(None, RetryPolicy()), self)
        return lambda _: site


def hashed(count, files_in_a_folder=4):
    chance = random.Random(1)
    folders = (f"{chance.getrandbits(128):032x}" for _ in range(count // files_in_a_folder))
    return [f"run/{name[:2]}/{name[2:]}/f{index}" for name in folders for index in range(files_in_a_folder)]
