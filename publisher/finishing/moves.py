"""The second phase of a move. A source goes only if its targets hold it, and it has not changed."""

import os
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from outhaul_core import urls
from outhaul_core.errors import StoreError
from outhaul_core.storage.file_versions import are_one_file
from outhaul_core.storage.store import Entry
from publisher.crew import for_each
from publisher.finishing.deleting import BATCH, delete
from publisher.ledger.plan import Plan
from publisher.ledger.rows import OWNER, WHOLE_REQUEST
from publisher.lookup import Found, exactly, look_up
from publisher.planning.links import Links
from publisher.reach import Reach

if TYPE_CHECKING:
    from outhaul_core.storage.filesystem import FileSystemStore

BATCHES_AT_ONCE = 8
LEFT = "source left behind: "


class _Copied(NamedTuple):
    id: int
    source: str
    source_etag: str
    link: str
    target: str
    target_etag: str
    size: int


async def delete_sources(plan: Plan, reach: Reach, warn: Callable[[str], None]) -> None:
    """Call it only once the plan is whole. It is safe to cut short, and to repeat."""
    if moving := ", ".join(
        str(number) for number, options in plan.options.by_id.items() if options.mode == "move"
    ):
        await _Move(plan, reach, moving).finish(warn)


class _Move:
    def __init__(self, plan: Plan, reach: Reach, moving: str) -> None:
        self._plan, self._db, self._run, self._reach = plan, plan.db, plan.run.id, reach
        self._is_moving = f"options IN ({moving})"
        self._links = Links(reach)

    async def finish(self, warn: Callable[[str], None]) -> None:
        await self._for_copied(self._confirm_targets)
        self._note_needed_sources()
        await self._for_copied(self._delete)
        self._db.run("DROP TABLE needed")
        await self._remove_emptied_folders()
        [(count, example)] = self._db.all(
            "SELECT count(*), min(note) FROM transfers WHERE run = ? AND status = 'copied' AND note LIKE ?",
            *(self._run, LEFT + "%"),
        )
        if count:
            warn(f"{count:,} copied, but with the {example}; the receipt names each, and resume tries again")

    async def _for_copied(self, work: Callable[[list[_Copied]], Coroutine[Any, Any, None]]) -> None:
        def batches() -> Iterator[list[_Copied]]:
            query = (
                f"SELECT {', '.join(_Copied._fields)} FROM transfers WHERE run = ? AND id > ?"
                f" AND status = 'copied' AND role = {OWNER} AND {self._is_moving} ORDER BY id LIMIT {BATCH}"
            )
            after = 0
            while rows := self._db.all(query, self._run, after):
                after = rows[-1][0]
                yield list(map(_Copied._make, rows))

        await for_each(batches(), work, BATCHES_AT_ONCE)

    async def _confirm_targets(self, batch: list[_Copied]) -> None:
        """The copy may be days old, and a target may have been replaced or deleted since."""
        found = await look_up(self._reach.target, [row.target for row in batch])
        doubts = [(doubt, self._run, row.id) for row in batch if (doubt := _doubt_about(row, found))]
        with self._db.transaction():
            self._db.run_many(
                "UPDATE transfers SET status = 'failed', proven = 0, note = ? WHERE run = ? AND id = ?",
                doubts,
            )

    def _note_needed_sources(self) -> None:
        self._db.run("CREATE TEMP TABLE needed (url TEXT PRIMARY KEY, whole INTEGER) WITHOUT ROWID")
        for column in "source", "link":
            self._db.run(
                f"INSERT INTO needed SELECT rtrim({column}, '/'), role = {WHOLE_REQUEST} FROM transfers"
                f" WHERE run = ? AND {column} != ''"
                f" AND (status IN ('failed', 'pending') OR status = 'skipped' AND {self._is_moving})"
                " ON CONFLICT DO UPDATE SET whole = whole OR excluded.whole",
                self._run,
            )
        self._unplanned = {url for (url,) in self._db.all("SELECT url FROM needed WHERE whole")}

    def _is_needed(self, url: str) -> bool:
        """By a transfer that has not happened, or by a request that is still to be listed."""
        if self._db.value("SELECT 1 FROM needed WHERE url = ?", url.rstrip("/")):
            return True
        return bool(self._unplanned) and not self._unplanned.isdisjoint(urls.with_parents(url)[1:])

    async def _delete(self, batch: list[_Copied]) -> None:
        doomed = {row.link or row.source: row for row in batch}
        kept = dict.fromkeys(self._plan.owned(doomed), "it is a target of this run")
        kept |= {url: "another of its transfers has not succeeded" for url in doomed if self._is_needed(url)}
        # Looked at first, since some stores ignore the condition on a delete.
        found = await look_up(self._reach.source, doomed.keys() - kept.keys())
        kept |= {url: str(error) for url, error in found.items() if isinstance(error, StoreError)}
        there = [entry for url, entry in found.items() if isinstance(entry, Entry) and entry.url == url]
        links = await self._links.among([entry for entry in there if doomed[entry.url].link])
        by_store: dict[str, list[Entry]] = {}
        for entry in there:
            row = doomed[entry.url]
            if links.get(entry.url, True) is None if row.link else entry.etag == row.source_etag:
                by_store.setdefault(urls.root(entry.url), []).append(entry)
            else:
                kept[entry.url] = "it has changed since it was copied"
        for root, entries in by_store.items():
            kept |= {
                url: str(error) for url, error in (await delete(self._reach.source(root), entries)).items()
            }
        whys = ((kept.get(row.link or row.source), row.id) for row in batch)
        with self._db.transaction():
            self._db.run_many(
                "UPDATE transfers SET status = ?, note = ? WHERE run = ? AND id = ?",
                [
                    ("copied", LEFT + why, self._run, number) if why else ("moved", "", self._run, number)
                    for why, number in whys
                ],
            )

    async def _remove_emptied_folders(self) -> None:
        for (source,) in self._db.all(
            f"SELECT source FROM requests WHERE run = ? AND {self._is_moving}"
            " AND folder IS NOT NULL AND source LIKE '/%' AND source NOT LIKE '%/'",
            self._run,
        ):
            if os.path.isdir(source) and not os.path.islink(source):
                await cast("FileSystemStore", self._reach.stores.source(source)).remove_empty_folders(source)


def _doubt_about(row: _Copied, targets: Found) -> str | None:
    try:
        there = exactly(targets, row.target)
    except StoreError as error:
        return f"the source was kept, since its target could not be confirmed: {error}"
    if there is None or (there.etag, there.size) != (row.target_etag, row.size) or there.is_link:
        return f"{row.target} is no longer what was copied there, so the source was kept; resume looks again"
    if urls.is_local(row.target) and urls.is_local(row.source) and are_one_file(row.source, row.target):
        return f"{row.target} is the source itself, under another name; choose another target"
    return None
