"""What the ledger has recorded of some targets: as proof, and as rows that an unchanged file can repeat."""

import json
import time
from collections.abc import Container, Iterator, Sequence
from itertools import groupby, islice, repeat
from operator import attrgetter

from outhaul_publisher.ledger.database import Database
from outhaul_publisher.ledger.repeats import LONGEST_RANGE
from outhaul_publisher.ledger.rows import ALREADY_PUBLISHED, PlannedRow, Proof, Role, Status

# A target has up to two: its latest skip without proof, which says nothing of it, and the latest of the rest.
_LATEST = f"""
    SELECT target, source, source_etag, source_modified, link, target_etag,
        coalesce(target_version, ''), coalesce(checksum, ''),
        CASE WHEN proven THEN NULL WHEN status = 'skipped' THEN coalesce(note, '') ELSE '' END AS doubt,
        fingerprint, max(time), iif(moves, 0, t.run), t.id, request, options
    FROM json_each(?) wanted CROSS JOIN transfers t ON target = wanted.value AND role = {Role.OWNER}
    JOIN options o ON o.run = t.run AND o.id = t.options
    GROUP BY wanted.key, proven OR status != 'skipped'
"""
# Another process may have cleaned the rows away by now, and a Nextflow run's may yet lose their targets.
_REPEAT = """
    INSERT INTO repeats SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8
    WHERE ?3 = (SELECT count(*) FROM transfers WHERE run = ?4 AND id BETWEEN ?5 AND ?5 + ?3 - 1)
        AND NOT EXISTS (SELECT 1 FROM requests WHERE run = ?4 AND id = ?9 AND turn IS NOT NULL)
"""
_FACTS = Proof._fields.index("doubt")
_facts, _standing = attrgetter(*Proof._fields[:_FACTS]), attrgetter("status", "role", "note")
_SKIPPED, _OWNER = Status.SKIPPED, Role.OWNER  # a member is slow to find in its class

Numbered = tuple[int, PlannedRow]


class EarlierRows:
    def __init__(self, db: Database) -> None:
        self._db = db
        # Of the targets that were asked for last, by whether the row is proof.
        self._latest: tuple[dict[str, Proof], dict[str, Proof]] = {}, {}

    @property
    def has_any(self) -> bool:
        return any(self._latest)

    def proofs(self, targets: Sequence[str]) -> dict[str, Proof]:
        """For each target whose latest record is proof. A later write that may have landed voids it."""
        found = self._db.all(_LATEST, [json.dumps(targets)]) if targets else []
        rows: Iterator[Proof] = map(tuple.__new__, repeat(Proof), found)
        proofs = {row.target: row for row in rows if row.doubt is None}
        others = map(Proof._make, found if len(proofs) < len(found) else ())
        self._latest = {row.target: row for row in others if row.doubt}, proofs
        return proofs

    def repeat(self, run: int, files: Sequence[Numbered], moving: Container[int]) -> list[Numbered]:
        """Record the files that were skipped just as an earlier row has them. Gives back the others.

        A move's rows may change, so none of them repeats or is repeated. `moving` are the options of those.
        """

        def shift(file: Numbered) -> tuple[int, int, int, int] | None:
            number, row = file
            twin = self._latest[row.proven].get(row.target)
            if not (twin and twin.run and twin[:_FACTS] == _facts(row)) or row.options in moving:
                return None
            if _standing(row) != (_SKIPPED, _OWNER, twin.doubt or ALREADY_PUBLISHED):
                return None
            return twin.run, number - twin.id, row.request - twin.request, row.options - twin.options

        others: list[Numbered] = []
        for shifts, group in groupby(files, shift):
            while alike := list(islice(group, LONGEST_RANGE)):
                if not (shifts and self._add_range(run, alike, *shifts)):
                    others += alike
        return others

    def _add_range(
        self, run: int, files: list[Numbered], of_run: int, ids: int, requests: int, options: int
    ) -> bool:
        (first, row), (last, _) = files[0], files[-1]
        values = run, first, len(files), of_run, first - ids, requests, options, time.time()
        is_unbroken = last - first + 1 == len(files)
        return is_unbroken and self._db.run(_REPEAT, [*values, row.request - requests]) > 0
