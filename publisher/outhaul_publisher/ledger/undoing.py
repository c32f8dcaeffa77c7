"""An undo in the ledger: a run of the kind `undo`, with a row of `transfers` for each key that it meets.

A row's source and target are that key. None is `proven`, so it voids what earlier rows proved there.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.request import FileOptions
from outhaul_core.storage.s3.versions import Version
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.ledger import UNDOES, Ledger
from outhaul_publisher.ledger.plan import OptionTable, Plan
from outhaul_publisher.ledger.repeats import repeats_row
from outhaul_publisher.ledger.rows import REMOVED, Role, RunRow, Status


class Step(NamedTuple):
    """Each field is a column. It restores a version if it has a `source_etag`, and else removes the file."""

    target: str
    status: str
    size: int  # of what it restores, or removes
    expect: str  # the ETag that it finds there
    target_version: str  # the version or delete marker that it finds, and at last the copy that it has made
    source_version: str = ""  # the version or delete marker that it goes back to, if any
    source_etag: str = ""
    target_etag: str = ""
    note: str = ""
    refused: int = 0  # no later try would do better

    @property
    def found(self) -> Version:
        return Version(self.target, self.target_version, self.expect, self.size)

    @property
    def wanted(self) -> Version:
        return Version(self.target, self.source_version, self.source_etag, self.size)

    def ended(self, status: str, note: str = "") -> Self:
        return self._replace(status=status, note=note or self.note)

    def restored(self, etag: str, version: str) -> Self:
        return self._replace(status=Status.COPIED, target_etag=etag, target_version=version)


_STEP = ", ".join(Step._fields)
_IS_THE_STEP = f"target = ? AND run = ? AND role = {Role.OWNER}"
_IS_OPEN = "(status = 'pending' OR status = 'failed' AND NOT refused)"
# In these, ?1 is the number of the undo, and ?2 that of the run which it takes back.
_OWN_MARKERS = """
    SELECT DISTINCT url FROM own_files f WHERE kind = 'marker'
    AND (run IN (?1, ?2) OR EXISTS (SELECT 1 FROM pruning WHERE run = ?2 AND pruning.url = f.url))
"""
_STORE = "json_extract(settings, '$.stores[0]')"  # two endpoints may each have a bucket of one name
_IS_LATER = f"""later.id > ?2 AND later.kind = 'publish'
    AND {_STORE} IN (SELECT {_STORE} FROM runs WHERE id IN (?1, ?2))
    AND later.run NOT IN (SELECT {UNDOES} FROM runs WHERE kind = 'undo' AND state = 'succeeded')"""
_CHANGES_A_FILE = f"s.role = {Role.OWNER} AND s.status != 'skipped' AND s.target NOT IN ({_OWN_MARKERS})"
_ROWS_THERE = f"{{steps}} s CROSS JOIN transfers t ON t.target = s.target AND t.role = {Role.OWNER}"
_MARKERS_AT_STAKE = f"""
    {_OWN_MARKERS} UNION
    SELECT url FROM runs later CROSS JOIN own_files f ON f.run = later.id AND f.kind = 'marker'
    WHERE {_IS_LATER} AND +later.id IN (
        SELECT t.run FROM {_ROWS_THERE} WHERE s.run = ?1 AND {_CHANGES_A_FILE}
        UNION SELECT rep.run FROM {_ROWS_THERE} CROSS JOIN repeats rep ON {repeats_row("t")}
        WHERE s.run = ?1 AND {_CHANGES_A_FILE}
    )
"""
# Of the marker ?3 in the folder ?4: a run that has published there or around any step, and else an undo
# that has changed something of an earlier run with that marker.
_RIVAL = f"""
    SELECT run FROM runs later WHERE {_IS_LATER} AND (
        EXISTS (SELECT 1 FROM own_files WHERE run = later.id AND url = ?3)
        OR EXISTS (SELECT 1 FROM requests WHERE run = later.id AND (instr(reach, ?4) = 1 OR EXISTS (
            SELECT 1 FROM {{steps}} s WHERE +s.run = ?1 AND {_CHANGES_A_FILE}
                AND s.target BETWEEN reach AND reach || char(1114111)
        )))
    )
    UNION ALL
    SELECT run FROM runs WHERE id > ?2 AND {UNDOES} IN (
        SELECT runs.run FROM runs JOIN own_files f ON f.run = id AND url = ?3 WHERE id < ?2
    ) AND EXISTS (SELECT 1 FROM transfers WHERE run = runs.id AND status != 'skipped')
