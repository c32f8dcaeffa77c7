"""What the ledger has recorded of some targets: as proof, and as rows that an unchanged file can repeat."""

import json
import time
from collections.abc import Container, Iterator, Sequence
from itertools import groupby, islice, repeat
from operator import attrgetter

from outhaul_core.receipt import ALREADY_PUBLISHED
from outhaul_publisher.ledger.database import Database, Row
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.repeats import LONGEST_RANGE
from outhaul_publisher.ledger.rows import PlannedRow, Proof, Role, Status

_OPTIONS = "CROSS JOIN options o ON o.run = t.run AND o.id = t.options"
_LEFT_ALONE = "(status = 'skipped' AND NOT proven)"  # such a row says nothing of its target
_LATEST = f"""
    SELECT target, source, source_etag, source_modified, link, target_etag,
        coalesce(target_version, ''), coalesce(checksum, ''), iif(proven, NULL, coalesce(note, '')),
        fingerprint, max(time), iif(moves, 0, t.run), t.id, request, options
    FROM json_each(?) wanted CROSS JOIN transfers t ON target = wanted.value AND role = {Role.OWNER}
    {_OPTIONS} WHERE {_LEFT_ALONE} = ? GROUP BY wanted.key
"""
# The driver is slow to fetch a column, so the facts come as one: see `overwrite.identity`.
_IDENTITY = " || ?5 || ".join(("target", "target_etag", "source", "source_etag", "source_modified"))
_PROVEN = f"""
    SELECT iif(proven AND NOT moves AND link = '' AND fingerprint = ?4, {_IDENTITY}, NULL),
        max(time), t.run, t.id, request, options
    FROM transfers t INDEXED BY owners {_OPTIONS}
    WHERE role = {Role.OWNER} AND target BETWEEN ?1 AND ?2 AND NOT {_LEFT_ALONE} GROUP BY target LIMIT ?3
"""
# Another process may have cleaned the rows away by now, and a Nextflow run's may lose their targets until
# it has succeeded.
_REPEAT = """
    INSERT INTO repeats SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8
    FROM transfers t LEFT JOIN requests r ON r.run = t.run AND r.id = t.request
    WHERE t.run = ?4 AND t.id = ?5 AND (turn IS NULL OR (SELECT state FROM runs WHERE id = ?4) = 'succeeded')
        AND ?3 = (SELECT count(*) FROM transfers WHERE run = ?4 AND id BETWEEN ?5 AND ?5 + ?3 - 1)
"""
_FACTS = Proof._fields.index("doubt")
_facts, _standing = attrgetter(*Proof._fields[:_FACTS]), attrgetter("status", "role", "note")
_SKIPPED, _OWNER = Status.SKIPPED, Role.OWNER  # a member is slow to find in its class

Numbered = tuple[int, PlannedRow]
# The run whose row a file repeats, and how much higher the file's number, request and options are.
Shifts = tuple[int, int, int, int]


class EarlierRows:
    """A move's rows may still change, so none of them repeats another, or is repeated."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.checkpoints: list[Database] = []  # of runs that other ledgers have
        self._proofs: dict[str, Proof] = {}  # the last that were asked for

    def consult(self, checkpoint: Ledger) -> None:
        """Its rows count too from now on, though none of them can be repeated."""
        self.checkpoints.append(checkpoint.db)

    def runs(self) -> set[str]:
        """The ids of those that have ended in the ledger itself."""
        return set(self._db.column("SELECT run FROM runs WHERE counts IS NOT NULL"))

    def proofs(self, targets: Sequence[str], with_checkpoints: bool = False) -> dict[str, Proof]:
        """For each target whose latest record is proof. A later write that may have landed voids it."""
        latest = {row.target: row for row in _latest(self._db, targets, False)}
        for checkpoint in self.checkpoints if with_checkpoints else ():
            for row in _latest(checkpoint, targets, False):
                if row.time >= latest.get(row.target, row).time:
                    latest[row.target] = row._replace(run=0)
        self._proofs = {target: row for target, row in latest.items() if row.doubt is None}
        return self._proofs

    def proven_near(self, targets: Sequence[str], fingerprint: str) -> dict[str, Row]:
        """Proofs with these options, by identity, of as many neighbours as one sweep gives cheaply.

        Each row is that identity, then its time, run, number, request and options.
        """
        rows = self._db.all(_PROVEN, [min(targets), max(targets), 2 * len(targets), fingerprint, "\0"])
        return {row[0]: row for row in rows if row[0]}

    def repeat(self, run: int, files: Sequence[Numbered], moving: Container[int]) -> list[Numbered]:
        """Record the files that were skipped just as an earlier row has them. Gives back the others."""
        left_alone = [row.target for _, row in files if not row.proven and row.status is _SKIPPED]
        twins = {row.target: row for row in _latest(self._db, left_alone, True)}, self._proofs

        def shifts_of(number: int, row: PlannedRow) -> Shifts | None:
            twin = twins[row.proven].get(row.target)
            if not (twin and twin.run and twin[:_FACTS] == _facts(row)) or row.options in moving:
                return None
            if _standing(row) != (_SKIPPED, _OWNER, ALREADY_PUBLISHED if row.proven else twin.doubt):
                return None
            return twin.run, number - twin.id, row.request - twin.request, row.options - twin.options

        others = self.add_ranges(run, [number for number, _ in files], [shifts_of(*file) for file in files])
        return [files[index] for index in others]

    def add_ranges(self, run: int, numbers: Sequence[int], shifts: Sequence[Shifts | None]) -> list[int]:
        """Record the files of these numbers as repeats. Gives the indexes of those that cannot be."""
        others: list[int] = []
        for shared, indexes in groupby(range(len(numbers)), shifts.__getitem__):
            while alike := list(islice(indexes, LONGEST_RANGE)):
                first, last = numbers[alike[0]], numbers[alike[-1]]
                if shared and last - first + 1 == len(alike):
                    of_run, higher, *rest = shared
                    if self._db.run(
                        _REPEAT, [run, first, len(alike), of_run, first - higher, *rest, time.time()]
                    ):
                        continue
                others += alike
        return others


def _latest(db: Database, targets: Sequence[str], left_alone: bool) -> Iterator[Proof]:
    rows = db.all(_LATEST, [json.dumps(targets), left_alone]) if targets else []
    return map(tuple.__new__, repeat(Proof), rows)
