"""The files of one run that have the same target: those that wait for it, and those that have lost it."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import PlannedRow, Role, Status

_COLUMNS = ", ".join(f"t.{field}" for field in PlannedRow._fields)


class Duplicate(NamedTuple):
    turn: int
    number: int
    row: PlannedRow


class Duplicates:
    """Writes are made inside the caller's transaction."""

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
