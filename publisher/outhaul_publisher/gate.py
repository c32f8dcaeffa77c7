"""The one gate for destruction. Whatever a run deletes or replaces passes here, and only on evidence.

| To be destroyed     | The evidence                                                                         |
|---------------------|--------------------------------------------------------------------------------------|
| a target's bytes    | no file of the run, nor the ledger, is there; the write is conditional on its ETag   |
| a move's source     | it is what was copied, and its target is another file that holds those bytes now     |
| a stale file        | no file of the run is there, and it is not, or for a move cannot be, an only copy    |
| an earlier record   | no file of the run is there. Records are receipts, sums files and markers            |
| an earlier marker   | it is removed whatever it holds, since it would vouch for files that are to change   |
| an undone file      | its bucket keeps it as a version, and it is not the only copy that a move has left   |
| a folder            | it is empty, or Nextflow would have replaced it                                      |
| a draft             | the ledger names it, or it was begun for a target of the run since the run began     |

Files are known by identity, and what could not be read is no evidence. A worker deletes only its own
draft, and replaces only the version that its job names. A role that may not read its targets gets weaker
evidence, and a warning: docs/reference/permissions.md has each case.
"""

import contextlib
import functools
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence

from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError, warn
from outhaul_core.storage.local import drafts
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.syncs import sync_names
from outhaul_core.storage.local.versions import are_one_file
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.store import ANYTHING, Entry, ObjectInfo, Store, Upload
from outhaul_core.threads import in_thread
from outhaul_publisher.ledger.claims import Claims, is_ledger
from outhaul_publisher.ledger.moves import EarlierMoves
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import Copied, PlannedRow
from outhaul_publisher.lookup.objects import Found, exactly, is_denial, look_up
from outhaul_publisher.overwrite import is_as_read, is_as_written

COMPARED_BYTES = 4 << 20
DELETED_AT_ONCE = 1000
FOLDERS_REMEMBERED = 1024
_RECORDS = {"receipt": "receipt", "sums": "sums file", "marker": "marker"}  # by setting
_UNCONFIRMED = (
    "the role may not look at some targets, so their sources are deleted on the store's word that it wrote "
    "them; with s3:ListBucket or s3:GetObject there, each is confirmed first"
)
_UNGUARDED = (
    "the role may not read the stale files, so each is listed and then deleted: "
    "without s3:GetObject, a race with another writer is unguarded"
)


