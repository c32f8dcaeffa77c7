"""Turns a run's requests into transfers in the ledger. The ledger is the queue, so memory stays flat."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import RequestError, Shortfall, StoreError, warn
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.moves import EarlierMoves
from outhaul_publisher.ledger.rows import PlannedRow, Problem, RequestRow, Role, Status
from outhaul_publisher.ledger.sightings import Seen, are_in_order
from outhaul_publisher.lookup.objects import (
    Found,
    by_list_of_links,
    exactly,
    is_denial,
    look_up,
    object_or_folder,
)
from outhaul_publisher.naming import Span, at_any_depth, landing_of, meet, overlap
from outhaul_publisher.planning.collisions import NOT_LOOKED_AT, Collisions, File, Placed, Placer
from outhaul_publisher.planning.expansion import Expansion
from outhaul_publisher.planning.links import Links
from outhaul_publisher.planning.lookahead import MANY, Lookahead
from outhaul_publisher.planning.targets import FirstPages
from outhaul_publisher.task_group import TaskGroup, task_group

REQUESTS_IN_A_ROUND = 2000
ROUNDS_AT_ONCE = 16
SPANS_AT_ONCE = 8 * 2 * REQUESTS_IN_A_ROUND  # bounds a stream's memory, however many rounds it makes
DIRECTORIES_AT_ONCE = 64

_Globs = tuple[tuple[str, ...], tuple[str, ...]]  # patterns and excludes
_RULE = "a glob sees the path under the target, and only ** crosses a slash"


class Side(NamedTuple):
    """The sources of a round of requests, or their targets."""

    store_of: Callable[[str], PacedStore]
    seen: Seen  # ahead of the round

    async def look_up(self, probes: Iterable[str]) -> Found:
        wanted, seen = list(probes), self.seen
        found = await look_up(self.store_of, [url for url in wanted if url not in seen])
        return found | {url: answer for url in wanted if (answer := seen.get(url))}


class Sides(NamedTuple):
    """What the requests of a round share."""

    sources: Side
    targets: Side
    first_pages: FirstPages  # of the folders where its directories land


class Planner:
    _expansion_kind: type[Expansion] = Expansion

    def __init__(self, collisions: Collisions) -> None:
        self.collisions, self._plan, self._stores = collisions, collisions.plan, collisions.stores
        self._directories = asyncio.Semaphore(DIRECTORIES_AT_ONCE)
        self._after = self._looked_up_to = 0
        self._rounds: dict[asyncio.Task[object], list[Span]] = {}
        self._globs = _GlobTally()

    @cached_property
    def _links(self) -> Links:
        """Plain objects have no need of it."""
        return Links(self._stores)

    @cached_property
    def _earlier_moves(self) -> EarlierMoves:
        return EarlierMoves(self._plan)

    @cached_property
    def _lookahead(self) -> Lookahead:
        """A few requests have no need of it."""
        return Lookahead(self._plan, self._stores, _probes, self._target_probes)

    @cached_property
    def _may_be_scattered(self) -> bool:
        """If not, each round lists a part of its own, and copies need not wait for a look at them all."""
        return self._plan.run.is_stream or not are_in_order(self._plan, REQUESTS_IN_A_ROUND)

    @cached_property
    def needs_whole_plan(self) -> bool:
        """Whether a refusal could show only in the files, so that all must be planned before any write."""
        plan = self._plan
        return bool(plan.run.is_stream) or plan.may_hide_collisions() or overlap(plan.paths_in_order())

    async def plan_all(self, in_order: bool = False) -> None:
        async with task_group(ROUNDS_AT_ONCE) as tasks:
            while await self.start_round(tasks, in_order):
                pass

    async def start_round(self, tasks: TaskGroup, in_order: bool) -> bool:
        """Begin on the next requests, if there are any. `in_order` lets the earlier of two that clash win."""
        if self.needs_whole_plan:
            self.collisions.watch_sources()
        requests, after = self._plan.unplanned(self._after, REQUESTS_IN_A_ROUND)
        has_moved, self._after = after > self._after, after
        if len(requests) >= MANY and requests[-1].id > self._looked_up_to and self._may_be_scattered:
            self._looked_up_to = await self._lookahead.look_from(requests[0].id)
        if requests:
            await self._start(tasks, requests, in_order)
        return has_moved

    def enter_problems(self, problems: Sequence[Problem]) -> None:
        """Each is a failure that belongs to no request."""
        row = PlannedRow(0, "", "", 0, Status.FAILED, Role.WHOLE_REQUEST)
        self.collisions.enter([row._replace(source=source, note=why) for source, why in problems])

    def warn_of_unmatched(self) -> None:
        for warning in self._globs.warnings():
            warn(warning)

    async def _start(self, tasks: TaskGroup, requests: Sequence[RequestRow], in_order: bool) -> None:
        spans = _spans(requests) if in_order else []
        while sum(map(len, self._rounds.values())) > SPANS_AT_ONCE:
            await asyncio.wait(list(self._rounds), return_when=asyncio.FIRST_COMPLETED)
        if in_the_way := [task for task, theirs in self._rounds.items() if spans and meet(spans, theirs)]:
            await asyncio.wait(in_the_way)
        is_seen = requests[-1].id <= self._looked_up_to
        sources, targets = self._lookahead.seen_for(requests) if is_seen else ({}, {})
        sides = Sides(Side(self._stores.source, sources), Side(self._stores.target, targets), {})
        task = await tasks.start(self._plan_round, requests, sides, in_order)
        self._rounds[task] = spans
        task.add_done_callback(self._rounds.pop)
        await asyncio.sleep(0)  # one with all its answers can end before many more are held in memory

    async def _plan_round(self, requests: Sequence[RequestRow], sides: Sides, in_order: bool) -> None:
        found = await self._look_up(requests, sides)
        await (self._plan_in_order if in_order else self._plan_together)(requests, found, sides)

    async def _look_up(self, requests: Sequence[RequestRow], sides: Sides) -> Found:
        return await sides.sources.look_up(chain.from_iterable(map(_probes, requests)))

    def _target_probes(self, request: RequestRow, file: str | None) -> list[str]:
        return [file] if file and self.collisions.looks_at_targets(request.options) else []

    async def _plan_in_order(self, requests: Sequence[RequestRow], found: Found, sides: Sides) -> None:
        """Objects are entered in order as it is. A directory takes time, so what it overlaps must wait."""
        are_objects = all(
            isinstance(found.get(each.source), Entry) and each.source + "/" not in found for each in requests
        )
        if len(requests) == 1 or are_objects or not overlap(_spans(requests)):
            return await self._plan_together(requests, found, sides)
        middle = len(requests) // 2
        await self._plan_in_order(requests[:middle], found, sides)
        return await self._plan_in_order(requests[middle:], found, sides)

    async def _plan_together(self, requests: Sequence[RequestRow], found: Found, sides: Sides) -> None:
        objects: list[tuple[Placer, Entry]] = []
        others: list[tuple[RequestRow, Entry | None]] = []
        placed: list[Placed] = []
        for request in requests:
            placer = Placer(request, self.collisions)
            try:
                if entry := _as_object(request, found):
                    objects.append((placer, entry))
                else:
                    others.append((request, None))
            except RequestError as error:
                row = request.row(request.source, placer.landing)
                placed.append(self.collisions.refused(row, error, Role.WHOLE_REQUEST))
            except StoreError as error:
                placed.append(placer.whole_row(Status.FAILED, str(error)))
        entries = [entry for placer, entry in objects if placer.follows_links]
        lists = await sides.sources.look_up(by_list_of_links(entries))
        may_hold_links = lists or any(entry.is_link for entry in entries)
        links = await self._links.named_in(lists, entries) if may_hold_links else {}
        for placer, entry in objects:
            if entry.url not in links or not placer.follows_links:
                placed.append(placer.place(entry, placer.landing, placer.request.link or ""))
                self._globs.count(placer)
            elif doubt := links[entry.url]:
                placed.append(placer.whole_row(Status.FAILED, str(doubt)))
            else:
                others.append((placer.request, entry))
        later = {request.id for request, _ in others}
        planned = [request.id for request in requests if request.id not in later]
        async with task_group(len(others) + 1) as tasks:
            await tasks.start(self._enter, placed, planned, sides.targets)
            for request, link in others:
                await tasks.start(self._plan_other, request, link, found, sides)

    async def _enter(self, placed: Sequence[Placed], planned: Sequence[int], targets: Side) -> None:
        files = [each for each in placed if isinstance(each, File)]
        rows = [each for each in placed if isinstance(each, PlannedRow)]
        seen = {each.target for each in files if self.collisions.looks_at_targets(each.request.options)}
        existing = await targets.look_up(seen)
        existing |= {each.target: NOT_LOOKED_AT for each in files if each.target not in seen}
        self.collisions.enter(rows + self.collisions.rows_for(files, existing), planned)
        if rows or files:
            self.collisions.entered()

    async def _plan_other(self, request: RequestRow, link: Entry | None, found: Found, sides: Sides) -> None:
        """A directory, a link, or nothing."""
        expansion = self._expansion_kind(request, self.collisions, self._links)
        expansion.first_pages = sides.first_pages
        placed: list[Placed] = []
        source = request.source
        async with self._directories:
            try:
                if link:
                    placed.append(await expansion.follow(link, expansion.landing, request.link or ""))
                elif source.endswith("/") or source + "/" in found or urls.is_local(source):
                    await self._expand(expansion)
                if not expansion.selected:
                    placed += await self._rows_for_nothing(expansion)
            except StoreError as error:
                placed.append(expansion.whole_row(Status.FAILED, str(error)))
        self._globs.count(expansion)
        await self._enter(placed, (), sides.targets)
        self._plan.mark_planned([request.id], expansion.landing_folder, expansion.may_hold_stale_files)
        self.collisions.announce(request.id)

    async def _expand(self, expansion: Expansion) -> None:
        request = expansion.request
        if request.options.source_type == "object":
            return
        folder, via = request.source, request.link or ""
        if urls.is_local(folder) and os.path.islink(folder):  # a move takes the link, not what lies behind it
            folder, via = os.path.realpath(folder), via or folder
        await expansion.expand(urls.as_folder(folder), via)
        stem = request.source.removesuffix("/")
        if expansion.saw_folder or stem == request.source or request.source == urls.root(request.source):
            return
        # The contents of a Fusion link to a directory.
        found = await look_up(self._stores.source, [stem])
        stub = None if is_denial(found.get(stem)) else exactly(found, stem)
        if (
            stub
            and stub.url in await self._links.among([stub])
            and isinstance(end := await self._links.resolve(stub), str)
        ):
            await expansion.expand(end, stub.url, (stub.url,))

    async def _rows_for_nothing(self, expansion: Expansion) -> list[PlannedRow]:
        request = expansion.request
        if moved := await self._moved_before(expansion):
            expansion.selected = len(moved)
            return moved
        if expansion.seen or expansion.closed_folders:
            return []  # its globs took nothing, which is only a warning
        if request.options.optional:
            return [expansion.whole_row(Status.SKIPPED, "the source is optional, and does not exist")]
        if expansion.saw_folder:
            why = f"{request.source} holds no files; mark it optional if it may be empty"
            return [expansion.whole_row(Status.FAILED, why)]
        has_wildcard = any(character in request.source for character in "*?[{")
        hint = "paths are literal, so select files with --pattern" if has_wildcard else "check its spelling"
        return [expansion.whole_row(Status.FAILED, f"{request.source} does not exist; {hint}")]

    async def _moved_before(self, expansion: Expansion) -> list[PlannedRow]:
        """A move that is asked for again is done, if the targets are still what it left."""
        request = expansion.request
        rows = self._earlier_moves.done_for(request, expansion.landing)
        moved = {row.target: row for row in rows if request.save_as or expansion.namer.selects(row.target)}
        found = await look_up(self._stores.target, moved)
        if all((there := exactly(found, url)) and there.etag == moved[url].target_etag for url in moved):
            return list(moved.values())
        return []


def _spans(requests: Sequence[RequestRow]) -> list[Span]:
    spans: list[Span] = []
    for each in requests:
        landing = each.target if each.save_as else landing_of(each.source, each.target, each.options.base)
        spans += (each.source.rstrip("/") + "/", False), (landing.rstrip("/") + "/", True)
    return sorted(spans)


def _probes(request: RequestRow) -> list[str]:
    source, source_type = request.source, request.options.source_type
    if source_type == "object":
        return [source]
    if source.endswith("/"):
        return []
    if urls.is_local(source):
        return [source]
    return [source + "/"] if source_type == "directory" else [source, source + "/"]


def _as_object(request: RequestRow, found: Found) -> Entry | None:
    """The object that a request names, or None if it names a directory or nothing."""
    source, source_type = request.source, request.options.source_type
    if source_type == "object":
        return exactly(found, source)
    if source.endswith("/") or source_type == "directory":
        return None
    entry, under = object_or_folder(found, source)
    if entry and entry.size and under and not urls.is_local(source):
        raise RequestError(
            f"{source} is both an object and a directory",
            "say which with --source-type object or --source-type directory",
        )
    return None if under and not urls.is_local(source) else entry


class _GlobTally:
    """What a run's globs took, so as to warn of those that cannot have been meant."""

    def __init__(self) -> None:
        self._seen, self._selected = Counter[_Globs](), Counter[_Globs]()
        self._misread: dict[_Globs, str] = {}

    def count(self, placer: Placer) -> None:
        options = placer.request.options
        if any(globs := (options.pattern, options.exclude)):
            self._seen[globs] += placer.seen + placer.closed_folders
            self._selected[globs] += placer.selected
            if placer.misread:
                self._misread.setdefault(globs, placer.misread)

    def warnings(self) -> Iterator[str]:
        for globs, seen in self._seen.items():
            fix = f"; for any depth, write {_flags(*map(at_any_depth, globs))}" * (globs in self._misread)
            if seen and not self._selected[globs]:
                yield Shortfall(
                    f"nothing was published for {_flags(*globs)}: "
                    f"it takes none of the {seen:,} found; {_RULE}{fix}"
                )
            elif fix:
                yield f"{_flags(*globs)} {self._misread[globs]}, since {_RULE}{fix}"


def _flags(patterns: Sequence[str], excludes: Sequence[str]) -> str:
    return " ".join([*(f"--pattern {each!r}" for each in patterns), *(f"--exclude {e!r}" for e in excludes)])
