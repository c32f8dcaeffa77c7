"""Finding many named objects in as few requests as their shape allows.

A page of listing answers for every name in its range, so neighbours share requests. Where the names prove
to be far apart, each folder is tried alone, and then each name.
"""

import bisect
import itertools
import math
import os
from collections.abc import Callable, Iterable

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.store import Entry
from publisher.crew import for_each
from publisher.reach import Site

# A listing costs as much as twelve looks, and takes as long as seven.
LOOKS_FOR_A_LISTING = 8
DENSE = 4
AT_ONCE = 64

Found = dict[str, Entry | StoreError]


async def look_up(site_of: Callable[[str], Site], probes: Iterable[str]) -> Found:
    """Each probe's object, or the error that hid it; a probe that names nothing is left out.

    A probe that ends in a slash gives the first object under it.
    """
    found: Found = {}
    buckets = [list(group) for _, group in itertools.groupby(sorted(set(probes)), urls.root)]
    await for_each(buckets, lambda group: _find(site_of(group[0]), group, found), AT_ONCE)
    return found


def exactly(found: Found, url: str) -> Entry | None:
    """The object at `url`, if any. Raises the error that hid it."""
    result = found.get(url)
    if isinstance(result, StoreError):
        raise result
    return result if result and result.url == url else None


async def _find(site: Site, probes: list[str], found: Found) -> None:
    are_few = len(probes) <= LOOKS_FOR_A_LISTING and not any(probe.endswith("/") for probe in probes)
    if not site.seeks or are_few or len(probes) == 1:
        return await for_each(probes, lambda probe: _find_one(site, probe, found), AT_ONCE)
    try:
        answered = await _find_by_page(site, probes, found)
    except StoreError as error:
        if error.fault is not Fault.DENIED:  # a role may be allowed narrower listings, or only looks
            return found.update(dict.fromkeys(probes, error))
        answered = 0
    rest = probes[answered:]
    if answered >= DENSE:
        size = max(math.ceil(0.9 * answered), math.ceil(len(rest) / 16))
        groups = [rest[start : start + size] for start in range(0, len(rest), size)]
    else:
        groups = _set_apart(rest)
    return await for_each(groups, lambda group: _find(site, group, found), AT_ONCE)


async def _find_by_page(site: Site, probes: list[str], found: Found) -> int:
    """List from the first probe on. Returns how many of them the page answers."""
    prefix = os.path.commonprefix(probes)
    entries, token = await site.list(prefix, "" if prefix == probes[0] else _just_before(probes[0]))
    listed = [entry.url for entry in entries]
    answered = len(probes) if token is None else bisect.bisect_right(probes, listed[-1])
    for probe in probes[:answered]:
        index = bisect.bisect_left(listed, probe)
        if index < len(listed) and (
            listed[index] == probe or (probe[-1] == "/" and listed[index].startswith(probe))
        ):
            found[probe] = entries[index]
    return answered


async def _find_one(site: Site, probe: str, found: Found) -> None:
    try:
        if probe.endswith("/"):
            if entries := (await site.list(probe)).entries:
                found[probe] = entries[0]
        elif info := await site.stat(probe):
            found[probe] = info.entry
    except StoreError as error:
        found[probe] = error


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
