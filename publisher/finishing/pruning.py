"""Stale files: those in a published directory's target that the directory no longer has."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from datetime import UTC, datetime

from outhaul_core import urls
from outhaul_core.errors import StoreError
from outhaul_core.storage.store import Entry
from outhaul_core.units import format_count
from publisher.crew import for_each
from publisher.finishing.deleting import delete
from publisher.ledger.plan import Plan
from publisher.listing import walk
from publisher.planning.naming import Namer, names_of
from publisher.reach import Reach

COUNTED_AT_MOST = 1000
FOLDERS_AT_ONCE = 16
FOLDERS_NAMED = 5


class Pruner:
    def __init__(self, plan: Plan, reach: Reach, spared: Sequence[str], warn: Callable[[str], None]) -> None:
        """`spared` are the run's own files, such as its receipt."""
        self._plan, self._db, self._run, self._reach = plan, plan.db, plan.run.id, reach
        self._spared, self._warn = spared, warn
        self._sources: set[str] = set()
        self._began = f"{datetime.fromtimestamp(plan.run.started, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:23]
        self._filters: dict[str, list[Namer]] = {}
        self._to_prune: set[str] = set()
        self._suspect: set[str] = set()
        for source, folder, target, number, strangers in self._db.all(
            "SELECT source, folder, target, options, strangers FROM requests"
            " WHERE run = ? AND folder IS NOT NULL",
            self._run,
        ):
            self._sources.add(urls.as_folder(source))
            options = plan.options.by_id[number]
            if (namer := Namer(target, options, None)).takes:
                self._filters.setdefault(folder, []).append(namer)
            if options.prune or strangers:
                (self._to_prune if options.prune else self._suspect).add(folder)

    @property
    def is_asked_for(self) -> bool:
        return bool(self._to_prune)

    async def prune(self, for_real: bool = True) -> None:
        """Call it only after closed input and no failure. Unless `for_real`, it only records."""
        if not self._to_prune:
            return
        self._db.run("CREATE TEMP TABLE IF NOT EXISTS read (url TEXT PRIMARY KEY) WITHOUT ROWID")
        for column in "source", "link":
            self._db.run(
                f"INSERT OR IGNORE INTO read SELECT {column} FROM transfers WHERE run = ? AND {column} != ''",
                self._run,
            )
        outermost = [
            folder
            for folder in self._to_prune
            if not any(above in self._to_prune for above in _folders_above(folder))
        ]
        await for_each(outermost, lambda folder: self._prune(folder, for_real), FOLDERS_AT_ONCE)

    async def mention(self) -> None:
        """Say where stale files lie that nobody asked to prune."""
        found: list[tuple[str, int, str]] = []

        async def count(folder: str) -> None:
            stale: list[Entry] = []
            with contextlib.suppress(StoreError):  # advice is worth no failure
                async with contextlib.aclosing(self._stale(folder)) as batches:
                    async for batch in batches:
                        if len(stale := stale + batch) >= COUNTED_AT_MOST:
                            break
            if stale:
                found.append((folder, len(stale), min(stale).url))

        await for_each(self._suspect - self._to_prune, count, FOLDERS_AT_ONCE)
        for folder, files, example in sorted(found)[:FOLDERS_NAMED]:
            how_many = "at least " * (files >= COUNTED_AT_MOST) + format_count(files, "stale file")
            self._warn(
                f"{folder} holds {how_many} that the source lacks, such as {example}; --prune removes them"
            )
        if len(found) > FOLDERS_NAMED:
            self._warn(f"{len(found) - FOLDERS_NAMED:,} more folders hold stale files")

    async def _prune(self, folder: str, for_real: bool) -> bool:
        """Whether it was wholly pruned."""
        # Finite input was refused for this at the start. A stream, or a link, shows it only now.
        for name in names_of(folder):
            query = "SELECT url FROM read WHERE url >= ? AND url < ? LIMIT 1"
            if source := self._db.value(query, name, name[:-1] + "0"):
                self._warn(f"{folder} was not pruned, since it holds the source {source}")
                return False
        try:
            async with contextlib.aclosing(self._stale(folder)) as batches:
                async for batch in batches:
                    stay = await delete(self._reach.target(folder), batch) if for_real else {}
                    gone = [(self._run, url, size, etag) for url, size, etag, *_ in batch if url not in stay]
                    with self._db.transaction():
                        self._db.run_many("INSERT INTO pruned VALUES (?, ?, ?, ?)", gone)
                    if stay:
                        raise next(iter(stay.values()))
        except StoreError as error:
            self._warn(f"{folder} was not wholly pruned: {error}")
            return False
        return True

    async def _stale(self, folder: str) -> AsyncGenerator[list[Entry]]:
        own_files = [
            folder + own[len(name) :]
            for name in names_of(folder)
            for own in self._spared
            if urls.is_within(own, name[:-1])
        ] + [own for own in self._spared if urls.is_within(folder, own)]
        async with contextlib.aclosing(walk(self._reach.target(folder), folder)) as stretches:
            async for stretch in stretches:
                entries = [entry for entry in stretch.entries if urls.is_text(entry.url)]
                ours = self._plan.owned(entry.url for entry in entries)
                others = [e for e in entries if e.url not in ours and not self._is_spared(e, own_files)]
                moved = self._moved_from_our_sources(others)
                if stale := [entry for entry in others if (entry.url, entry.etag) not in moved]:
                    yield stale

    def _moved_from_our_sources(self, entries: Sequence[Entry]) -> set[tuple[str, str]]:
        """The directory lacks these only because an earlier run moved them, and this is their one copy."""
        return {
            (target, etag)
            for source, target, etag in self._plan.moves_to(entry.url for entry in entries)
            if not self._sources.isdisjoint([*_folders_above(source), urls.as_folder(source)])
        }

    def _is_spared(self, entry: Entry, own_files: Sequence[str]) -> bool:
        url = entry.url
        return (
            (url.endswith("/") and not entry.size)
            or entry.modified[:23] > self._began
            or any(urls.is_within(url, own) for own in own_files)
            or (entry.is_link and self._plan.owns_under(url))
            or any(
                namer.takes and not namer.takes(namer.path_of(url))
                for folder in (_folders_above(url) if self._filters else ())
                for namer in self._filters.get(folder, ())
            )
        )


def _folders_above(url: str) -> list[str]:
    return [url[: index + 1] for index, character in enumerate(url[:-1]) if character == "/"]
