"""One run's plan in the ledger: its requests, and the transfers that they turn into."""

import bisect
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from outhaul_core.request import FileOptions, Request, SaveAs
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.database import Database, Row
from outhaul_publisher.ledger.earlier import EarlierRows, Numbered, Shifts
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.repeats import COLUMNS, files_of, is_owner_in, repeats_row
from outhaul_publisher.ledger.rows import (
    PlannedDirectory,
    PlannedRow,
    RequestRow,
    Role,
    RunRow,
    Status,
)

MOST_SPANS = 10_000
_PLANNED_COLUMNS = ", ".join(PlannedRow._fields)
# Two columns keep their released names: `reach` is a request's landing, and `strangers` says that the folder
# where it lands may hold stale files.
_REQUEST_COLUMNS = "id, source, target, reach, options, task, renamed"
_INSERTED = "run", "time", "id", *PlannedRow._fields
_INSERT = (
    f"INSERT OR IGNORE INTO transfers ({', '.join(_INSERTED)})"
    f" SELECT {', '.join(f'{{{name}}}' for name in _INSERTED)} FROM {{rows}}"
)
_OWNERS = "transfers t INDEXED BY owners"
_IS_OURS = is_owner_in("?1", "t")
_OWNER = f"""
    SELECT id, {_PLANNED_COLUMNS} FROM transfers WHERE target = ?2 AND run = ?1 AND role = {Role.OWNER}
    UNION ALL
    SELECT {", ".join(COLUMNS[name] for name in ("id", *PlannedRow._fields))}
    FROM {_OWNERS} CROSS JOIN repeats rep INDEXED BY repeated_in_run ON rep.run = ?1 AND {repeats_row("t")}
    WHERE target = ?2 AND {_IS_OURS}
"""


class OptionTable:
    """A run's distinct sets of options, by number."""

    def __init__(self, stores: str) -> None:
        """`stores` names the endpoints, so that proof from one is no proof on another."""
        self.by_id: dict[int, FileOptions] = {}
        self.fingerprints: dict[int, str] = {}
        self.moving: set[int] = set()
        self.has_prunes = False
        self._stores = stores
        self._by_json: dict[str, int] = {}
        self._last: tuple[FileOptions | None, int] = None, 0
        self._unsaved: list[tuple[int, str, str, bool]] = []

    @property
    def has_moves(self) -> bool:
        return bool(self.moving)

    def ids_where(self, test: Callable[[FileOptions], bool]) -> str:
        """As a list in SQL."""
        return f"({', '.join(str(number) for number, options in self.by_id.items() if test(options))})"

    def id_of(self, options: FileOptions) -> int:
        if options is not self._last[0]:
            text = options.model_dump_json(exclude_defaults=True)
            if text not in self._by_json:
                number = self._keep(len(self.by_id) + 1, text, options)
                self._unsaved.append((number, text, self.fingerprints[number], options.mode == "move"))
            self._last = options, self._by_json[text]
        return self._last[1]

    def request_row(self, number: int, request: Request, landing: str) -> tuple[object, ...]:
        source, target, options, task, save_as = request
        return number, source, target, landing, self.id_of(options), task, int(save_as is not None)

    def act_alike(self, one: int, other: int) -> bool:
        """Whether two sets leave the same target, and the same source."""
        same_target = self.fingerprints[one] == self.fingerprints[other]
        return same_target and self.by_id[one].mode == self.by_id[other].mode

    def load(self, db: Database, run: RunRow) -> None:
        for number, text in db.all("SELECT id, json FROM options WHERE run = ?", [run.id]):
            self._keep(number, text, FileOptions.model_validate_json(text))

    def save(self, db: Database, run: RunRow) -> None:
        db.run_many("INSERT INTO options VALUES (?, ?, ?, ?, ?)", [(run.id, *row) for row in self._unsaved])
        self._unsaved.clear()

    def _keep(self, number: int, text: str, options: FileOptions) -> int:
        self.by_id[number], self._by_json[text] = options, number
        self.fingerprints[number] = f"{options.fingerprint} {self._stores}"
        self.has_prunes |= options.prune
        if options.mode == "move":
            self.moving.add(number)
        return number


