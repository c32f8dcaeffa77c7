"""A Nextflow run's outputs in the ledger: what each is still owed, and what was published by other means.

Nextflow replaces a target only in the run that made the output. If that run stops first, the next finds the
task cached and leaves the old target in place. So a request carries a debt until it has been carried out.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.request import FileOptions, Request
from outhaul_publisher.ledger.database import RunLock
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.repeats import files_of, give_own_row
from outhaul_publisher.ledger.rows import PlannedRow, Role, RunRow, Status

COPIES, PRUNING, NAMESAKE = 1, 2, 4  # the bits of `owes`
_FOLDER = "rtrim(target, '/') || '/'"

_UNFINISHED_TURNS = """
    SELECT turn FROM requests WHERE run = ?1 AND (NOT planned OR id IN (
        SELECT request FROM transfers t JOIN options o ON o.run = t.run AND o.id = t.options
        WHERE t.run = ?1 AND (status IN ('pending', 'failed') OR status = 'copied' AND moves)))
"""
_COLUMNS = ", ".join(f"t.{field}" for field in PlannedRow._fields)


class Debt(NamedTuple):
    owes: int
    since: str  # pruning spares what was written from then on
    overwrite: str | None  # as the copies were asked for


class Outputs:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._db, self._run = plan, plan.db, plan.run.id
        self._has_older_debts = self._db.exists("SELECT 1 FROM requests WHERE owes")

    def add(self, outputs: Sequence[tuple[int, Request, Debt]]) -> None:
        """Each one's number is its turn too."""
        self._plan.add_requests([(number, request, request.target) for number, request, _ in outputs])
        self._db.run_many(
            "UPDATE requests SET turn = id, owes = ?, since = ? WHERE run = ? AND id = ?",
            [(debt.owes, debt.since, self._run, number) for number, _, debt in outputs],
        )

    def take_over_debt(self, source: str, target: str) -> Debt | None:
        """What an earlier run still owed this output. The caller records it anew, in the same transaction."""
        if not self._has_older_debts:
            return None
        earlier, values = "owes AND target = ? AND source = ? AND run != ?", (target, source, self._run)
        rows = self._db.all(
            "SELECT owes, since, (SELECT json FROM options o WHERE o.run = r.run AND o.id = r.options)"
            f" FROM requests r INDEXED BY debts WHERE {earlier} ORDER BY owes DESC LIMIT 1",
            values,
        )
        if not rows:
            return None
        self._db.run(f"UPDATE requests INDEXED BY debts SET owes = 0 WHERE {earlier}", values)
        owes, since, options = rows[0]
        return Debt(owes, since, FileOptions.model_validate_json(options).overwrite)

    def note_namesake(self, number: int) -> None:
        """A folder has the name of this output's file, or a file that of its directory."""
        query = f"UPDATE requests SET owes = owes | {NAMESAKE} WHERE run = ? AND id = ? AND owes & {PRUNING}"
        self._db.run(query, [self._run, number])

    def folders_to_prune(self) -> dict[str, set[str]]:
        """By the time since which files are spared. None that holds a failure."""
        folders = defaultdict[str, set[str]](set)
        self._db.run("DROP TABLE IF EXISTS temp.failed")
        self._db.run("CREATE TEMP TABLE failed (url TEXT PRIMARY KEY) WITHOUT ROWID")
        self._db.run(
            "INSERT OR IGNORE INTO failed SELECT target FROM transfers WHERE run = ? AND status = 'failed'",
            [self._run],
        )
        for folder, since in self._db.all(
            f"SELECT {_FOLDER}, max(since) FROM requests WHERE run = ? AND owes & {PRUNING}"
            f" AND (strangers OR owes & {NAMESAKE}) AND target NOT IN failed AND NOT EXISTS (SELECT 1"
            f" FROM failed WHERE url >= {_FOLDER} AND url < rtrim(target, '/') || '0') GROUP BY target",
            [self._run],
        ):
            folders[since].add(folder)
        return folders

    def mark_pruned(self, folders: Iterable[str]) -> None:
        self._db.run(
            f"UPDATE requests SET owes = owes & {COPIES}"
            f" WHERE run = ? AND {_FOLDER} IN (SELECT value FROM json_each(?))",
            [self._run, json.dumps(list(folders))],
        )

    def bypass(self, published: Iterable[tuple[str, bool, str | None]]) -> None:
        """Each URL comes with whether it was left to Nextflow, and its source if that is known."""
        self._db.run_many(
            "INSERT INTO bypassed VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
            " SET was_left = was_left OR excluded.was_left, source = coalesce(excluded.source, source)",
            [(self._run, *each) for each in published],
        )

    def is_bypassed(self, url: str) -> bool:
        """Whether it, or a directory that holds it, was published by other means."""
        query = "SELECT 1 FROM json_each(?) CROSS JOIN bypassed ON run = ? AND bypassed.url = value"
        return self._db.exists(query, [json.dumps(urls.with_parents(url)), self._run])

    def recorded(self) -> list[tuple[int, str, bool]]:
        """Each request's number and source, and whether it is planned."""
        return self._db.all("SELECT id, source, planned FROM requests WHERE run = ?", [self._run])

    def outcomes(self) -> Iterator[tuple[int, str, str]]:
        """Each transfer's request, status and note."""
        return self._db.each(f"SELECT request, status, note FROM {files_of(self._db, self._run)}")

    def task_hashes(self) -> set[str]:
        return set(self._db.column("SELECT hash FROM traces WHERE run = ? AND job IS NULL", [self._run]))


