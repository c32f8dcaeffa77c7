"""Listing a prefix in parallel: each key exactly once, and one request if it is small.

One chain of pages gives about 10,000 keys a second. So when a page comes back full, the rest of its range is
cut at invented keys and the pieces are listed at once. A poor guess costs a request, and never a key.
"""

import asyncio
import bisect
import os
from collections.abc import AsyncGenerator, Sequence
from operator import itemgetter
from typing import NamedTuple, Protocol

from outhaul_core.storage.store import Entry, Page

CHAINS = 32
MOST_CUTS = 15
_url = itemgetter(0)


class Lister(Protocol):
    @property
    def seeks(self) -> bool: ...

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page: ...


class Stretch(NamedTuple):
    """Some of a listing. If it `is_exact`, these are all the keys past `after`, up to and with `last`."""

    entries: list[Entry]
    after: str = ""
    last: str | None = None  # None is the end of the prefix
    is_exact: bool = False

    def covers(self, url: str) -> bool:
        return self.is_exact and self.after < url and (self.last is None or url <= self.last)


async def walk(store: Lister, prefix: str) -> AsyncGenerator[Stretch]:
    """Stretches come in any order, and no faster than they are taken."""
    if not store.seeks:
        page = await store.list(prefix)
        yield Stretch(page.entries)
        while page.token is not None:
            page = await store.list(prefix, token=page.token)
            yield Stretch(page.entries)
        return
    ranges: list[tuple[str, str | None]] = [("", None)]
    running: dict[asyncio.Future[Page], tuple[str, str | None]] = {}
    try:
        while ranges or running:
            while ranges and len(running) < CHAINS:
                after, end = ranges.pop()
                running[asyncio.ensure_future(store.list(prefix, after))] = after, end
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for listing in done:
                (after, end), (entries, token) = running.pop(listing), listing.result()
                if token is None or (end is not None and entries[-1].url >= end):
                    yield Stretch(up_to(entries, end), after, end, True)
                    continue
                idle = min(CHAINS - len(running) - len(ranges) - 1, MOST_CUTS)
                bounds = [entries[-1].url, *cuts(entries, end, len(prefix), idle)]
                ranges += reversed(list(zip(bounds, [*bounds[1:], end], strict=True)))
                yield Stretch(entries, after, entries[-1].url, True)
    finally:
        for listing in running:
            listing.cancel()
        await asyncio.gather(*running, return_exceptions=True)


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
    sample = (entry.url[turning:] for entry in entries[:: 1 + len(entries) // 64])
    alphabet = {character for tail in sample for character in tail if character.isalnum()}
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
    return [candidates[index * len(candidates) // count] for index in range(count)]


def _kind(character: str) -> str:
    return "digit" if character.isdigit() else "upper" if character.isupper() else "other"
