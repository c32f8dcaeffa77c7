"""Listing a prefix in parallel: each key exactly once, and one request if it is small.

One chain of pages gives about 10,000 keys a second. So when a page comes back full, the rest is cut in pieces
that are listed at once: on Amazon S3 at invented keys, and elsewhere between folders. A poor guess costs a
request, and never a key.
"""

import asyncio
import bisect
import os
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import Entry, Level, Page, Split
from outhaul_publisher.lookup.objects import branches, ends_in_dots, stem_of

CHAINS = 32
MOST_CUTS = 15
FEW_PAGES = 6  # a chain that seems no longer is not divided, until it proves to be
MOST_LEVEL_PAGES = 100  # they are held in memory together
STRETCH_ENTRIES = 1000
_url = itemgetter(0)

Herald = Callable[[str], None]  # hears the `after` of a stretch, as soon as that is asked for


class Stretch(NamedTuple):
    """Some of a listing.

    If it `is_exact`, these are all the keys that start with `stem`, past `after` and up to and with `last`.
    """

    entries: list[Entry]
    after: str = ""
    last: str | None = None  # None is the end of the prefix
    is_exact: bool = False
    stem: str = ""

    def covers(self, url: str) -> bool:
        is_in_range = self.after < url and (self.last is None or url <= self.last)
        return self.is_exact and is_in_range and url.startswith(self.stem)


def walk(store: PacedStore, prefix: str, herald: Herald | None = None) -> AsyncGenerator[Stretch]:
    """Stretches come in any order, and no faster than they are taken."""
    if store.split(prefix) is Split.NEVER:
        return in_sequence(store, prefix)
    return _in_parallel(store, prefix, herald)


async def in_sequence(store: PacedStore, prefix: str, token: object = None) -> AsyncGenerator[Stretch]:
    """One page after another, to the end."""
    while True:
        entries, token = await store.list(prefix, token=token)
        yield Stretch(entries)
        if token is None:
            return


async def _in_parallel(store: PacedStore, prefix: str, herald: Herald | None) -> AsyncGenerator[Stretch]:
    steps = _Steps(store, prefix, herald)
    running = steps.running
    try:
        while steps.waiting or running:
            while steps.waiting and len(running) < CHAINS:
                running.add(asyncio.ensure_future(steps.waiting.pop()()))
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for step in done:
                running.remove(step)
                for stretch in step.result():
                    yield stretch
        if stems := tuple(steps.denied):  # a role may be allowed this very prefix, and no longer one
            given = frozenset[str]().union(*steps.denied.values())
            async for entries, *_ in in_sequence(store, prefix):
                yield Stretch(_besides(given, [entry for entry in entries if entry.url.startswith(stems)]))
    finally:
        for step in running:
            step.cancel()
        await asyncio.gather(*running, return_exceptions=True)


class _Chain(NamedTuple):
    """The pages of all that starts with `stem`."""

    stem: str
    given: frozenset[str] = frozenset()  # keys that are out already, and that a division would list again
    token: object | None = None
    pages: int = 0


