"""Finding many named objects in as few requests as their shape allows.

A page of listing answers for every name in its range, so neighbours share requests. Where the names prove
to be far apart, each folder is tried alone, and then each name. Where a listing cannot start at a name, the
names are shared among longer and longer prefixes, until each can be listed to its end.
"""

import bisect
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.looks import by_listing
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import Entry, Split
from outhaul_publisher.task_group import for_each

# A listing costs as much as twelve HEADs, and takes as long as seven.
HEADS_FOR_A_LISTING = 8
HEADS_FOR_A_FULL_PAGE = 32
DENSE = 4
AT_ONCE = 64
PATH_MAX = 4096  # a link's text is shorter, so no larger object costs a request for its folder's list
# MinIO takes a prefix for a path, and so refuses the one that `.command.sh` and `.exitcode` share.
ends_in_dots = re.compile(r"[/\\]\s*\.\.?\s*\Z").search

Found = dict[str, Entry | StoreError]


async def look_up(
    store_of: Callable[[str], PacedStore], probes: Iterable[str], may_list: bool = True
) -> Found:
    """Each probe's object, or the error that hid it; a probe that names nothing is left out.

    A probe that ends in a slash gives the first object under it.
    """
    found: Found = {}
    buckets = [list(group) for _, group in itertools.groupby(sorted(dict.fromkeys(probes)), urls.root)]
    await for_each(buckets, lambda group: _find(store_of(group[0]), group, found, may_list), AT_ONCE)
    return found


def exactly(found: Found, url: str) -> Entry | None:
    """The object at `url`, if any. Raises the error that hid it."""
    result = found.get(url)
    if isinstance(result, StoreError):
        raise result
    return result if result and result.url == url else None


def is_denial(result: Entry | Exception | None) -> bool:
    return isinstance(result, StoreError) and result.fault is Fault.DENIED


def object_or_folder(found: Found, url: str) -> tuple[Entry | None, Entry | None]:
    """The object at `url`, and the first one under it. A role need only be allowed the one that is there."""
    entry, under = found.get(url), found.get(urls.as_folder(url))
    if isinstance(under, Entry) and is_denial(entry):
        return None, under
    entry = exactly(found, url)
    if isinstance(under, StoreError):
        if entry and is_denial(under):
            return entry, None
        raise under
    return entry, under


def by_list_of_links(entries: Iterable[Entry]) -> dict[str, list[str]]:
    """The objects that are small enough to be Fusion's links, by the list that would name them."""
    small: dict[str, list[str]] = {}
    for url, size, _, _, _, _ in entries:
        if 0 < size < PATH_MAX and url[0] != "/":
            small.setdefault(urls.folder(url) + urls.LIST_OF_LINKS, []).append(url)
    return {url: named for url, named in small.items() if not urls.key_is_too_long(url)}


async def _find(store: PacedStore, probes: list[str], found: Found, may_list: bool) -> None:
    are_few = len(probes) <= HEADS_FOR_A_LISTING and not any(probe.endswith("/") for probe in probes)
    split = store.split(probes[0])
    if split is Split.NEVER or are_few or len(probes) == 1 or not may_list:
        return await for_each(probes, lambda probe: _find_one(store, probe, found, may_list), AT_ONCE)
    try:
        groups = await (_find_by_page if split is Split.BY_RANGE else _find_by_stem)(store, probes, found)
    except StoreError as error:
        if error.fault is not Fault.DENIED:  # a role may be allowed narrower listings, or only HEADs
            return found.update(dict.fromkeys(probes, error))
        groups, may_list = _set_apart(probes), len({urls.folder(probe[:-1]) for probe in probes}) > 1
    return await for_each(groups, lambda group: _find(store, group, found, may_list), AT_ONCE)


