"""One run's plan in the ledger: its requests, and the transfers that they turn into."""

import itertools
import json
import operator
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self

from outhaul_core.request import FileOptions, Request, SaveAs
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.database import Database
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import (
    OWNER,
    WHOLE_REQUEST,
    PlannedDirectory,
    PlannedRow,
    PlanTotals,
    Proof,
    RequestRow,
    RunRow,
)

REQUEST_COLUMNS = "id, source, target, reach, options, task, renamed"
_INSERT = (
    f"INSERT OR IGNORE INTO transfers (run, id, time, {', '.join(PlannedRow._fields)})"
    f" VALUES ({', '.join('?' * (3 + len(PlannedRow._fields)))})"
)
_PROOF = f"""
    SELECT target, proven, source, source_etag, source_modified, fingerprint, target_etag,
        coalesce(target_version, ''), coalesce(checksum, ''), max(time)
    FROM json_each(?) wanted CROSS JOIN transfers t ON target = wanted.value AND role = {OWNER}
    JOIN options o ON o.run = t.run AND o.id = t.options
    WHERE proven OR status != 'skipped'
    GROUP BY wanted.key
"""


class OptionTable:
    """A run's distinct sets of options, by number."""

    def __init__(self, stores: str) -> None:
        """`stores` names the endpoints, so that proof from one is no proof on another."""
        self.by_id: dict[int, FileOptions] = {}
        self.fingerprints: dict[int, str] = {}
        self._stores = stores
        self._by_json: dict[str, int] = {}
        self._last: tuple[FileOptions | None, int] = None, 0
        self._unsaved: list[tuple[int, str, str, bool]] = []

    @property
    def has_moves(self) -> bool:
        return any(options.mode == "move" for options in self.by_id.values())

    @property
    def has_prunes(self) -> bool:
        return any(options.prune for options in self.by_id.values())

    def id_of(self, options: FileOptions) -> int:
        if options is not self._last[0]:
            text = options.model_dump_json(exclude_defaults=True)
            if text not in self._by_json:
                number = self._keep(len(self.by_id) + 1, text, options)
                self._unsaved.append((number, text, self.fingerprints[number], options.mode == "move"))
            self._last = options, self._by_json[text]
        return self._last[1]

    def request_row(self, number: int, request: Request, reach: str) -> tuple[object, ...]:
        source, target, options, task, save_as = request
        return number, source, target, reach, self.id_of(options), task, int(save_as is not None)

    def act_alike(self, one: int, other: int) -> bool:
        """Whether two sets leave the same target, and the same source."""
        same_target = self.fingerprints[one] == self.fingerprints[other]
        return same_target and self.by_id[one].mode == self.by_id[other].mode

    def load(self, db: Database, run: RunRow) -> None:
        for number, text in db.all("SELECT id, json FROM options WHERE run = ?", run.id):
            self._keep(number, text, FileOptions.model_validate_json(text))

    def save(self, db: Database, run: RunRow) -> None:
        db.run_many("INSERT INTO options VALUES (?, ?, ?, ?, ?)", [(run.id, *row) for row in self._unsaved])
        self._unsaved.clear()

    def _keep(self, number: int, text: str, options: FileOptions) -> int:
        self.by_id[number], self._by_json[text] = options, number
        self.fingerprints[number] = f"{options.fingerprint} {self._stores}"
        return number


