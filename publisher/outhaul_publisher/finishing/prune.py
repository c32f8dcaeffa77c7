"""Stale files: those in a published directory's target that the directory no longer has."""

import contextlib
from collections.abc import AsyncGenerator, Sequence

from outhaul_core import urls
from outhaul_core.errors import Shortfall, StoreError, warn
from outhaul_core.storage.local.versions import date_of
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_core.units import format_count
from outhaul_publisher.gate import Gate
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.lookup.listing import walk
from outhaul_publisher.naming import Namer
from outhaul_publisher.task_group import for_each

COUNTED_AT_MOST = 1000
FOLDERS_AT_ONCE = 16
NAMED = 5


class Pruner:
    def __init__(self, plan: Plan, stores: PacedStores, spared: Sequence[str]) -> None:
        """`spared` are the run's own files, such as its receipt."""
        self._plan, self._stores = plan, stores
        self._spared, self._gate = spared, Gate(plan, stores)
        self._has_moves = plan.options.has_moves
        self._sources: set[str] = set()
        self._began = date_of(int(plan.run.started * 10**9))[:23]
        self._filters: dict[str, dict[object, Namer]] = {}  # by folder, and once for all that are alike
        self._to_prune: set[str] = set()
        self._suspect: set[str] = set()
        self._from_buckets: set[str] = set()
        for source, target, folder, options, may_hold_stale_files in plan.directories():
            self._sources.add(urls.as_folder(source))
            if (namer := Namer(target, options, None)).takes:
                self._filters.setdefault(folder, {})[target, options.pattern, options.exclude] = namer
            if options.prune or may_hold_stale_files:
                (self._to_prune if options.prune else self._suspect).add(folder)
            if not urls.is_local(source):
                self._from_buckets.add(folder)

    async def prune(self, for_real: bool = True) -> None:
        """Call it only after closed input and no failure. Unless `for_real`, it only records."""
        if not self._to_prune:
            return
        self._gate.claims.survey(with_sources=True)
        outermost = [
            folder
            for folder in self._to_prune
            if not any(above in self._to_prune for above in _folders_above(folder))
        ]
        await for_each(outermost, lambda folder: self._prune(folder, for_real), FOLDERS_AT_ONCE)

    async def note_stale_files(self) -> bool:
        """Whether there may be any. It costs a listing, and notes only those on S3, which can come back."""
        clean = set[str]()

        async def note(folder: str) -> None:
            with contextlib.suppress(StoreError):  # the prune will meet it too
                is_clean = True
                async with contextlib.aclosing(self._stale(folder)) as batches:
                    async for batch in batches:
                        self._plan.ledger.note_pruning(self._plan.run, batch)
                        is_clean = False
                if is_clean:
                    clean.add(folder)

        if folders := [folder for folder in self._to_prune if urls.scheme(folder) == "s3"]:
            self._gate.claims.survey(with_sources=True)
            await for_each(folders, note, FOLDERS_AT_ONCE)
        return clean != self._to_prune

    async def warn_of_stale_files(self) -> None:
        """Say where stale files lie that nobody asked to prune."""
        found: list[tuple[str, int, str]] = []

        async def count(folder: str) -> None:
            stale: list[Entry] = []
            with contextlib.suppress(StoreError):  # advice is worth no failure
                async with contextlib.aclosing(self._stale(folder)) as batches:
                    async for batch in batches:
                        files = [entry for entry in batch if not _is_folder(entry)]
                        only_copies = self._only_copies(files)
                        stale += (entry for entry in files if entry.url not in only_copies)
                        if len(stale) >= COUNTED_AT_MOST:
                            break
            if stale:
                found.append((folder, len(stale), min(stale).url))

        if unpruned := self._suspect - self._to_prune:
            self._gate.claims.survey(with_sources=False)
        await for_each(unpruned, count, FOLDERS_AT_ONCE)
        for folder, files, example in sorted(found)[:NAMED]:
            how_many = "at least " * (files >= COUNTED_AT_MOST) + format_count(files, "stale file")
            warn(f"{folder} holds {how_many} that the source lacks, such as {example}; --prune removes them")
        if len(found) > NAMED:
            warn(f"{len(found) - NAMED:,} more folders hold stale files")

    async def _prune(self, folder: str, for_real: bool) -> bool:
        """Whether it was wholly pruned."""
        # Finite input was refused for this at the start. A stream, or a link, shows it only now.
        claims = self._gate.claims
        if source := claims.first_read_under(claims.names([folder])[folder]):
            warn(Shortfall(f"{folder} was not pruned, since it holds the source {source}"))
            return False
        left, named, emptied, faults = 0, list[str](), set[str](), list[str]()
        try:
            async with contextlib.aclosing(self._stale(folder)) as batches:
                async for batch in batches:
                    faults += (entry.trouble for entry in batch if _is_folder(entry) and entry.trouble)
                    only_copies = self._only_copies(batch)
                    left, named = left + len(only_copies), sorted([*named, *only_copies])[:NAMED]
                    to_delete = [entry for entry in batch if entry.url not in only_copies]
                    await self._delete([entry for entry in to_delete if not _is_folder(entry)], for_real)
                    emptied |= {urls.folder(entry.url) for entry in to_delete if urls.is_local(folder)}
        except StoreError as error:
            faults.append(str(error))
        if for_real:
            self._remove_stale_folders(folder, emptied)
        if faults:
            warn(Shortfall(f"{folder} was not wholly pruned: {faults[0]}"))
        if left:
            warn(
                Shortfall(
                    f"{format_count(left, 'stale file')} kept, since a move may have left no other copy: "
                    f"{', '.join(named)}{', …' * (left > NAMED)}; delete by hand what is not wanted"
                )
            )
        return not faults

    async def _delete(self, files: Sequence[Entry], for_real: bool) -> None:
        stay = await self._gate.delete_stale(files) if for_real else {}
        self._plan.add_pruned(file for file in files if file.url not in stay)
        if stay:
            raise next(iter(stay.values()))

    def _remove_stale_folders(self, root: str, emptied: set[str]) -> None:
        inside = {f"{path}/" for each in emptied for path in urls.with_parents(each[:-1]) if path > root[:-1]}
        unwanted = [Entry(path, 0, "", "") for path in inside]
        unwanted = [entry for entry in unwanted if not self._is_spared(entry)]
        self._gate.remove_empty(entry.url for entry in self._gate.unclaimed(unwanted, self._spared))

    async def _stale(self, folder: str) -> AsyncGenerator[list[Entry]]:
        async with contextlib.aclosing(walk(self._stores.target(folder), folder)) as stretches:
            async for stretch in stretches:
                entries = [entry for entry in stretch.entries if urls.is_text(entry.url)]
                others = [e for e in self._gate.unclaimed(entries, self._spared) if not self._is_spared(e)]
                moved = self._moved_from_our_sources(others)
                if stale := [entry for entry in others if (entry.url, entry.etag) not in moved]:
                    yield stale

    def _only_copies(self, stale: Sequence[Entry]) -> set[str]:
        return self._gate.only_copies([e for e in stale if not _is_folder(e)], self._has_moves)

    def _moved_from_our_sources(self, entries: Sequence[Entry]) -> set[tuple[str, str]]:
        """The directory lacks these only because an earlier run moved them, so they are not stale."""
        return {
            (target, etag)
            for source, target, etag in self._gate.earlier_moves.to(entries)
            if not self._sources.isdisjoint([*_folders_above(source), urls.as_folder(source)])
        }

    def _is_spared(self, entry: Entry) -> bool:
        url, is_unseen = entry.url, _is_folder(entry) and entry.trouble
        return (
            (_is_folder(entry) and not is_unseen and self._keeps_folder(entry))
            or entry.modified[:23] > self._began
            or any(
                not (namer.may_take_under if is_unseen else namer.selects)(url)
                for folder in (_folders_above(url) if self._filters else ())
                for namer in self._filters.get(folder, {}).values()
            )
        )

    def _keeps_folder(self, folder: Entry) -> bool:
        """Folders are pruned only where they are published. One that was found empty may have been moved."""
        return (
            not urls.is_local(folder.url)
            or not self._from_buckets.isdisjoint(_folders_above(folder.url))
            or bool(folder.etag and self._has_moves)
        )


def _is_folder(entry: Entry) -> bool:
    return entry.url.endswith("/") and not entry.size


def _folders_above(url: str) -> list[str]:
    return [url[: index + 1] for index, character in enumerate(url[:-1]) if character == "/"]