class _Steps:
    """What is left of a walk. Each step gives some stretches, and adds the steps that follow from it."""

    def __init__(self, store: PacedStore, prefix: str, herald: Herald | None) -> None:
        self._store, self._prefix, self._herald = store, prefix, herald
        self.waiting: list[Callable[[], Awaitable[list[Stretch]]]] = [self._begin]
        self.running: set[asyncio.Future[list[Stretch]]] = set()
        self.denied: dict[str, frozenset[str]] = {}  # by stem, the keys that are out already

    @property
    def _idle(self) -> int:
        return CHAINS - len(self.running) - len(self.waiting)

    async def _begin(self) -> list[Stretch]:
        page = await self._store.list(self._prefix)
        if self._store.split(self._prefix) is Split.BY_RANGE:  # the reply may be the first to tell
            return self._cut(page, "", None)
        return self._take(page, _Chain(self._prefix))

    async def _list_range(self, after: str, end: str | None) -> list[Stretch]:
        if self._herald:
            self._herald(after)
        return self._cut(await self._store.list(self._prefix, after), after, end)

    def _cut(self, page: Page, after: str, end: str | None) -> list[Stretch]:
        entries, token = page
        if token is None or (end is not None and entries[-1].url >= end):
            return [Stretch(up_to(entries, end), after, end, True)]
        bounds = [entries[-1].url, *cuts(entries, end, len(self._prefix), min(self._idle, MOST_CUTS))]
        ranges = list(zip(bounds, [*bounds[1:], end], strict=True))
        self.waiting += (partial(self._list_range, *each) for each in reversed(ranges))
        return [Stretch(entries, after, entries[-1].url, True)]

    async def _follow(self, chain: _Chain) -> list[Stretch]:
        try:
            return self._take(await self._store.list(chain.stem, token=chain.token), chain)
        except StoreError as error:
            if error.fault is not Fault.DENIED or chain.pages:
                raise
            self.denied[chain.stem] = chain.given
            return []

    def _take(self, page: Page, chain: _Chain) -> list[Stretch]:
        stem, given, _, pages = chain
        entries = _besides(given, page.entries)
        if page.token is None:
            return [Stretch(entries, is_exact=not (pages or given), stem=stem)]
        if (pages := pages + 1) <= FEW_PAGES:
            given = given.union(map(_url, entries))
        step = self._divide if pages in (1, FEW_PAGES) and self._idle > 0 else self._follow
        self.waiting.append(partial(step, _Chain(stem, given, page.token, pages)))
        return [Stretch(entries)]

    async def _divide(self, chain: _Chain) -> list[Stretch]:
        """Share the chain's folders among longer stems, or else go on with it."""
        stem, given = chain.stem, chain.given
        known = Counter(_child(stem, url) for url in given)
        # Naming folders of a file or two takes as long as listing their files, so it is soon given up.
        level = await self._whole_level(stem, min(len(given) // len(known), MOST_LEVEL_PAGES))
        files = {entry.url: entry for entry in level.entries}
        children = {_child(stem, url) for url in (*level.folders, *files)}
        seems_short = len(known) > 2 and len(children) * max(known.values()) < FEW_PAGES * len(given)
        if (seems_short and chain.pages == 1) or not known.keys() <= children:
            return await self._follow(chain)
        folders = sorted(child for child in children if child.endswith("/") and child != stem)
        stems = tuple(stems_for(folders, MOST_CUTS) if folders else ())
        for each in reversed(stems):
            its_own = frozenset(url for url in given if url.startswith(each))
            self.waiting.append(partial(self._follow, _Chain(each, its_own)))
        loose = _besides(given, [entry for url, entry in files.items() if not url.startswith(stems)])
        return [Stretch(loose[at : at + STRETCH_ENTRIES]) for at in range(0, len(loose), STRETCH_ENTRIES)]

    async def _whole_level(self, stem: str, most_pages: int) -> Level:
        """Empty if it has more pages than that, or is refused."""
        whole, token = Level([], [], None), None
        try:
            for _ in range(most_pages):
                entries, folders, token = await self._store.list_level(stem, token)
                whole.entries.extend(entries)
                whole.folders.extend(folders)
                if token is None:
                    return whole
        except StoreError as error:
            if error.fault not in (Fault.DENIED, Fault.PERMANENT):  # a role or a store may refuse a delimiter
                raise
        return Level([], [], None)


def stems_for(folders: Sequence[str], wanted: int) -> list[str]:
    """Rising prefixes, of which exactly one starts each sorted folder: `wanted` or a few more, if it can."""
    groups = [folders]
    while len(groups) < min(wanted, len(folders)):
        groups.sort(key=len)
        groups += branches(groups.pop())
    stems = []
    while groups:
        if ends_in_dots(stem := stem_of(group := groups.pop())):
            groups += branches(group)
        else:
            stems.append(stem)
    return sorted(stems)


def _child(stem: str, url: str) -> str:
    """What a listing of `stem` that stops at the next slash shows for `url`."""
    return url[: url.find("/", len(stem)) + 1] or url


def _besides(given: frozenset[str], entries: list[Entry]) -> list[Entry]:
    return sorted(entry for entry in entries if entry.url not in given)


def up_to(entries: list[Entry], last: str | None) -> list[Entry]:
    return entries if last is None else entries[: bisect.bisect_right(entries, last, key=_url)]


def cuts(entries: Sequence[Entry], end: str | None, fixed: int, most: int) -> list[str]:
    """Up to `most` rising keys between a full page's last and `end`, sharing its first `fixed` characters.

    Keys are taken for odometers. The page has turned the wheels from some place onwards, so a turn of that
    wheel by as much again, or of any wheel to its left, is likely a page or more away.
    """
    if most <= 0:
        return []
    first, last = entries[0].url, entries[-1].url
    turning = min(len(os.path.commonprefix([first, last])), len(last) - 1)
    sample = "".join(entry.url[turning:] for entry in entries[:: 1 + len(entries) // 64])
    alphabet = set(filter(str.isalnum, set(sample)))
    candidates: list[str] = []
    for place in range(turning, fixed - 1, -1):
        wheel, kind = last[place], _kind(last[place])
        turns = sorted(
            each for each in alphabet if each > wheel and (place == turning or _kind(each) == kind)
        )
        if place == turning and len(first) > place:
            step = max(1, sum(first[place] < each <= wheel for each in alphabet))
            turns = turns[step::step]
        elif wheel not in alphabet:
            turns = [chr(ord(wheel) + 1)] if wheel.isascii() and wheel.isalnum() else []
        elif kind == "digit":
            turns += sorted(alphabet & set("abcdef")) if alphabet >= set("abcdef") else []
        candidates += (last[:place] + turn for turn in turns)
    candidates = [key for key in candidates if end is None or key < end]
    count = min(most, len(candidates))
    # Always with the farthest, or a long run of wheels that never turn could take every cut.
    return [candidates[number * len(candidates) // count - 1] for number in range(1, count + 1)]


def _kind(character: str) -> str:
    return "digit" if character.isdigit() else "upper" if character.isupper() else "other"
