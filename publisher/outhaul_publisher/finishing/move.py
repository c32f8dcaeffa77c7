"""The second phase of a move. A source goes only if its targets hold it, and it has not changed."""

import os
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from outhaul_core import urls
from outhaul_core.errors import Shortfall, StoreError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_core.units import format_count
from outhaul_publisher.delete import BATCH
from outhaul_publisher.gate import Gate
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import OWNER, WHOLE_REQUEST, Copied
from outhaul_publisher.lookup.objects import look_up
from outhaul_publisher.planning.links import Links
from outhaul_publisher.task_group import for_each

BATCHES_AT_ONCE = 8
LEFT = "source left behind: "


# SEAM: finish.delete_sources
async def delete_sources(plan: Plan, reach: PacedStores) -> None:
    if plan.options.has_moves:
        await Move(plan, reach).finish()


has_sources_left = Plan.has_sources_left  # SEAM: plan.has_sources_left()


class Move:
    def __init__(self, plan: Plan, reach: PacedStores) -> None:
        self._plan, self._db, self._run, self._reach = plan, plan.db, plan.run.id, reach
        moving = ", ".join(str(number) for number, each in plan.options.by_id.items() if each.mode == "move")
        self._is_moving = f"options IN ({moving})"
        self._links, self._gate = Links(reach), Gate(plan, reach)

    async def finish(self) -> None:
        await self._for_copied(self._confirm_targets)
        self._gate.claims.survey(with_sources=False)
        self._note_needed_sources()
        await self._for_copied(self._delete)
        self._db.run("DROP TABLE needed")
        self._remove_emptied_folders()
        [(count, example)] = self._db.all(
            "SELECT count(*), min(note) FROM transfers WHERE run = ? AND status = 'copied' AND note LIKE ?",
            *(self._run, LEFT + "%"),
        )
        if count:
            advice = "the receipt names each, and resume tries again"
            warn(Shortfall(f"{count:,} copied, but with the {example}; {advice}"))
        [(count, example)] = self._db.all(
            f"SELECT count(*), min(source) FROM transfers WHERE run = ? AND {self._is_moving}"
            f" AND status = 'skipped' AND role = {OWNER}",
            self._run,
        )
        if count:
            why = "since --overwrite leaves the target alone"
            warn(Shortfall(f"{format_count(count, 'source')} not moved, {why}, such as {example}"))

    async def _for_copied(self, work: Callable[[list[Copied]], Coroutine[Any, Any, None]]) -> None:
        def batches() -> Iterator[list[Copied]]:
            query = (
                f"SELECT {', '.join(Copied._fields)} FROM transfers WHERE run = ? AND id > ?"
                f" AND status = 'copied' AND role = {OWNER} AND {self._is_moving} ORDER BY id LIMIT {BATCH}"
            )
            after = 0
            while rows := self._db.all(query, self._run, after):
                after = rows[-1][0]
                yield list(map(Copied._make, rows))

        await for_each(batches(), work, BATCHES_AT_ONCE)

    async def _confirm_targets(self, batch: list[Copied]) -> None:
        found = await look_up(self._reach.target, [row.target for row in batch])
        doubts = [
            (why, self._run, row.id) for row in batch if (why := await self._gate.doubt_about(row, found))
        ]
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

    async def _delete(self, batch: list[Copied]) -> None:
        doomed = {row.link or row.source: row for row in batch}
        kept = {url: "another of its transfers has not succeeded" for url in doomed if self._is_needed(url)}
        # Looked at first, since some stores ignore the condition on a delete.
        found = await look_up(self._reach.source, doomed.keys() - kept.keys())
        kept |= {url: str(error) for url, error in found.items() if isinstance(error, StoreError)}
        there = [entry for url, entry in found.items() if isinstance(entry, Entry) and entry.url == url]
        links = await self._links.among([entry for entry in there if doomed[entry.url].link])
        no_longer_links = {url for url, *_ in there if doomed[url].link and links.get(url, True) is not None}
        kept |= dict.fromkeys(no_longer_links, "it has changed since it was copied")
        kept |= await self._gate.delete_sources([entry for entry in there if entry.url not in kept], doomed)
        whys = ((kept.get(row.link or row.source), row.id) for row in batch)
        with self._db.transaction():
            self._db.run_many(
                "UPDATE transfers SET status = ?, note = ? WHERE run = ? AND id = ?",
                [
                    ("copied", LEFT + why, self._run, number) if why else ("moved", "", self._run, number)
                    for why, number in whys
                ],
            )

    def _remove_emptied_folders(self) -> None:
        """Of a directory that was named itself, and not by its contents: those whose files or self moved."""
        of_moves = f"run = ? AND {self._is_moving} AND source LIKE '/%'"
        query = (
            f"SELECT source FROM requests WHERE {of_moves} AND folder IS NOT NULL AND source NOT LIKE '%/'"
        )
        if not (roots := {source for (source,) in self._db.all(query, self._run)}):
            return
        query = f"SELECT iif(link = '', source, link) FROM transfers WHERE {of_moves} AND status = 'moved'"
        left = {urls.folder(url) for (url,) in self._db.each(query, self._run)}
        for target, source in self._plan.folders().items():
            if source and (os.path.isdir(target) or not urls.is_local(target)):
                left.add(source)
        emptied = set[str]()
        for folder in left:
            above = urls.with_parents(folder[:-1])
            outermost = max((index for index, path in enumerate(above) if path in roots), default=-1)
            emptied.update(above[: outermost + 1])
        self._gate.remove_empty(emptied)