class Ground:
    """The spans of names in which a run may have targets. Each stretch of a listing lies outside them."""

    def __init__(self, is_unknown: bool) -> None:
        self._edges = ["", "~"] if is_unknown else []  # each span's first and last

    def take(self, targets: Sequence[str]) -> bool:
        """Whether each is sure to be new."""
        first, last = min(targets), max(targets)
        start, end = bisect.bisect_left(self._edges, first), bisect.bisect_right(self._edges, last)
        self._edges[start:end] = [first] * (1 - start % 2) + [last] * (1 - end % 2)
        if len(self._edges) > 2 * MOST_SPANS:
            del self._edges[1:-1]
        return start == end and start % 2 == 0 and len(set(targets)) == len(targets)


class Plan:
    def __init__(
        self, ledger: Ledger, run: RunRow, options: OptionTable, proofs: Ledger | None = None
    ) -> None:
        """`proofs` is where earlier runs are, if not in `ledger`, as in a dry run."""
        self.ledger, self.db, self.run, self.options = ledger, ledger.db, run, options
        self.counts = ledger.count(run)
        self.taken_up_s = time.time()  # by this head
        self.renamers: dict[int, SaveAs] = {}
        self.last_id: int = self.db.value(
            # An upload outlasts a failed transfer's row, so its number is not used again.
            "SELECT max((SELECT coalesce(max(id), 0) FROM transfers WHERE run = ?1),"
            " coalesce((SELECT id + files - 1 FROM repeats WHERE run = ?1 ORDER BY id DESC), 0),"
            " (SELECT coalesce(max(transfer), 0) FROM uploads WHERE run = ?1))",
            [run.id],
        )
        self.earlier_db = (proofs or ledger).db
        self.earlier = EarlierRows(self.earlier_db)
        self.proofs = self.earlier.proofs
        self.may_repeat = not proofs  # a row in another ledger cannot be pointed at
        self.ground = Ground(is_unknown=self.last_id > 0)
        self.state_folder = f"{(proofs or ledger).folder}/"

    def add_requests(self, requests: Sequence[tuple[int, Request, str]]) -> None:
        """Each comes with its number and where it lands."""
        rows = [(self.run.id, *self.options.request_row(*each)) for each in requests]
        self.renamers |= {number: request.save_as for number, request, _ in requests if request.save_as}
        with self.db.transaction():
            self.options.save(self.db, self.run)
            self.db.run_many(
                f"INSERT INTO requests (run, {_REQUEST_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows
            )

    def add_options(self, options: FileOptions) -> int:
        number = self.options.id_of(options)
        self.options.save(self.db, self.run)
        return number

    def unplanned(self, after: int, most: int) -> tuple[list[RequestRow], int]:
        """The next requests that this head can plan, and the number to go on from."""
        rows = self.db.all(
            "SELECT id, source, target, options, link, renamed FROM requests"
            " WHERE run = ? AND id > ? AND NOT planned ORDER BY id LIMIT ?",
            [self.run.id, after, most],
        )
        by_id, renamers = self.options.by_id, self.renamers
        requests = [
            RequestRow(number, source, target, options, by_id[options], renamers.pop(number, None), link)
            for number, source, target, options, link, renamed in rows
            if not renamed or number in renamers
        ]
        return requests, rows[-1][0] if rows else after

    def mark_planned(
        self, requests: Iterable[int], folder: str | None = None, may_hold_stale_files: bool = False
    ) -> None:
        self.db.run(
            "UPDATE requests SET planned = 1, folder = ?, strangers = ?"
            " WHERE run = ? AND id IN (SELECT value FROM json_each(?))",
            [folder, may_hold_stale_files, self.run.id, json.dumps(list(requests))],
        )

    def mark(self, fact: str) -> None:
        """Record that `input_closed` or that `planning_ended`."""
        self.db.run(f"UPDATE runs SET {fact} = 1 WHERE id = ?", [self.run.id])

    @property
    def is_whole(self) -> bool:
        """Whether every request that was ever meant has been planned."""
        query = "SELECT 1 FROM runs WHERE id = ? AND input_closed AND planning_ended"
        return self.db.exists(query, [self.run.id])

    def buckets(self, side: str) -> list[str]:
        """The buckets on the `source` or the `target` side of every request."""
        bucket = f"substr({side}, 1, 5 + instr(substr({side}, 6), '/'))"
        query = f"SELECT DISTINCT iif({side} LIKE '/%', '/', {bucket}) FROM requests WHERE run = ?"
        return self.db.column(query, [self.run.id])

    def routes(self) -> Iterator[tuple[str, str, str]]:
        """Each request's source, landing and options, in the order given."""
        return self.db.each(
            "SELECT source, reach, json FROM requests r CROSS JOIN options o ON o.run = r.run"
            " AND o.id = options WHERE r.run = ? ORDER BY r.id",
            [self.run.id],
        )

    def paths_in_order(self) -> Iterator[tuple[str, bool]]:
        """Each request's source and landing, with a final slash, and whether it is the landing."""
        # The slash makes `a/b/` sort straight after `a/`, and before `a-b/`.
        return self.db.each(
            "SELECT rtrim(source, '/') || '/' AS path, 0 FROM requests WHERE run = ?1"
            " UNION ALL SELECT rtrim(reach, '/') || '/', 1 FROM requests WHERE run = ?1 ORDER BY path",
            [self.run.id],
        )

    def may_hide_collisions(self) -> bool:
        """Whether its paths cannot rule them out: files are renamed, or a record may be a source."""
        # On a disk, a link can make any two paths one.
        return any(
            self.db.exists(
                "SELECT 1 FROM requests WHERE run = ?1 AND (renamed OR target LIKE '/%'"
                " OR source LIKE '/%' AND ?2 LIKE '/%' OR instr(?2 || '/', rtrim(source, '/') || '/') = 1)",
                [self.run.id, record],
            )
            for record in {self.run.settings.get(name) or "" for name in ("receipt", "sums", "marker")}
        )

    def has_unplanned(self) -> bool:
        return self.db.exists("SELECT 1 FROM requests WHERE run = ? AND NOT planned", [self.run.id])

    def add_repeats(self, numbers: Sequence[int], shifts: Sequence[Shifts | None]) -> list[int]:
        """Of files on new `ground`, record those that have `shifts`. Gives the indexes of the others."""
        others = self.earlier.add_ranges(self.run.id, numbers, shifts)
        self.counts.add(Status.SKIPPED, 0, len(numbers) - len(others))
        return others

    def add_alike(self, row: PlannedRow, **columns: Sequence[Any]) -> None:
        """Insert files on new `ground`, which are like `row` but for these columns."""
        shared = zip(_INSERTED, (self.run.id, time.time(), 0, *row), strict=True)
        files = self.db.run_by_column(_INSERT, {name: [value] for name, value in shared} | columns)
        self.counts.add(row.status, sum(columns["size"]), files)

    def next_numbers(self, count: int) -> range:
        self.last_id += count
        return range(self.last_id - count + 1, self.last_id + 1)

    def add(self, rows: Sequence[PlannedRow], numbers: Sequence[int] = ()) -> list[Numbered]:
        """Insert, inside a transaction. Gives each row its number, or 0 if its target has an owner."""
        if not rows:
            return []
        run, targets = self.run.id, [row.target for row in rows]
        numbers = numbers or self.next_numbers(len(rows))
        numbered = new = kept = list(zip(numbers, rows, strict=True))
        statuses = {row.status for row in rows}
        is_repeating = self.may_repeat and Status.SKIPPED in statuses
        may_meet = not self.ground.take(targets)
        if may_meet and (is_repeating or self.db.exists("SELECT 1 FROM repeats WHERE run = ?", [run])):
            new = kept = self._without_owned(numbered)  # the index of owners holds no repeats
        if is_repeating:
            new = self.earlier.repeat(run, kept, self.options.moving)
        if self._insert(new) < len(new) or len(kept) < len(rows):
            entered = set(self.db.column(f"SELECT id FROM {files_of(self.db, run, numbers[0])}"))
            numbered = [(number if number in entered else 0, row) for number, row in numbered]
        for status in statuses:
            sizes = [row.size or 0 for number, row in numbered if number and row.status == status]
            self.counts.add(status, sum(sizes), len(sizes))
        return numbered

    def _without_owned(self, files: list[Numbered]) -> list[Numbered]:
        """Of several that would own one target, the first is kept."""
        owned, kept, owner = self.owned(row.target for _, row in files), [], Role.OWNER
        for number, row in files:
            if row.role != owner or row.target not in owned:
                kept.append((number, row))
            if row.role == owner:
                owned.add(row.target)
        return kept

    def _insert(self, files: list[Numbered]) -> int:
        if not files:
            return 0
        numbers, rows = zip(*files, strict=True)
        columns: list[Sequence[object]] = [[self.run.id], [time.time()], numbers, *zip(*rows, strict=True)]
        return self.db.run_by_column(_INSERT, dict(zip(_INSERTED, columns, strict=True)))

    def owner_of(self, target: str) -> Numbered | None:
        rows = self.db.all(_OWNER, [self.run.id, target])
        return (rows[0][0], PlannedRow._make(rows[0][1:])) if rows else None

    def pending(self) -> Iterator[dict[int, PlannedRow]]:
        """In batches, by number."""
        where = f"status = 'pending' AND role = {Role.OWNER}"
        for rows in self.batches(f"id, {_PLANNED_COLUMNS}", where, 1000):
            yield {number: PlannedRow._make(row) for number, *row in rows}

    def batches(self, columns: str, where: str, size: int) -> Iterator[list[Row]]:
        """Transfers, up to `size` at a time. The ledger may be written between batches."""
        for first in range(1, self.last_id + 1, size):
            files = files_of(self.db, self.run.id, first, first + size - 1)
            if rows := self.db.all(f"SELECT {columns} FROM {files} WHERE {where} ORDER BY id"):
                yield rows

    def refuse(self, number: int, row: PlannedRow, note: str) -> None:
        """For a pending transfer that no job has."""
        query = "UPDATE transfers SET status = 'failed', refused = 1, note = ? WHERE run = ? AND id = ?"
        self.db.run(query, [note, self.run.id, number])
        self.counts.settle(Status.FAILED, row.size or 0)

    def owned(self, targets: Iterable[str]) -> set[str]:
        """Those of `targets` that are this run's."""
        query = f"SELECT target FROM json_each(?2) CROSS JOIN {_OWNERS} ON target = value AND {_IS_OURS}"
        return set(self.db.column(query, [self.run.id, json.dumps(list(targets))]))

    def add_folders(self, folders: Iterable[tuple[str, str | None]]) -> None:
        """Empty folders to be made. Each comes with its source, if a move is to remove that."""
        rows = [(self.run.id, *folder) for folder in folders]
        self.db.run_many("INSERT OR IGNORE INTO bypassed VALUES (?, ?, 0, ?)", rows)

    def folders(self) -> dict[str, str | None]:
        query = "SELECT url, source FROM bypassed WHERE run = ? AND url LIKE '%/'"
        return dict(map(tuple, self.db.all(query, [self.run.id])))

    def directories(self) -> Iterator[PlannedDirectory]:
        rows = self.db.each(
            "SELECT source, target, folder, options, strangers FROM requests"
            " WHERE run = ? AND folder IS NOT NULL",
            [self.run.id],
        )
        for source, target, folder, options, may_hold_stale_files in rows:
            yield PlannedDirectory(source, target, folder, self.options.by_id[options], may_hold_stale_files)

    def add_pruned(self, files: Iterable[Entry]) -> None:
        rows = [(self.run.id, file.url, file.size, file.etag) for file in files]
        with self.db.transaction():
            self.db.run_many("INSERT INTO pruned (run, url, size, etag) VALUES (?, ?, ?, ?)", rows)

    def totals(self) -> tuple[int, int, int]:
        """The size of the largest pending file, and how many files go in parts and were refused."""
        return self.db.all(
            "SELECT coalesce(max(size) FILTER (WHERE status = 'pending'), 0),"
            " count(*) FILTER (WHERE in_parts), count(*) FILTER (WHERE refused) FROM transfers WHERE run = ?",
            [self.run.id],
        )[0]

    def without_checksum(self, algorithm: str) -> tuple[int, str | None]:
        """How many published files asked for this checksum and have none, and the first one's target."""
        asking = self.options.ids_where(lambda options: options.checksum_algorithm == algorithm)
        [found] = self.db.all(
            f"SELECT count(*), min(target) FROM {files_of(self.db, self.run.id)} WHERE role = {Role.OWNER}"
            f" AND proven AND options IN {asking} AND coalesce(checksum, '') NOT LIKE ? || ':%'",
            [algorithm],
        )
        return found

    def has_lost_an_attempt(self) -> bool:
        query = "SELECT 1 FROM traces WHERE run = ? AND json_extract(record, '$.features.lost') IS NOT NULL"
        return self.db.exists(query, [self.run.id])

    def local_targets(self, at_once: int) -> Iterator[list[str]]:
        for rows in self.batches("target", f"role = {Role.OWNER} AND target LIKE '/%'", at_once):
            yield [target for (target,) in rows]

    def has_sources_left(self) -> bool:
        """Whether a move has left a source behind that a resume would try again to delete."""
        return self.db.exists("SELECT 1 FROM transfers WHERE run = ? AND source_left", [self.run.id])

    def note(self, fact: str, holds: bool = True) -> None:
        """Keep it with the run's settings, for a later head."""
        self.ledger.note(self.run, fact, holds)

    def owns_under(self, folder: str) -> bool:
        """Whether any of this run's targets lies in `folder`, which has no final slash."""
        query = f"SELECT 1 FROM {_OWNERS} WHERE target >= ?2 || '/' AND target < ?2 || '0' AND {_IS_OURS}"
        return self.db.exists(query, [self.run.id, folder])

    def reopen(self, retries_files: bool) -> None:
        """Take over another head's run, with its options. Whatever failed is to be planned again."""
        db, run = self.db, self.run.id
        self.options.load(db, self.run)
        with db.transaction():
            if self.run.is_finished:
                self.note("finished")
            db.run(
                "UPDATE runs SET state = 'running', error = NULL, counts = NULL, settings = json_set("
                "json_remove(settings, '$.cancelled', '$.pulse'), '$.resumed', json('true')) WHERE id = ?",
                [run],
            )
            failed_whole = (
                "SELECT request FROM transfers"
                f" WHERE run = ?1 AND status = 'failed' AND role = {Role.WHOLE_REQUEST}"
            )
            db.run(
                f"UPDATE requests SET planned = 0 WHERE run = ?1 AND NOT renamed AND id IN ({failed_whole})",
                [run],
            )
            db.run(
                f"DELETE FROM transfers WHERE run = ?1 AND role != {Role.OWNER}"
                " AND request IN (SELECT id FROM requests WHERE run = ?1 AND NOT planned AND NOT renamed)",
                [run],
            )
            if retries_files:
                self._turn_failures_into_requests()
            db.run(
                "UPDATE traces"
                " SET record = json_set(record, '$.status', 'ABORTED', '$.features.lost', 'the head died')"
                " WHERE run = ? AND job IS NOT NULL AND json_extract(record, '$.status') = 'SUBMITTED'",
                [run],
            )
            if self.has_unplanned():
                db.run("UPDATE runs SET planning_ended = 0 WHERE id = ?", [run])
        self.counts = self.ledger.count(self.run)

    def _turn_failures_into_requests(self) -> None:
        """Each becomes a request for exactly that file, so one that has vanished meanwhile fails again."""
        db, run = self.db, self.run.id
        failed = f"t.run = ?1 AND status = 'failed' AND role = {Role.OWNER}"
        last = db.value("SELECT coalesce(max(id), 0) FROM requests WHERE run = ?", [run])
        exact = {"pattern": (), "exclude": (), "base": None, "optional": False, "prune": False}
        # A row with no ETag is a link that led nowhere, and it may lead to a directory now.
        has_etag = "source_etag != ''"
        db.run("CREATE TEMP TABLE narrowed (old INTEGER, is_object, new, PRIMARY KEY (old, is_object))")
        kinds = db.all(f"SELECT DISTINCT options, {has_etag} FROM transfers t WHERE {failed}", [run])
        for number, is_object in kinds:
            changes = {**exact, "source_type": "object" if is_object else None}
            narrowed = self.options.id_of(self.options.by_id[number].model_copy(update=changes))
            db.run("INSERT INTO narrowed VALUES (?, ?, ?)", [number, is_object, narrowed])
        db.run(
            f"INSERT INTO requests (run, {_REQUEST_COLUMNS}, link, turn) SELECT ?1, ?2 + t.id,"
            " t.source, t.target, t.target, new, task, 0, nullif(t.link, ''), turn"
            " FROM transfers t CROSS JOIN requests r ON r.run = t.run AND r.id = t.request"
            f" CROSS JOIN narrowed ON old = t.options AND is_object = ({has_etag}) WHERE {failed}",
            [run, last],
        )
        db.run("DROP TABLE narrowed")
        self.options.save(db, self.run)
        db.run(f"DELETE FROM transfers AS t WHERE {failed}", [run])


