"""Moves in the ledger: which of a run's sources may go, and what the moves of any run have left."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

from outhaul_core import urls
from outhaul_core.receipt import ALREADY_PUBLISHED
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.repeats import repeats_row
from outhaul_publisher.ledger.rows import Copied, PlannedRow, RequestRow, Role, RunRow, Status
from outhaul_publisher.ledger.sorting import sorted_batches

_DELETED = "iif(link = '', source, link)"  # a move takes the link, and not what lies behind it
_WITH_OPTIONS = "transfers t CROSS JOIN options o ON o.run = t.run AND o.id = t.options"
_HAS_MOVED = "moves AND status IN ('copied', 'moved')"  # or may have
# What was moved to a place or under it; or else, what was copied there by a run that also moved.
_LANDED = f"""
    INSERT INTO landed SELECT ?1, ?2, {_DELETED}, target, t.run, size, source_etag, target_etag
    FROM {_WITH_OPTIONS}
    WHERE role = {Role.OWNER} AND target >= ?1 AND target < ?1 || '0' AND (target = ?1 OR target >= ?1 || '/')
    AND iif(?2, status = 'moved', proven AND NOT moves AND (+t.run IN moving
        OR EXISTS (SELECT 1 FROM repeats rep WHERE {repeats_row("t")} AND +rep.run IN moving)))
"""


class Moves:
    """Of one run."""

    def __init__(self, plan: Plan) -> None:
        self._db, self._run = plan.db, plan.run.id
        self._is_moving = f"options IN {plan.options.ids_where(lambda options: options.mode == 'move')}"
        self._unlisted: set[str] = set()

    def copied(self, size: int, by: Literal["source", "target"]) -> Iterator[list[Copied]]:
        """In batches of neighbours, which share a page of listing."""
        query = (
            f"SELECT {', '.join(Copied._fields)} FROM transfers WHERE run = ? AND status = 'copied'"
            f" AND role = {Role.OWNER} AND {self._is_moving} ORDER BY {_DELETED if by == 'source' else by}"
        )
        for rows in sorted_batches(self._db, query, [self._run], size):
            yield list(map(Copied._make, rows))

    def fail(self, reasons: Mapping[int, str]) -> None:
        """These transfers' targets can no longer stand in for their sources."""
        self._update("status = 'failed', proven = 0, source_left = 0", reasons)

    def settle(self, reasons: Mapping[int, str | None]) -> None:
        """Each transfer comes with why its source stays, or with None if that has gone."""
        gone = {number: "" for number, why in reasons.items() if not why}
        left = {number: f"source left behind: {why}" for number, why in reasons.items() if why}
        with self._db.transaction():
            self._update("status = 'moved', source_left = 0", gone, kept=ALREADY_PUBLISHED)
            self._update("source_left = 1", left)

    def find_needed_sources(self) -> None:
        self._db.run("DROP TABLE IF EXISTS temp.needed")
        self._db.run("CREATE TEMP TABLE needed (url TEXT PRIMARY KEY, whole INTEGER) WITHOUT ROWID")
        for column in "source", "link":
            self._db.run(
                f"INSERT INTO needed SELECT rtrim({column}, '/'), role = {Role.WHOLE_REQUEST} FROM transfers"
                f" WHERE run = ? AND {column} != ''"
                f" AND (status IN ('failed', 'pending') OR status = 'skipped' AND {self._is_moving})"
                " ON CONFLICT DO UPDATE SET whole = whole OR excluded.whole",
                [self._run],
            )
        self._unlisted = set(self._db.column("SELECT url FROM needed WHERE whole"))

    def is_needed(self, url: str) -> bool:
        """By a transfer that has not happened, or by a request that is still to be listed."""
        if self._db.exists("SELECT 1 FROM needed WHERE url = ?", [url.rstrip("/")]):
            return True
        return bool(self._unlisted) and not self._unlisted.isdisjoint(urls.with_parents(url)[1:])

    def left_behind(self) -> tuple[int, str | None]:
        """How many sources were copied and stay, and the note of one."""
        query = "SELECT count(*), min(note) FROM transfers WHERE run = ? AND source_left"
        return self._db.all(query, [self._run])[0]

    def skipped(self) -> tuple[int, str | None]:
        """How many sources were not copied, and one of them."""
        where = f"{self._is_moving} AND status = 'skipped' AND role = {Role.OWNER}"
        query = f"SELECT count(*), min(source) FROM transfers WHERE run = ? AND {where}"
        return self._db.all(query, [self._run])[0]

    def local_directories(self) -> list[str]:
        """Those that were named themselves, and not by their contents."""
        return self._db.column(
            f"SELECT source FROM requests WHERE run = ? AND {self._is_moving} AND source LIKE '/%'"
            " AND folder IS NOT NULL AND source NOT LIKE '%/'",
            [self._run],
        )

    def local_sources_gone(self) -> Iterator[str]:
        where = f"{self._is_moving} AND source LIKE '/%' AND status = 'moved'"
        rows = self._db.each(f"SELECT {_DELETED} FROM transfers WHERE run = ? AND {where}", [self._run])
        return (url for (url,) in rows)

    def _update(self, changes: str, notes: Mapping[int, str], kept: str | None = None) -> None:
        """A row whose note is `kept` keeps it."""
        query = f"UPDATE transfers SET {changes}, note = iif(note = ?, note, ?) WHERE run = ? AND id = ?"
        with self._db.transaction():
            self._db.run_many(query, [(kept, note, self._run, number) for number, note in notes.items()])