class Plan:
    def __init__(
        self, ledger: Ledger, run: RunRow, options: OptionTable, proofs: Ledger | None = None
    ) -> None:
        """`proofs` is where earlier runs are, if not in `ledger`, as in a dry run."""
        self.ledger, self.db, self.run, self.options = ledger, ledger.db, run, options
        self.counts = ledger.count(run)
        self.renamers: dict[int, SaveAs] = {}
        self.last_id: int = self.db.value(
            # An upload outlasts a failed transfer's row, so its number is not used again.
            "SELECT max((SELECT coalesce(max(id), 0) FROM transfers WHERE run = ?1),"
            " (SELECT coalesce(max(transfer), 0) FROM uploads WHERE run = ?1))",
            run.id,
        )
        self._proofs = (proofs or ledger).db
        self.state_folder = f"{(proofs or ledger).folder}/"

    @classmethod
    def reopened(cls, ledger: Ledger, run: RunRow, options: OptionTable, retries_files: bool) -> Self:
        """A run that another head began. `options` are filled from it."""
        options.load(ledger.db, run)
        plan = cls(ledger, run, options)
        plan.reopen(retries_files)
        return plan

    def add_requests(self, requests: Sequence[tuple[int, Request, str]]) -> None:
        """Each comes with its number and where it lands."""
        rows = [(self.run.id, *self.options.request_row(*each)) for each in requests]
        self.renamers |= {number: request.save_as for number, request, _ in requests if request.save_as}
        with self.db.transaction():
            self.options.save(self.db, self.run)
            self.db.run_many(
                f"INSERT INTO requests (run, {REQUEST_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows
            )

    def unplanned(self, after: int, most: int) -> tuple[list[RequestRow], int]:
        """The next requests that this head can plan, and the number to go on from."""
        rows = self.db.all(
            "SELECT id, source, target, options, link, renamed FROM requests"
            " WHERE run = ? AND id > ? AND NOT planned ORDER BY id LIMIT ?",
            *(self.run.id, after, most),
        )
        requests = [
            RequestRow(
                number,
                source,
                target,
                options,
                self.options.by_id[options],
                self.renamers.pop(number, None),
                link,
            )
            for number, source, target, options, link, renamed in rows
            if not renamed or number in self.renamers
        ]
        return requests, rows[-1][0] if rows else after

    def mark_planned(
        self, requests: Iterable[int], folder: str | None = None, strangers: bool = False
    ) -> None:
        self.db.run(
            "UPDATE requests SET planned = 1, folder = ?, strangers = ?"
            " WHERE run = ? AND id IN (SELECT value FROM json_each(?))",
            *(folder, strangers, self.run.id, json.dumps(list(requests))),
        )

    def mark(self, fact: str) -> None:
        """Record that `input_closed` or that `planning_ended`."""
        self.db.run(f"UPDATE runs SET {fact} = 1 WHERE id = ?", self.run.id)

    @property
    def is_whole(self) -> bool:
        """Whether every request that was ever meant has been planned."""
        return bool(
            self.db.value("SELECT input_closed AND planning_ended FROM runs WHERE id = ?", self.run.id)
        )

    def buckets(self, side: str) -> list[str]:
        """The buckets on the `source` or the `target` side of every request."""
        bucket = f"substr({side}, 1, 5 + instr(substr({side}, 6), '/'))"
        query = f"SELECT DISTINCT iif({side} LIKE '/%', '/', {bucket}) FROM requests WHERE run = ?"
        return [url for (url,) in self.db.all(query, self.run.id)]

    def has_unplanned(self) -> bool:
        return bool(
            self.db.value("SELECT 1 FROM requests WHERE run = ? AND NOT planned LIMIT 1", self.run.id)
        )

    def add(self, rows: Sequence[PlannedRow]) -> list[tuple[int, PlannedRow]]:
        """Insert, inside a transaction. Gives each row its number, or 0 if its target has an owner."""
        run, now_s, first = self.run.id, time.time(), self.last_id + 1
        numbered = list(enumerate(rows, first))
        heads = zip(itertools.repeat(run), itertools.count(first), itertools.repeat(now_s))
        self.last_id += len(rows)
        if self.db.run_many(_INSERT, map(operator.add, heads, rows)) < len(rows):
            kept = {
                number
                for (number,) in self.db.all("SELECT id FROM transfers WHERE run = ? AND id >= ?", run, first)
            }
            numbered = [(number if number in kept else 0, row) for number, row in numbered]
        for number, row in numbered:
            if number:
                self.counts.add(row.status, row.size or 0)
        return numbered

    def owner_of(self, target: str) -> tuple[int, PlannedRow] | None:
        rows = self.db.all(
            f"SELECT id, {', '.join(PlannedRow._fields)} FROM transfers"
            f" WHERE target = ? AND run = ? AND role = {OWNER}",
            *(target, self.run.id),
        )
        return (rows[0][0], PlannedRow._make(rows[0][1:])) if rows else None

    def pending(self) -> Iterator[dict[int, PlannedRow]]:
        """In batches, by number."""
        query = (
            f"SELECT id, {', '.join(PlannedRow._fields)} FROM transfers WHERE run = ? AND id > ?"
            f" AND status = 'pending' AND role = {OWNER} ORDER BY id LIMIT 1000"
        )
        after = 0
        while rows := self.db.all(query, self.run.id, after):
            after = rows[-1][0]
            yield {number: PlannedRow._make(row) for number, *row in rows}

    def fail(self, number: int, row: PlannedRow, note: str) -> None:
        """For a pending transfer that no job has."""
        query = "UPDATE transfers SET status = 'failed', note = ? WHERE run = ? AND id = ?"
        self.db.run(query, note, self.run.id, number)
        self.counts.settle("failed", row.size or 0)

    def owned(self, targets: Iterable[str]) -> set[str]:
        """Those of `targets` that are this run's."""
        rows = self.db.all(
            "SELECT target FROM json_each(?) wanted CROSS JOIN transfers"
            f" ON target = wanted.value AND run = ? AND role = {OWNER}",
            *(json.dumps(list(targets)), self.run.id),
        )
        return {target for (target,) in rows}

    def proofs(self, targets: Sequence[str]) -> dict[str, Proof]:
        """For each target whose latest record is proof. A later write that may have landed voids it."""
        rows = self._proofs.all(_PROOF, json.dumps(targets)) if targets else []
        return {row[0]: Proof._make(row[2:]) for row in rows if row[1]}

    def moved_before(
        self, source: str, reach: str, is_move: bool
    ) -> Iterator[tuple[str, str, int, str, str]]:
        """Source, target, size and both ETags of each file that was moved from `source` to `reach`.

        For a copy, those that were copied there by a run that also moved, as two rules for one output do.
        """
        copied_beside_a_move = (
            "proven AND run IN (SELECT run FROM options WHERE moves)"
            " AND (run, options) IN (SELECT run, id FROM options WHERE NOT moves)"
        )
        is_done = "status = 'moved'" if is_move else copied_beside_a_move
        return self._proofs.each(
            "SELECT iif(link = '', source, link) AS gone, target, size, source_etag, target_etag"
            " FROM transfers"
            f" WHERE role = {OWNER} AND target >= ?2 AND target < ?2 || '0' AND {is_done}"
            " AND (target = ?2 OR target >= ?2 || '/')"
            " AND (gone = ?1 OR gone >= ?1 || '/' AND gone < ?1 || '0')",
            *(source.rstrip("/"), reach.rstrip("/")),
        )

    def moves_to(self, targets: Iterable[str]) -> list[tuple[str, str, str]]:
        """Source, target and target's ETag of each move to these targets, in any run, finished or not."""
        return self._proofs.all(
            "SELECT iif(link = '', source, link), target, target_etag FROM json_each(?) wanted"
            f" CROSS JOIN transfers t ON target = wanted.value AND role = {OWNER}"
            " JOIN options o ON o.run = t.run AND o.id = t.options"
            " WHERE moves AND status IN ('copied', 'moved')",
            json.dumps(list(targets)),
        )

    def moved_here(self, entries: Sequence[Entry]) -> set[str]:
        """Those that a move of any run has left. A local one is known by its ETag, which has its inode."""
        left = {(target, etag) for _, target, etag in self.moves_to(entry.url for entry in entries)}
        return {
            url
            for url, _, etag, *_ in entries
            if (url, etag) in left or (url[0] == "/" and etag in self._moved_to_disk)
        }

    @cached_property
    def _moved_to_disk(self) -> set[str]:
        rows = self._proofs.each(
            "SELECT target_etag FROM options o CROSS JOIN transfers t ON t.run = o.run AND t.options = o.id"
            " WHERE moves AND status IN ('copied', 'moved') AND target LIKE '/%'"
        )
        return {etag for (etag,) in rows}

    def add_folders(self, folders: Iterable[tuple[str, str | None]]) -> None:
        """Empty folders to be made. Each comes with its source, if a move is to remove that."""
        rows = [(self.run.id, *folder) for folder in folders]
        self.db.run_many("INSERT OR IGNORE INTO bypassed VALUES (?, ?, 0, ?)", rows)

    def folders(self) -> dict[str, str | None]:
        query = "SELECT url, source FROM bypassed WHERE run = ? AND url LIKE '%/'"
        return dict(map(tuple, self.db.all(query, self.run.id)))

    def directories(self) -> Iterator[PlannedDirectory]:
        rows = self.db.each(
            "SELECT source, target, folder, options, strangers FROM requests"
            " WHERE run = ? AND folder IS NOT NULL",
            self.run.id,
        )
        for source, target, folder, options, may_hold_stale_files in rows:
            yield PlannedDirectory(source, target, folder, self.options.by_id[options], may_hold_stale_files)

    def add_pruned(self, files: Iterable[Entry]) -> None:
        rows = [(self.run.id, file.url, file.size, file.etag) for file in files]
        with self.db.transaction():
            self.db.run_many("INSERT INTO pruned (run, url, size, etag) VALUES (?, ?, ?, ?)", rows)

    def totals(self) -> PlanTotals:
        [(largest_bytes, in_parts, refused)] = self.db.all(
            "SELECT coalesce(max(size) FILTER (WHERE status = 'pending'), 0),"
            " count(*) FILTER (WHERE in_parts), count(*) FILTER (WHERE note LIKE 'refused:%')"
            " FROM transfers WHERE run = ?",
            self.run.id,
        )
        return PlanTotals(largest_bytes, in_parts, refused)

    def without_checksum(self, algorithm: str) -> tuple[int, str | None]:
        """How many published files asked for this checksum and have none, and the first one's target."""
        asking = [
            number for number, each in self.options.by_id.items() if each.checksum_algorithm == algorithm
        ]
        [found] = self.db.all(
            f"SELECT count(*), min(target) FROM transfers WHERE run = ? AND role = {OWNER} AND proven"
            " AND options IN (SELECT value FROM json_each(?)) AND coalesce(checksum, '') NOT LIKE ? || ':%'",
            *(self.run.id, json.dumps(asking), algorithm),
        )
        return found

    def has_sources_left(self) -> bool:
        """Whether a move has left a source behind that a resume would try again to delete."""
        query = (
            "SELECT 1 FROM transfers WHERE run = ? AND status = 'copied' AND note LIKE 'source left%' LIMIT 1"
        )
        return bool(self.db.value(query, self.run.id))

    def note(self, fact: str, holds: bool = True) -> None:
        """Keep it with the run's settings, for a later head."""
        query = "UPDATE runs SET settings = json_set(settings, ?, json(?)) WHERE id = ?"
        self.db.run(query, f"$.{fact}", json.dumps(holds), self.run.id)

    def owns_under(self, folder: str) -> bool:
        """Whether any of this run's targets lies in `folder`, which has no final slash."""
        query = "SELECT 1 FROM transfers WHERE target >= ?1 || '/' AND target < ?1 || '0' AND run = ?2"
        return bool(self.db.value(f"{query} AND role = {OWNER} LIMIT 1", folder, self.run.id))

    def reopen(self, retries_files: bool = True) -> None:
        """Ready the run for another head: whatever failed is to be planned again, from a fresh look."""
        db, run = self.db, self.run.id
        with db.transaction():
            if self.run.is_finished:
                self.note("finished")
            db.run(
                "UPDATE runs SET state = 'running', error = NULL, counts = NULL,"
                " settings = json_set(settings, '$.resumed', json('true')) WHERE id = ?",
                run,
            )
            failed_whole = (
                "SELECT request FROM transfers"
                f" WHERE run = ?1 AND status = 'failed' AND role = {WHOLE_REQUEST}"
            )
            db.run(
                f"UPDATE requests SET planned = 0 WHERE run = ?1 AND NOT renamed AND id IN ({failed_whole})",
                run,
            )
            db.run(
                f"DELETE FROM transfers WHERE run = ?1 AND role != {OWNER}"
                " AND request IN (SELECT id FROM requests WHERE run = ?1 AND NOT planned AND NOT renamed)",
                run,
            )
            if retries_files:
                self._turn_failures_into_requests()
            db.run(
                "UPDATE traces"
                " SET record = json_set(record, '$.status', 'ABORTED', '$.features.lost', 'the head died')"
                " WHERE run = ? AND job IS NOT NULL AND json_extract(record, '$.status') = 'SUBMITTED'",
                run,
            )
            if self.has_unplanned():
                db.run("UPDATE runs SET planning_ended = 0 WHERE id = ?", run)
        self.counts = self.ledger.count(self.run)

    def _turn_failures_into_requests(self) -> None:
        """Each becomes a request for exactly that file, so one that has vanished meanwhile fails again."""
        db, run = self.db, self.run.id
        failed = f"t.run = ?1 AND status = 'failed' AND role = {OWNER}"
        last = db.value("SELECT coalesce(max(id), 0) FROM requests WHERE run = ?", run)
        for (number,) in db.all(f"SELECT DISTINCT options FROM transfers t WHERE {failed}", run):
            exact = {"pattern": (), "exclude": (), "base": None, "optional": False, "prune": False}
            options = self.options.by_id[number].model_copy(update=exact)
            # A row with no ETag is a link that led nowhere, and it may lead to a directory now.
            for has_etag, source_type in (True, "object"), (False, None):
                narrowed = self.options.id_of(options.model_copy(update={"source_type": source_type}))
                db.run(
                    f"INSERT INTO requests (run, {REQUEST_COLUMNS}, link, turn) SELECT ?1, ?2 + t.id,"
                    " t.source, t.target, t.target, ?3, task, 0, nullif(t.link, ''), turn"
                    " FROM transfers t JOIN requests r ON r.run = t.run AND r.id = t.request"
                    f" WHERE {failed} AND t.options = ?4 AND (source_etag != '') = ?5",
                    *(run, last, narrowed, number, has_etag),
                )
        self.options.save(db, self.run)
        db.run(f"DELETE FROM transfers AS t WHERE {failed}", run)