def settle_debts(ledger: Ledger, run: RunRow) -> None:
    """Strike out what the run has done. No head may be at work on it."""
    db = ledger.db
    with db.transaction():
        db.run(
            f"UPDATE requests SET owes = owes & ~{COPIES}"
            f" WHERE run = ?1 AND owes AND turn NOT IN ({_UNFINISHED_TURNS})",
            [run.id],
        )
        db.run(
            f"UPDATE requests SET owes = owes & ~{PRUNING} WHERE run = ?1 AND owes AND planned"
            f" AND NOT strangers AND NOT owes & {NAMESAKE} AND id NOT IN (SELECT request FROM transfers"
            f" WHERE run = ?1 AND status = 'failed' AND role = {Role.WHOLE_REQUEST})",
            [run.id],
        )


def settle_debts_of_dead(ledger: Ledger) -> None:
    """For the runs whose heads were killed before they could."""
    unended = set(ledger.db.column("SELECT id FROM runs WHERE state = 'running'"))
    for run in ledger.runs():
        if run.is_nextflow and run.id in unended and run.state == "interrupted":
            with RunLock(ledger.folder, run.run):
                settle_debts(ledger, run)
                ledger.end(run, run.state, run.seconds)


def latest_bypass(ledger: Ledger, url: str, after_run: int) -> tuple[str, str] | None:
    """The last run in which Nextflow itself published `url`, alone or in a directory, and its source."""
    rows = ledger.db.all(
        "SELECT runs.run, source || substr(?1, length(bypassed.url) + 1) FROM runs CROSS JOIN json_each(?2)"
        " CROSS JOIN bypassed ON bypassed.run = runs.id AND bypassed.url = value"
        " WHERE runs.id > ?3 AND source IS NOT NULL ORDER BY runs.id DESC LIMIT 1",
        [url, json.dumps(urls.with_parents(url)), after_run],
    )
    return rows[0] if rows else None


class Duplicate(NamedTuple):
    turn: int
    number: int
    row: PlannedRow


class Duplicates:
    """Files with one target, which wait for it or have lost it. Writes join the caller's transaction."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._db, self._run = plan, plan.db, plan.run.id

    def awaited(self, among: Iterable[str] | None = None) -> list[str]:
        """The targets that files wait for."""
        query = "SELECT DISTINCT target FROM transfers INDEXED BY waiting"
        query += f" WHERE run = ? AND role = {Role.WAITING}"
        if among is None:
            return self._db.column(query, [self._run])
        query += " AND target IN (SELECT value FROM json_each(?))"
        return self._db.column(query, [self._run, json.dumps(list(among))])

    def at(self, target: str, role: Role) -> list[Duplicate]:
        """The target's owner, or those that wait for it, in turn."""
        if role == Role.OWNER:
            give_own_row(self._db, self._run, target)  # it may be about to lose
        rows = self._db.all(
            f"SELECT turn, t.id, {_COLUMNS} FROM transfers t"
            f" INDEXED BY {'owners' if role == Role.OWNER else 'waiting'}"
            " JOIN requests r ON r.run = t.run AND r.id = t.request"
            f" WHERE t.run = ? AND t.target = ? AND role = {role} ORDER BY turn",
            [self._run, target],
        )
        return [Duplicate(turn, number, PlannedRow._make(row)) for turn, number, *row in rows]

    def lose(self, duplicate: Duplicate, note: str) -> None:
        self._db.run(
            f"UPDATE transfers SET role = {Role.DUPLICATE}, status = 'skipped', proven = 0, target_etag = '',"
            " refused = 0, source_left = 0, note = ? WHERE run = ? AND id = ?",
            [note, self._run, duplicate.number],
        )
        self._plan.counts.add(duplicate.row.status, -(duplicate.row.size or 0), -1)
        self._plan.counts.add(Status.SKIPPED, 0)

    def win(self, duplicate: Duplicate, expect: str, in_parts: bool) -> None:
        """It gets a new number, since work is taken from the ledger in the order of numbers."""
        self._plan.last_id += 1
        self._db.run(
            f"UPDATE transfers SET role = {Role.OWNER}, id = ?, expect = ?, in_parts = ?, time = ?"
            " WHERE run = ? AND id = ?",
            [self._plan.last_id, expect, in_parts, time.time(), self._run, duplicate.number],
        )

    def contested(self) -> set[str]:
        """The targets that had more than one source."""
        targets = self._db.column(
            "SELECT lost.target FROM transfers lost CROSS JOIN transfers won"
            f" ON won.target = lost.target AND won.run = lost.run AND won.role = {Role.OWNER}"
            f" WHERE lost.run = ? AND lost.role = {Role.DUPLICATE} AND lost.source != won.source",
            [self._run],
        )
        return set(targets)