class Gate:
    def __init__(self, plan: Plan, stores: PacedStores) -> None:
        self._plan, self._stores, self.claims = plan, stores, Claims(plan)
        self.earlier_moves = EarlierMoves(plan)
        records = {url: setting for setting in _RECORDS if (url := plan.run.settings.get(setting))}
        self._records = {name: records[url] for url, name in self.claims.names(records).items()}
        store, source_store = plan.run.settings["stores"]
        self._is_one_endpoint = source_store in (None, store)

    def are_in_the_clear(self, sources: set[str], targets: Mapping[str, str]) -> bool:
        """Whether no file among these names can meet an `objection`. `targets` are names by URL."""
        places, folder = set(targets.values()), self._plan.state_folder
        return not (
            len(places) < len(targets)
            or sources & {*places, *self._records}
            or any(is_ledger(place, folder) for place in places)
            or self.claims.read(places)
            or self.claims.written(sources | {place for place in places if place[0] == "/"})
        )

    def objection(self, row: PlannedRow, source: str, target: str) -> RequestError | None:
        """Why a file, whose two ends have these names, must not be written."""
        if is_ledger(target, self._plan.state_folder):
            return RequestError(f"{row.target} is this run's ledger", "exclude it, or use --state-dir")
        if setting := self._records.get(source):
            return RequestError(
                f"the {_RECORDS[setting]} would replace the source {row.source}",
                f"exclude it, or name another --{setting}",
            )
        read = self.claims.read([target] if source != target else [])
        if read and self.replaces(row, read[target]):
            return both_ends(row.target)
        for path in self.claims.paths_to(target):
            if path != row.target and (owner := self._plan.owner_of(path)) and owner[1].source != row.source:
                return RequestError(
                    f"{owner[1].source} and {row.source} would both be published to {target}, "
                    f"as {path} and as {row.target}",
                    "remove the link between them, or give them different targets",
                )
        return None

    def replaces(self, writer: PlannedRow, etag: str) -> bool:
        """Whether `writer`'s target is the source of that name. Two endpoints may be one store's."""
        is_one_store = self._is_one_endpoint or urls.scheme(writer.target) != "s3"
        return is_one_store or etag in (writer.expect, writer.target_etag)

    def check_own_file(self, url: str, exists: bool, option: str = "--receipt") -> None:
        """Raises if the record that `option` puts at `url` would replace one of the run's files."""
        self.claims.survey(with_sources=exists)
        name = self.claims.names([url])[url]
        if (
            self.claims.written([name])
            or self.claims.read([name])
            or is_ledger(name, self._plan.state_folder)
        ):
            raise RequestError(
                f"it would replace {url}, one of the run's files", f"resume with another {option}"
            )

    async def doubt_about(self, copy: Copied, targets: Found) -> str | None:
        """Why a target cannot stand in for its source. The copy may be days old."""
        try:
            there = exactly(targets, copy.target)
            if there is None or there.is_link or not await self._holds(there, copy):
                return (
                    f"{copy.target} is no longer a copy of its source, so the source was kept; "
                    "resume looks again"
                )
        except StoreError as error:
            if error.fault is Fault.DENIED and self._has_the_stores_word(copy):
                warn(_UNCONFIRMED)
                return None
            return f"the source was kept, since its target could not be confirmed: {error}"
        if (
            urls.is_local(copy.target)
            and urls.is_local(copy.source)
            and are_one_file(copy.source, copy.target)
        ):
            return f"{copy.target} is the source itself, under another name; choose another target"
        return None

    async def delete_sources(self, sources: Sequence[Entry], copies: Mapping[str, Copied]) -> dict[str, str]:
        """Of copies that are beyond doubt. Returns why each that stays does."""
        names = self.claims.names(entry.url for entry in sources)
        written, stay = self.claims.written(names.values()), {}
        # A target that was found in place may be the work of a run that was killed before its last sync.
        if on_disk := [target for url, *_ in sources if urls.is_local(target := copies[url].target)]:
            try:
                with sorted_faults("sync its target's folder"):
                    await in_thread(sync_names, on_disk)
            except StoreError as error:
                return {entry.url: str(error) for entry in sources}
        for url, _, etag, *_ in sources:
            if names[url] in written or self.claims.is_on_the_way(names[url]):
                stay[url] = "it is, or leads to, a target of this run"
            elif not copies[url].link and etag != copies[url].source_etag:
                stay[url] = "it has changed since it was copied"
        errors = await _delete(self._stores.source, (entry for entry in sources if entry.url not in stay))
        return stay | {url: str(error) for url, error in errors.items()}

    def unclaimed(self, entries: Sequence[Entry], own_files: Iterable[str]) -> list[Entry]:
        """Those that are not the run's under any name."""
        names = self.claims.names(entry.url for entry in entries)
        own = self.claims.names(own + end for own in own_files for end in ("", "/")).values()
        claimed = self.claims.written(names.values()) | self.claims.read(names.values())
        return [
            entry
            for entry in entries
            if (name := names[entry.url]) not in claimed
            and not (self.claims.is_on_the_way(name) or any(urls.is_within(name, each) for each in own))
        ]

    def only_copies(self, stale: Sequence[Entry], is_moving: bool) -> set[str]:
        """Those that a move left here. After a move that no ledger has, any but a recorded copy may be."""
        moved = self.earlier_moves.left_among(stale)
        if not is_moving:
            return moved
        proofs = self._plan.proofs([entry.url for entry in stale])
        return moved | {
            entry.url
            for entry in stale
            if not ((proof := proofs.get(entry.url)) and is_as_written(entry, proof.target_etag, proof.time))
        }

    async def delete_stale(self, stale: Sequence[Entry]) -> dict[str, StoreError]:
        """Of those that are `unclaimed`, and no `only_copies`. Returns those that stay."""
        self._plan.ledger.note_pruning(self._plan.run, stale)
        stay = await _delete(self._stores.target, stale)
        denied = [each for each in stale if urls.scheme(each.url) == "s3" and is_denial(stay.get(each.url))]
        if not denied or not await self._may_not_read(denied[0].url):
            return stay
        # Amazon takes a condition on a delete only from a role that may read, so a listing stands in for it.
        found = await look_up(self._stores.target, (entry.url for entry in denied))
        unchanged = [
            entry._replace(etag=ANYTHING)
            for entry in denied
            if isinstance(now := found.get(entry.url), Entry) and now.etag == entry.etag
        ]
        for entry in unchanged:
            del stay[entry.url]
        if len(left := await _delete(self._stores.target, unchanged)) < len(unchanged):
            warn(_UNGUARDED)
        return stay | left

    def remove_empty(self, folders: Iterable[str]) -> None:
        for folder in sorted(folders, key=len, reverse=True):
            with contextlib.suppress(OSError):  # it holds something, or is not ours to remove
                os.rmdir(folder.rstrip("/"))

    def clear_way(self, obstacle: str, sources: Iterable[str]) -> None:
        """Remove what Nextflow would, before it copies. Raises `StoreError` for what must stay."""
        if self._plan.owned([obstacle]) or self._plan.owns_under(obstacle):
            message = f"this run publishes both a file and a folder at {obstacle}"
            raise StoreError(Fault.PERMANENT, "FileAndFolder", message, "give them different targets")
        name, needed = self.claims.names([obstacle])[obstacle], [*sources, self._plan.state_folder]
        if any(urls.is_within(each, name) for each in (*needed, *self.claims.names(needed).values())):
            message = f"{obstacle} is in the way, and holds the output itself or outhaul's ledger"
            raise StoreError(Fault.PERMANENT, "HoldsTheSource", message, "choose another target")
        with sorted_faults(f"replace {obstacle}"):
            is_folder = os.path.isdir(obstacle) and not os.path.islink(obstacle)
            shutil.rmtree(obstacle) if is_folder else os.unlink(obstacle)

    def _has_the_stores_word(self, copy: Copied) -> bool:
        """A role that never could look has no evidence but the reply to this head's own write."""
        is_fresh = copy.time >= self._plan.taken_up_s
        return copy.was_written_unseen and is_fresh and not urls.is_local(copy.target)

    async def _may_not_read(self, url: str) -> bool:
        return is_denial((await look_up(self._stores.target, [url], may_list=False)).get(url))

    async def _holds(self, target: Entry, copy: Copied) -> bool:
        if (target.etag, target.size) != (copy.target_etag, copy.size):
            return False
        if not (urls.is_local(copy.source) or urls.is_local(copy.target)):
            return True
        # A local ETag survives `cp -p`. The change time does not, but a new hard link moves that too.
        reading, writing = self._stores.source(copy.source), self._stores.target(copy.target)
        if not (info := await reading.stat(copy.source)) or (source := info.entry).etag != copy.source_etag:
            return True  # there is nothing of this copy's left to delete
        if is_as_read(source, copy.source_modified, copy.time) and is_as_written(
            target, target.etag, copy.time
        ):
            return True
        for offset in range(0, copy.size, COMPARED_BYTES):
            size = min(COMPARED_BYTES, copy.size - offset)
            if await reading.read(source, offset, size) != await writing.read(target, offset, size):
                return False
        return True