class StagedRequests:
    """Finite input, held aside until it is whole, so that reading a long manifest holds no other head up."""

    def __init__(self, ledger: Ledger, options: OptionTable, requests: Iterable[tuple[Request, str]]) -> None:
        """Each request comes with where it lands."""
        self._ledger, self._db, self._options = ledger, ledger.db, options
        self._renamers: dict[int, SaveAs] = {}

        def rows() -> Iterator[Row]:
            for number, (request, landing) in enumerate(requests, 1):
                if request.save_as:
                    self._renamers[number] = request.save_as
                yield options.request_row(number, request, landing)

        self._db.run(f"CREATE TEMP TABLE staged ({_REQUEST_COLUMNS})")
        with self._db.transaction("DEFERRED"):  # on a temporary table alone, it takes no lock
            self._db.run_many("INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?)", rows())

    def source_in_pruned_folder(self) -> tuple[str, str] | None:
        """A folder that one request would prune, and the source of any request that lies in it."""
        if not self._options.has_prunes:
            return None
        self._db.run("CREATE INDEX temp.staged_sources ON staged (source)")
        rows = self._db.all(
            "SELECT pruned.reach, other.source FROM staged pruned CROSS JOIN staged other"
            " ON other.source >= rtrim(pruned.reach, '/') || '/'"
            " AND other.source < rtrim(pruned.reach, '/') || '0'"
            f" WHERE pruned.options IN {self._options.ids_where(lambda options: options.prune)} LIMIT 1"
        )
        return rows[0] if rows else None

    def begin(
        self, run_id: str, name: str | None, settings: Mapping[str, Any], proofs: Ledger | None
    ) -> Plan:
        """Commit the run and its requests together."""
        with self._db.transaction():
            run = self._ledger.begin(run_id, name, "publish", settings)
            self._options.save(self._db, run)
            self._db.run(f"INSERT INTO requests (run, {_REQUEST_COLUMNS}) SELECT ?, * FROM staged", [run.id])
        self._db.run("DROP TABLE staged")
        plan = Plan(self._ledger, run, self._options, proofs)
        plan.renamers = self._renamers
        return plan
