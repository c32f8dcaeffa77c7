"""Finding every version of many named objects. Neighbours share a listing, and a lone name has its own."""

import bisect
import heapq
from collections.abc import Awaitable, Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar, cast

from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError, UnreachableError, passing_over
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.s3 import versions
from outhaul_core.storage.s3.api import Api
from outhaul_core.storage.s3.responses import AMAZON, MINIO
from outhaul_core.storage.s3.versions import Version, Versioning
from outhaul_core.storage.store import Entry
from outhaul_publisher.lookup.objects import AT_ONCE, DENSE, branches, ends_in_dots, stem_of
from outhaul_publisher.task_group import for_each

P = ParamSpec("P")
T = TypeVar("T")
Histories = dict[str, list[Version]]  # by URL, the newest first
COMPARED_BYTES, COMPARED_AT_ONCE = 4 << 20, 16


async def ask(
    store: PacedStore,
    url: str,
    request: Callable[Concatenate[Api, P], Awaitable[T]],
    *arguments: P.args,
    **keywords: P.kwargs,
) -> T:
    """Make one of the requests of `outhaul_core.storage.s3.versions`."""
    return await store.ask(url, lambda s3: request(cast(Api, s3), *arguments, **keywords))


class Buckets:
    """Which of them keep versions. Each is asked once."""

    def __init__(self, stores: PacedStores) -> None:
        self._stores = stores
        self._known: dict[str, Versioning] = {}

    async def versioning_at(self, url: str) -> Versioning:
        if (root := urls.root(url)) not in self._known:
            self._known[root] = await self._ask(root)
        return self._known[root]

    async def keep_versions(self, url: str) -> bool:
        return (await self.versioning_at(url)).status == "Enabled"

    async def demand_versions(self, url: str) -> None:
        if urls.scheme(url) != "s3":
            where = "a disk" if urls.is_local(url) else urls.root(url)
            raise RequestError(
                f"the run published to {where}, and undo works only on a versioned S3 bucket",
                "publish the right files again, with --prune",
            )
        if (await self.versioning_at(url)).status == "Suspended":
            raise RequestError(
                f"versioning is suspended on {urls.root(url)}, so an undo could destroy files for good",
                "enable it with `aws s3api put-bucket-versioning`, and undo again",
            )
        if not await self.keep_versions(url):
            raise RequestError(
                f"{urls.root(url)} keeps no versions, so what the run replaced or pruned is gone",
                "publish the right files again, with --prune, and enable versioning for next time",
            )

    async def _ask(self, root: str) -> Versioning:
        if urls.scheme(root) == "s3" and not urls.is_directory_bucket(urls.split(root)[0]):
            await self._stores.make_contact([], [root])
            try:
                with passing_over(Fault.PERMANENT):  # a store that knows nothing of versions
                    return await ask(self._stores.target(root), root, versions.versioning, root)
            except StoreError as error:
                raise UnreachableError(error.message, error.hint) from error
        return Versioning("", 0)


async def histories_of(store: PacedStore, names: Sequence[str]) -> Histories:
    """`names` are in one bucket."""
    found: Histories = {}
    try:
        await _find(store, sorted(set(names)), found)
    except StoreError as error:
        raise UnreachableError(error.message, error.hint) from error
    if store.store.server in (AMAZON, MINIO):
        return found
    return {url: _in_order(history) for url, history in found.items()}


async def has_bytes_of(stores: PacedStores, version: Version, other: Version | Entry) -> bool:
    """Whether it holds those of another version, or of a source. False too if either cannot be read."""

    async def read(file: Version | Entry, offset: int, size: int) -> bytes:
        if isinstance(file, Entry):
            return await stores.source(file.url).read(file, offset, size)
        return await ask(stores.target(file.url), file.url, versions.read, file, offset, size)

    if not version.etag or version.size != other.size:
        return False
    if version.etag == other.etag:
        return True
    with passing_over(Fault.MISSING, Fault.PRECONDITION, Fault.DENIED, Fault.PERMANENT):
        for offset in range(0, version.size, COMPARED_BYTES):
            size = min(COMPARED_BYTES, version.size - offset)
            if await read(other, offset, size) != await read(version, offset, size):
                return False
        return True
    return False


async def _find(store: PacedStore, names: Sequence[str], found: Histories) -> None:
    rest, is_alone = names, len(names) == 1
    try:
        if is_alone or not ends_in_dots(stem_of(names)):
            rest = await _list_while_it_pays(store, names, found)
    except StoreError as error:
        if is_alone or error.fault is not Fault.DENIED:  # a role may be allowed narrower listings
            raise
    await for_each(branches(rest) if rest else (), lambda group: _find(store, group, found), AT_ONCE)


async def _list_while_it_pays(store: PacedStore, names: Sequence[str], found: Histories) -> Sequence[str]:
    """Returns the names that it has not passed."""
    found.update(wanted := {name: list[Version]() for name in names})
    stem, passed, start = stem_of(names), 0, dict[str, str | None]()
    while True:
        async with store.traffic.listings:
            listed, following = await ask(store, stem, versions.page, stem, start)
        for version in listed:
            if version.url in wanted:
                wanted[version.url].append(version)
        if following is None:
            return []
        reached = bisect.bisect_left(names, max(each.url for each in listed)) if listed else passed
        if reached == len(names) or (len(names) > 1 and reached - passed < DENSE):
            return names[reached:]
        passed, start = reached, following


def _in_order(history: list[Version]) -> list[Version]:
    """Some stores list delete markers after all the versions. Only their dates can place them."""
    files, markers = ([each for each in history if bool(each.etag) is is_file] for is_file in (True, False))
    return [*heapq.merge(files, markers, key=lambda each: (each.is_latest, each.modified_s), reverse=True)]
