"""One run's work in the ledger: what is pending, and what the coordinator has learnt of it."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

from outhaul_core.jobs import AttemptId, Outcome, Transfer
from outhaul_core.looks import HASHED_IN_AN_UPLOAD
from outhaul_core.storage.store import WrittenPart
from outhaul_core.trace import TraceRecord
from outhaul_publisher.instructions import KeepParts, KeepUpload, Large, SavedUpload, Settle
from outhaul_publisher.ledger.ledger import dump_record
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import Role

_PENDING = f"""
    SELECT id, source, target, size, source_etag, expect, examine, options FROM transfers {{index}}
    WHERE run = ? AND id > ? AND {{which}} AND status = 'pending' AND role = {Role.OWNER} ORDER BY id LIMIT ?
"""
_SETTLED = [name for name in Outcome._fields if name not in ("id", "cause")]  # each is a column too
_CHANGES = ", ".join(f"{name} = {{{name}}}" for name in (*_SETTLED, "job", "time"))
# OR FAIL spares SQLite a copy of each page for undoing one statement: the transaction is undone instead.
_SETTLE = f"UPDATE OR FAIL transfers SET {_CHANGES} FROM {{rows}} WHERE run = {{run}} AND id = {{id}}"
_SHARED = [name for name in _SETTLED if name != "target_etag"]
_SETTLE_ALIKE = (
    f"UPDATE OR FAIL transfers SET target_etag = source_etag, {' = ?, '.join(_SHARED)} = ?,"
    " job = ?, time = ? WHERE run = ? AND id IN (SELECT value FROM json_each(?))"
)
_shared = itemgetter(*map(Outcome._fields.index, _SHARED))


class Progress:
    """Writes are made inside the caller's transaction."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._db, self._run = plan, plan.db, plan.run.id
        self._small_after = self._large_after = 0

    def next_small(self, most: int) -> list[Transfer]:
        rows, self._small_after = self._next("", "NOT in_parts", self._small_after, most)
        return rows

    def next_large(self, most: int) -> list[Large]:
        rows, self._large_after = self._next("INDEXED BY large", "in_parts", self._large_after, most)
        return [Large(transfer, self._saved_upload(transfer.id)) for transfer in rows]

    def last_numbers(self) -> tuple[int, int]:
        """The highest job number so far, and the number of attempts."""
        [(job, attempts)] = self._db.all("SELECT max(job), count(job) FROM traces WHERE run = ?", [self._run])
        return job or 0, attempts

    def settle(self, settle: Settle) -> None:
        outcomes, transfers = settle.outcomes, settle.transfers
        kinds = set(map(_shared, outcomes))
        # Plain copies keep their ETags and differ in nothing else, and then one statement settles them all.
        if len(kinds) == 1 and [each.target_etag for each in outcomes] == [each.etag for each in transfers]:
            shared = ("" if value is None else value for value in _shared(outcomes[0]))
            numbers = json.dumps([each.id for each in outcomes])
            self._db.run(_SETTLE_ALIKE, [*shared, settle.job, time.time(), self._run, numbers])
        else:
            columns = dict(zip(Outcome._fields, zip(*outcomes, strict=True), strict=True))
            settled = {name: _bindable(columns[name]) for name in ("id", *_SETTLED)}
            settled |= {"job": [settle.job], "time": [time.time()], "run": [self._run]}
            self._db.run_by_column(_SETTLE, settled)
        for status in {kind[0] for kind in kinds}:
            pairs = zip(outcomes, transfers, strict=True)
            sizes = [transfer.size for outcome, transfer in pairs if outcome.status == status]
            self._plan.counts.settle(status, sum(sizes), len(sizes))
        if settle.in_parts:
            self._close_uploads(settle)

    def opening(self, transfers: Iterable[Transfer]) -> None:
        # After a restore from a checkpoint, the head before may have asked already.
        asks = 2 if "restored" in self._plan.run.settings else 1
        self._db.run_many(
            "INSERT INTO uploads (run, transfer, target, asks) VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET asks = asks + 1",
            [(self._run, transfer.id, transfer.target, asks) for transfer in transfers],
        )

    def keep_upload(self, keep: KeepUpload) -> None:
        self._db.run(
            "UPDATE uploads SET upload_id = ?, part_size = ?, asks = asks + ? WHERE run = ? AND transfer = ?",
            [keep.upload_id, keep.part_size, keep.extra_asks, self._run, keep.transfer_id],
        )
        self._db.run("DELETE FROM parts WHERE run = ? AND transfer = ?", [self._run, keep.transfer_id])

    def keep_parts(self, keep: KeepParts) -> None:
        rows = [(self._run, copied.id, *copied.part) for copied in keep.parts]
        self._db.run_many("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?, ?)", rows)

    def _close_uploads(self, settle: Settle) -> None:
        """Forget the uploads of settled transfers, but for those that may still be open."""
        for outcome in settle.outcomes:
            self._db.run("DELETE FROM parts WHERE run = ? AND transfer = ?", [self._run, outcome.id])
            if outcome.note == HASHED_IN_AN_UPLOAD:
                query = "UPDATE uploads SET asks = asks + 1 WHERE run = ? AND transfer = ?"
                self._db.run(query, [self._run, outcome.id])
            # With a note, the target was found to be right, and it is not known what became of the upload.
            if outcome.status != "failed":
                self._db.run(
                    "DELETE FROM uploads WHERE run = ? AND transfer = ?"
                    " AND asks = 1 AND (upload_id IS NULL OR ?)",
                    [self._run, outcome.id, outcome.note is None],
                )

    def keep_record(self, attempt: AttemptId, record: TraceRecord) -> None:
        self._db.run(
            "INSERT INTO traces (run, job, attempt, record) VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET record = excluded.record",
            [self._run, *attempt, dump_record(record)],
        )

    def records(self) -> list[tuple[AttemptId, TraceRecord]]:
        rows = self._db.all(
            "SELECT job, attempt, record FROM traces WHERE run = ? AND job IS NOT NULL", [self._run]
        )
        return [(AttemptId(job, number), TraceRecord.model_validate_json(text)) for job, number, text in rows]

    def requests_of(self, transfer_ids: Sequence[int]) -> list[int]:
        query = "SELECT request FROM transfers WHERE run = ? AND id = ?"
        return [self._db.value(query, [self._run, number]) for number in transfer_ids]

    def keep_seconds(self, seconds: float) -> None:
        self._db.run("UPDATE runs SET seconds = ? WHERE id = ?", [seconds, self._run])

    def _next(self, index: str, which: str, after: int, most: int) -> tuple[list[Transfer], int]:
        if after >= self._plan.last_id or most <= 0:
            return [], after
        rows = self._db.all(_PENDING.format(index=index, which=which), [self._run, after, most])
        transfers: list[Transfer] = list(map(tuple.__new__, repeat(Transfer), rows))
        return transfers, rows[-1][0] if len(rows) == most else self._plan.last_id

    def _saved_upload(self, transfer_id: int) -> SavedUpload | None:
        key = self._run, transfer_id
        for upload_id, part_size in self._db.all(
            "SELECT upload_id, part_size FROM uploads WHERE run = ? AND transfer = ? AND upload_id != ''",
            key,
        ):
            parts = self._db.all(
                "SELECT number, etag, checksum FROM parts WHERE run = ? AND transfer = ?", key
            )
            return SavedUpload(upload_id, part_size, list(map(WrittenPart._make, parts)))
        return None


def _bindable(column: Sequence[Any]) -> Sequence[Any]:
    """With empty text for None, which SQLite's driver binds several times slower."""
    if column.count(None) == len(column):
        return [""]
    return ["" if value is None else value for value in column] if None in column else column