async def discard_drafts(store: PacedStore, target: str, known: str | None, since_s: float | None) -> None:
    """The upload that is `known`, and with `since_s` any for this target that was begun from then on.

    One whose id was lost can be told from another writer's only by its key and age. If this aborts another
    run's, that run begins it again.
    """
    if known:
        await store.abort_upload(Upload(target, known))
    for upload in await store.open_uploads(target, since_s) if since_s else ():
        await store.abort_upload(upload)


class LeftDrafts:
    """Those that a killed process left beside local targets. It blocks."""

    def __init__(self, since_s: float) -> None:
        self._since_s = since_s
        self._in_folder = functools.lru_cache(FOLDERS_REMEMBERED)(drafts.by_name_prefix)

    def discard(self, targets: Iterable[str]) -> None:
        for target in targets:
            with contextlib.suppress(OSError):  # they are hidden, and do no harm
                if found := self._in_folder(folder := urls.folder(target)):
                    for name in found.get(drafts.name_prefix(target), ()):
                        if drafts.is_draft_of(target, name, self._since_s):
                            drafts.discard(folder + name)


async def remove_marker(store: PacedStore, url: str) -> None:
    """Whatever is there. Only S3 deletes unseen: elsewhere, one that changes meanwhile is looked at again."""
    is_s3 = urls.scheme(url) == "s3"
    while info := ObjectInfo(Entry(url, 0, ANYTHING, "")) if is_s3 else await store.stat(url):
        error = (await _delete_batch(store, [info.entry])).get(url)
        if error is None:
            if urls.is_local(url):  # or a power cut could bring it back, beside files that have changed
                with sorted_faults(f"remove {url}"):
                    await in_thread(sync_names, [url])
            return
        if is_s3 or error.fault is not Fault.PRECONDITION:
            raise error


async def cover(stores: PacedStores, files: Iterable[Entry]) -> dict[str, StoreError]:
    """With delete markers, in buckets that were seen to keep versions. Returns those that stay."""
    return await _delete(stores.target, files)


def remove_link(path: str) -> None:
    """A link holds no bytes, and what it leads to stays."""
    if os.path.islink(path):
        os.unlink(path)


def both_ends(url: str) -> RequestError:
    return RequestError(f"{url} is both a source and a target", "publish them in two runs, in order")


async def _delete(store_of: Callable[[str], PacedStore], entries: Iterable[Entry]) -> dict[str, StoreError]:
    """Each only at the ETag that it was seen with. Returns those that stay, by URL."""
    stay: dict[str, StoreError] = {}
    for root, group in itertools.groupby(sorted(entries), lambda entry: urls.root(entry.url)):
        while batch := list(itertools.islice(group, DELETED_AT_ONCE)):
            stay |= await _delete_batch(store_of(root), batch)
    return stay


async def _delete_batch(store: PacedStore, batch: list[Entry]) -> dict[str, StoreError]:
    """Keys that meet a transient fault are sent again, together."""
    stay: dict[str, StoreError] = {}

    async def attempt(unpaced: Store) -> None:
        nonlocal batch
        errors = await unpaced.delete(batch)
        # A key that is missing is gone, perhaps by an earlier try whose reply was lost.
        stay.update({url: error for url, error in errors.items() if error.fault is not Fault.MISSING})
        batch = [
            entry
            for entry in batch
            if entry.url in stay and stay[entry.url].fault in (Fault.TRANSIENT, Fault.THROTTLED)
        ]
        if again := [stay.pop(entry.url) for entry in batch]:
            raise again[0]

    try:
        if fence := store.traffic.fence:
            for entry in batch:
                fence(entry.url, "delete")
        await store.ask(batch[0].url, attempt)
    except StoreError as error:
        stay |= {entry.url: error for entry in batch}
    return stay