"""


def is_unfinished(ledger: Ledger, undo: RunRow) -> bool:
    """Whether it is running, or has work that a resume can do."""
    query = f"SELECT 1 FROM transfers WHERE run = ? AND {_IS_OPEN}"
    return undo.state in ("running", "interrupted") or ledger.db.exists(query, [undo.id])


class Steps:
    """Those of one undo. Until it has begun they are in a temporary table, and the ledger is as it was."""

    def __init__(self, ledger: Ledger, undone: str, undo: RunRow | None = None) -> None:
        self._ledger, self._db = ledger, ledger.db
        self._runs = (
            undo.id if undo else 0,
            self._db.value("SELECT id FROM runs WHERE run = ?", [undone]) or 0,
        )
        self._table = "transfers" if undo else "steps"
        if not undo:
            self._db.run("DROP TABLE IF EXISTS temp.steps")
            self._db.run(f"CREATE TEMP TABLE steps (run DEFAULT 0, role DEFAULT {Role.OWNER}, {_STEP})")
            self._db.run("CREATE UNIQUE INDEX temp.steps_by_target ON steps (target)")

    def add(self, steps: Sequence[Step]) -> None:
        marks = ", ".join("?" * len(Step._fields))
        with self._db.transaction("DEFERRED"):  # on a temporary table alone, it takes no lock
            self._db.run_many(f"INSERT OR IGNORE INTO steps ({_STEP}) VALUES ({marks})", steps)

    def begin(self, run_id: str, undone: RunRow, settings: Mapping[str, Any], options: OptionTable) -> None:
        """Commit the run and its steps together. `undone` is as it was when they were worked out."""
        ledger, db = self._ledger, self._db
        with db.transaction():
            rival = ledger.undo_of(undone)
            if ledger.find(undone.run) != undone or (rival and is_unfinished(ledger, rival)):
                raise RequestError(f"another outhaul has taken up run {undone.run} meanwhile", "undo again")
            run = ledger.begin(run_id, f"undo of {undone.run}", "undo", {**settings, "undoes": undone.run})
            plan = Plan(ledger, run, options)
            db.run(
                f"INSERT INTO transfers (run, id, request, source, link, options, role, time, {_STEP})"
                f" SELECT ?, row_number() OVER (ORDER BY target), 0, target, '', ?, role, ?, {_STEP}"
                " FROM steps",
                [run.id, plan.add_options(FileOptions()), time.time()],
            )
            db.run(
                f"INSERT INTO own_files (run, url, kind) SELECT ?1, url, 'marker' FROM ({_OWN_MARKERS})",
                [run.id, undone.id],
            )
            plan.mark("planning_ended")

    def left(self) -> Iterator[Step]:
        """Those that are not done, by key."""
        query = f"SELECT {_STEP} FROM {self._table} WHERE run = ? AND status NOT IN ('copied', '{REMOVED}')"
        return map(Step._make, self._db.each(f"{query} ORDER BY target", self._runs[:1]))

    def has_files(self) -> bool:
        """Whether any step is about more than a run's own files."""
        query = f"SELECT 1 FROM {self._table} WHERE run = ? AND target NOT IN (SELECT url FROM own_files)"
        return self._db.exists(query, self._runs[:1])

    def markers_at_stake(self) -> list[str]:
        """Those that the undone run wrote or pruned, and those of later runs that skipped its files."""
        return self._db.column(_MARKERS_AT_STAKE.format(steps=self._table), self._runs)

    def keep_false_markers_away(self) -> None:
        """Where the earlier marker would not be true again, its step only removes what is there."""
        db, runs, steps = self._db, self._runs, self._table
        has_left_some = db.exists(
            f"SELECT 1 FROM {steps} WHERE run = ?1 AND (status = 'skipped' OR refused)"
            f" AND target NOT IN ({_OWN_MARKERS})",
            runs,
        )
        for url in db.column(_OWN_MARKERS, runs):
            rival = db.value(_RIVAL.format(steps=steps), [*runs, url, urls.folder(url)])
            if why := "not every file is as it was" if has_left_some else rival and f"run {rival} came later":
                db.run(
                    f"UPDATE {steps} SET source_etag = '', source_version = '', note = ?,"
                    " status = iif(expect = '', 'skipped', status)"
                    f" WHERE {_IS_THE_STEP} AND source_etag != '' AND {_IS_OPEN}",
                    [f"the earlier marker stays away, since {why}", url, runs[0]],
                )

    def retry(self) -> None:
        query = "UPDATE transfers SET status = 'pending', note = '' WHERE run = ? AND status = 'failed'"
        self._db.run(f"{query} AND NOT refused", self._runs[:1])

    def has_failures_to_retry(self) -> bool:
        query = "SELECT 1 FROM transfers WHERE run = ? AND status = 'failed' AND NOT refused"
        return self._db.exists(query, self._runs[:1])

    def pending(self, plan: Plan, size: int, markers: bool) -> Iterator[list[Step]]:
        """The markers', or all the others, in batches of neighbours in one bucket."""
        among = f"SELECT url FROM own_files WHERE run = {plan.run.id}"
        where = f"status = 'pending' AND target {'' if markers else 'NOT'} IN ({among})"
        for rows in plan.batches(_STEP, where, size):
            batches = groupby(map(Step._make, rows), lambda step: urls.root(step.target))
            yield from (list(alike) for _, alike in batches)

    def settle(self, plan: Plan, steps: Sequence[Step]) -> None:
        """What was removed is among the pruned too, as is any file that a run has deleted from its target."""
        query = f"UPDATE transfers SET {' = ?, '.join(Step._fields[1:])} = ?, time = ? WHERE {_IS_THE_STEP}"
        removed = (Entry(step.target, step.size, step.expect, "") for step in steps if step.status == REMOVED)
        with self._db.transaction():
            self._db.run_many(query, [(*step[1:], time.time(), step.target, plan.run.id) for step in steps])
            plan.add_pruned(removed)

    def note_upload(self, target: str, upload_id: str | None, asks: int) -> None:
        """Before one is asked for, and again once it is open."""
        self._db.run(
            "INSERT OR REPLACE INTO uploads (run, transfer, target, asks, upload_id)"
            f" SELECT run, id, target, ?, ? FROM transfers WHERE {_IS_THE_STEP}",
            [asks, upload_id, target, self._runs[0]],
        )

    def forget_upload(self, target: str) -> None:
        """Once it is complete. A lost reply may have left another open."""
        self._db.run("DELETE FROM uploads WHERE run = ? AND target = ? AND asks = 1", [self._runs[0], target])