async def _find_by_page(store: PacedStore, probes: list[str], found: Found) -> list[list[str]]:
    """List from the first probe on. Returns those that the page does not answer, in groups."""
    prefix = stem_of(probes)
    entries, token = await store.list(prefix, "" if prefix == probes[0] else _just_before(probes[0]))
    answered = len(probes) if token is None else bisect.bisect_right(probes, entries[-1].url)
    found.update(_matches(probes[:answered], entries))
    rest = probes[answered:]
    if answered < DENSE:
        return _set_apart(rest)
    size = max(math.ceil(0.9 * answered), math.ceil(len(rest) / 16))
    return [rest[start : start + size] for start in range(0, len(rest), size)]


async def _find_by_stem(store: PacedStore, probes: list[str], found: Found) -> list[list[str]]:
    """List what starts as the probes do, while that is cheaper than dividing them. Returns the rest.

    Only the end of the listing shows that a name is absent. The order of keys guides nothing but the cost.
    """
    stem, rest, token, spent = stem_of(probes), probes, None, 0
    if ends_in_dots(stem):
        return branches(probes)
    while True:
        page = await store.list(stem, token=token)
        entries, token = sorted(page.entries), page.token
        found.update(matches := _matches(rest, entries))
        rest = [probe for probe in rest if probe not in matches]
        if token is None or not rest:
            return []
        ahead = len(probes) - bisect.bisect_right(probes, entries[-1].url)
        passed = len(probes) - ahead - bisect.bisect_left(probes, entries[0].url)
        if passed < DENSE and probes[0] <= entries[len(entries) // 2].url <= probes[-1]:
            return _set_apart(rest)  # most of a page lies among them, and yet passes hardly any
        groups = branches(rest)
        if passed >= DENSE and ahead < passed * len(groups):
            continue  # at this pace it ends in fewer pages than there are groups
        spent += HEADS_FOR_A_FULL_PAGE
        if sum(min(len(group), HEADS_FOR_A_LISTING) for group in groups) <= spent + HEADS_FOR_A_FULL_PAGE:
            return groups


def _matches(probes: list[str], entries: list[Entry]) -> dict[str, Entry]:
    listed = [entry.url for entry in entries]
    return {
        probe: entries[index]
        for probe in probes
        if (index := bisect.bisect_left(listed, probe)) < len(listed)
        and (listed[index] == probe or (probe[-1] == "/" and listed[index].startswith(probe)))
    }


async def _find_one(store: PacedStore, probe: str, found: Found, may_list: bool) -> None:
    try:
        if probe.endswith("/"):
            if entries := (await store.list(probe)).entries:
                found[probe] = entries[0]
        elif entry := await _object_at(store, probe, may_list):
            found[probe] = entry
    except StoreError as error:
        found[probe] = error


async def _object_at(store: PacedStore, url: str, may_list: bool) -> Entry | None:
    try:
        info = await store.stat(url)
    except StoreError as error:
        if error.fault is not Fault.DENIED or not may_list:
            raise
        return await by_listing(store, url, error)
    return info.entry if info else None


def _set_apart(probes: list[str]) -> list[list[str]]:
    """Smaller groups: by folder, else by name, else singly."""
    for key in (lambda probe: urls.folder(probe[:-1]), lambda probe: probe.removesuffix("/")):
        groups: dict[str, list[str]] = {}
        for probe in probes:
            groups.setdefault(key(probe), []).append(probe)
        if len(groups) > 1:
            return list(groups.values())
    return [[probe] for probe in probes]


def _just_before(url: str) -> str:
    """A key that sorts before `url` and after nearly all others that do."""
    final = url[-1]
    return url[:-1] + (chr(ord(final) - 1) + "~" if "!" < final <= "~" and len(url.encode()) < 1000 else "")


def stem_of(names: Sequence[str]) -> str:
    """The longest text that starts all of these sorted names. S3 takes any text for a prefix."""
    return os.path.commonprefix([names[0], names[-1]])


def branches(names: Sequence[str]) -> list[list[str]]:
    """Sorted names, grouped by the first character in which they differ."""
    length = len(stem_of(names)) + 1
    return [list(group) for _, group in itertools.groupby(names, lambda name: name[:length])]