class EarlierMoves:
    """Of any run, this one included."""

    def __init__(self, plan: Plan) -> None:
        self._db = plan.earlier_db
        self._db.run(
            "CREATE TEMP TABLE IF NOT EXISTS moved_elsewhere"
            " (target, target_etag, gone, PRIMARY KEY (target, target_etag, gone)) WITHOUT ROWID"
        )

    def learn(self, checkpoint: Ledger) -> None:
        """Of another ledger's moves. That only ever spares a file, so its word is enough."""
        rows = checkpoint.db.each(
            f"SELECT target, target_etag, {_DELETED} FROM {_WITH_OPTIONS} WHERE {_HAS_MOVED}"
        )
        with self._db.transaction("DEFERRED"):
            self._db.run_many("INSERT OR IGNORE INTO moved_elsewhere VALUES (?, ?, ?)", rows)

    def known_only_here(self, run: RunRow) -> str | None:
        """A file in a folder that `run` prunes, which a move left that is not kept at its state URL."""
        found: str | None = self._db.value(
            "SELECT t.target FROM requests r"
            " CROSS JOIN options ours ON ours.run = r.run AND ours.id = r.options"
            f" CROSS JOIN transfers t INDEXED BY owners ON role = {Role.OWNER}"
            " AND t.target >= rtrim(reach, '/') || '/' AND t.target < rtrim(reach, '/') || '0'"
            " CROSS JOIN options o ON o.run = t.run AND o.id = t.options LEFT JOIN runs ON runs.id = t.run"
            " WHERE r.run = ? AND json_extract(ours.json, '$.prune') AND NOT ours.moves AND o.moves"
            " AND status IN ('copied', 'moved')"
            " AND coalesce(rtrim(json_extract(settings, '$.state_url'), '/'), '') != rtrim(?, '/') LIMIT 1",
            [run.id, run.settings["state_url"]],
        )
        return found

    def done_for(self, request: RequestRow, landing: str) -> Iterator[PlannedRow]:
        """A row for each file that was moved from the request's source to `landing`.

        For a copy, those that were copied there by a run that also moved, as two rules for one output do.
        """
        if not self._has_any:
            return
        # Many requests may have one landing, so what lies there is read once, and kept by source.
        place = landing.rstrip("/"), request.options.mode == "move"
        if self._db.run("INSERT OR IGNORE INTO landings VALUES (?, ?)", place):
            self._db.run(_LANDED, place)
        rows = self._db.each(
            "SELECT gone, target, size, source_etag, target_etag FROM landed"
            " WHERE landing = ?2 AND moves = ?3 AND gone >= ?1 AND gone < ?1 || '0'"
            " AND (gone = ?1 OR gone >= ?1 || '/') ORDER BY target, run",
            [request.source.rstrip("/"), *place],
        )
        for source, target, size, source_etag, target_etag in rows:
            row = request.row(source, target)._replace(status=Status.MOVED, note="already moved")
            yield row._replace(size=size, source_etag=source_etag, target_etag=target_etag)

    def to(self, entries: Iterable[Entry]) -> list[tuple[str, str, str]]:
        """Source, target and target's ETag of each move to these places, finished or not."""
        return self._db.all(
            f"SELECT {_DELETED}, target, target_etag FROM json_each(?1) wanted"
            f" CROSS JOIN transfers t ON target = wanted.value AND role = {Role.OWNER}"
            f" JOIN options o ON o.run = t.run AND o.id = t.options WHERE {_HAS_MOVED}"
            " UNION ALL SELECT gone, target, target_etag FROM json_each(?1) wanted"
            " CROSS JOIN moved_elsewhere ON target = wanted.value",
            [json.dumps([entry.url for entry in entries])],
        )

    def left_among(self, entries: Sequence[Entry]) -> set[str]:
        """Those that a move has left. A local one is known by its ETag, which has its inode."""
        left = {(target, etag) for _, target, etag in self.to(entries)}
        return {
            url
            for url, _, etag, *_ in entries
            if (url, etag) in left or (url[0] == "/" and etag in self._local_etags)
        }

    @cached_property
    def _has_any(self) -> bool:
        """It also makes the tables of `done_for`."""
        landed = "landing TEXT, moves INTEGER, gone TEXT, target, run, size, source_etag, target_etag"
        self._db.run(f"CREATE TEMP TABLE landed ({landed})")
        self._db.run("CREATE INDEX temp.by_source ON landed (landing, moves, gone)")
        self._db.run(
            "CREATE TEMP TABLE landings (landing, moves, PRIMARY KEY (landing, moves)) WITHOUT ROWID"
        )
        self._db.run("CREATE TEMP TABLE moving (run INTEGER PRIMARY KEY)")
        return self._db.run("INSERT INTO moving SELECT DISTINCT run FROM options WHERE moves") > 0

    @cached_property
    def _local_etags(self) -> set[str]:
        rows = self._db.each(
            f"SELECT target_etag FROM {_WITH_OPTIONS} WHERE t.run IN (SELECT run FROM options WHERE moves)"
            f" AND {_HAS_MOVED} AND target LIKE '/%'"
        )
        return {etag for (etag,) in rows}
