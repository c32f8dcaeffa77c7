"""The runs in a ledger: beginning, finding, reading and forgetting them."""

import json
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from outhaul_core.errors import RequestError, exit_code_of
from outhaul_core.receipt import ReceiptRow, RunStatus, Summary
from outhaul_core.request import FileOptions
from outhaul_core.storage.store import ABSENT, ANYTHING, Entry
from outhaul_core.trace import SHORT_HASH_DIGITS, Task, TaskMeta, TraceRecord, hash_digits
from outhaul_publisher.ledger.database import FILE_NAME, Database, Row, RunLock
from outhaul_publisher.ledger.repeats import drop_unrepeated, files_of, repeats_row
from outhaul_publisher.ledger.rows import (
    REMOVED,
    Counts,
    JobTotals,
    PlannedRow,
    Pulse,
    RunRow,
    Status,
    UploadRow,
)

# Everything but `runs` itself, and `repeats`, which mean nothing in another ledger.
# Each has the run's number as its first column.
TABLES = (
    *("options", "requests", "transfers", "uploads", "parts"),
    *("pruning", "pruned", "traces", "bypassed", "own_files"),
)
UNDOES = "json_extract(runs.settings, '$.undoes')"  # the run that an undo takes back

_RUN = f"SELECT {', '.join(RunRow._fields)} FROM runs"
# A move that finds its target in place counts as copied, and writes nothing.
_WRITES = f"status NOT IN ('skipped', 'failed', '{REMOVED}') AND coalesce(note, '') NOT LIKE 'already %'"
# A plan that is made again from a checkpoint may meet a lost head's writes, and cannot tell what they found.
_IS_IN_DOUBT = f"t.id > {{remembered}} AND (expect != '{ABSENT}' OR NOT ({_WRITES}))"
_REPLACED = f"""CASE
    WHEN status = 'failed' OR {_IS_IN_DOUBT} THEN NULL WHEN NOT ({_WRITES}) THEN 0
    WHEN expect = '{ANYTHING}' THEN was_there WHEN expect = '{ABSENT}' THEN iif(examine, NULL, 0) ELSE 1
END"""
_RECEIPT = f"""
    SELECT t.source, t.target, status, size, nullif(source_etag, ''), nullif(target_etag, ''),
        nullif(source_version, ''), nullif(target_version, ''), nullif(checksum, ''),
        attempts, throttles, nullif(engine, ''), job,
        CASE WHEN status = 'failed' OR source_left THEN note END,
        CASE WHEN status != 'failed' AND NOT source_left THEN nullif(note, '') END,
        task, {_REPLACED}, nullif(sha256, ''), nullif(md5, '')
    FROM {{files}} t LEFT JOIN requests r ON r.run = t.run AND r.id = t.request WHERE {{where}} ORDER BY t.id
"""
_LATEST_COPY = f"""
    SELECT runs.run, number FROM (
        SELECT run, id AS number, status = 'skipped' AS is_skip, time FROM transfers
        WHERE target = ?1 AND role = 1 AND proven
        UNION ALL
        SELECT rep.run, t.id - of_id + rep.id, 1, at FROM transfers t CROSS JOIN repeats rep
        ON {repeats_row("t")} WHERE target = ?1 AND role = 1 AND proven
    ) copy JOIN runs ON runs.id = copy.run WHERE runs.run NOT IN (
        SELECT {UNDOES} FROM transfers t JOIN runs ON runs.id = t.run
        WHERE target = ?1 AND role = 1 AND kind = 'undo' AND status IN ('copied', '{REMOVED}')
    ) ORDER BY is_skip, time DESC LIMIT 1
"""
_JOB_TOTALS = """
    SELECT coalesce(max(json_extract(record, '$.features.largest_bytes')), 0),
        sum(json_extract(record, '$.features.requests')),
        count(DISTINCT json_extract(record, '$.worker')),
        count(json_extract(record, '$.features.lost'))
    FROM traces WHERE run = ? AND job IS NOT NULL
"""


class NoRuns(RequestError):
    """There is no ledger in this folder."""


def new_run_id() -> str:
    suffix = "".join(secrets.choice("0123456789abcdefghjkmnpqrstvwxyz") for _ in range(8))
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{suffix}"


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.db = Database(folder / FILE_NAME)

    @classmethod
    def existing(cls, folder: Path) -> Self:
        if not (folder / FILE_NAME).exists():
            raise NoRuns(
                f"there are no runs in {folder}",
                "go to the folder that you published from, or use --state-dir",
            )
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()

    def begin(
        self, run: str, name: str | None, kind: str, settings: Mapping[str, Any], *, is_stream: bool = False
    ) -> RunRow:
        self.db.run(
            "INSERT INTO runs (run, name, kind, state, started, settings, is_stream, input_closed)"
            " VALUES (?, ?, ?, 'running', ?, ?, ?, ?)",
            [run, name, kind, time.time(), json.dumps(settings), is_stream, not is_stream],
        )
        return self.find(run)

    def end(
        self,
        run: RunRow,
        state: str,
        seconds: float,
        error: str | None = None,
        counts: Counts | None = None,
        error_code: int | None = None,
    ) -> None:
        """`counts` spare a pass over the run, where the caller is sure of them."""
        stored = asdict(counts or self.count(run)) | {"changes": self.count_changes(run)}
        self.db.run(
            "UPDATE runs SET state = ?, seconds = ?, error = ?, counts = ?,"
            " settings = json_set(settings, '$.error_code', ?) WHERE id = ?",
            [state, seconds, error, json.dumps(stored), error_code, run.id],
        )

    def note(self, run: RunRow, fact: str, value: object = True) -> None:
        """Keep it with the run's settings."""
        query = "UPDATE runs SET settings = json_set(settings, ?, json(?)) WHERE id = ?"
        self.db.run(query, [f"$.{fact}", json.dumps(value), run.id])

    def cancel(self, run: RunRow) -> None:
        """Its head on this machine stops within a second."""
        self.note(run, "cancelled")

    def is_cancelled(self, run: RunRow) -> bool:
        return bool(
            self.db.value("SELECT json_extract(settings, '$.cancelled') FROM runs WHERE id = ?", [run.id])
        )

    def runs(self) -> list[RunRow]:
        """Oldest first."""
        return [self._as_run(row) for row in self.db.all(f"{_RUN} ORDER BY id")]

    def find(self, wanted: str | None, prefer: str | None = None) -> RunRow:
        """The run with this id, or the latest with this name, or the latest of all.

        Runs of the kinds in `prefer` come before later ones of another.
        """
        rows = self.db.all(
            f"{_RUN} WHERE ?1 IS NULL OR ?1 IN (run, name)"
            " ORDER BY run = ?1 DESC, instr(?2, kind) > 0 DESC, id DESC LIMIT 1",
            [wanted, prefer],
        )
        if not rows:
            what = f"is no run {wanted!r}" if wanted else "are no runs"
            raise RequestError(f"there {what} in {self.folder}", "`outhaul runs` lists them")
        return self._as_run(rows[0])

    def find_publish(self, wanted: str | None, verb: str, even_undone: bool = False) -> RunRow:
        """Like `find`, for a command that can only `verb` a publish. It passes over those that are undone."""
        standing = (
            f"SELECT run FROM runs WHERE kind = 'publish' AND (?2 IS NULL OR ?2 IN (run, name)) AND NOT ?1"
            f" AND run NOT IN (SELECT {UNDOES} FROM runs WHERE kind = 'undo') ORDER BY run = ?2 DESC, id DESC"
        )
        run = self.find(self.db.value(standing, [even_undone, wanted]) or wanted, prefer="publish")
        if not even_undone and (undo := self.undo_of(run)):
            raise RequestError(
                f"run {run.run} has nothing to {verb}, since run {undo.run} undoes it", "publish again"
            )
        if run.kind != "publish":
            what = "is an undo" if run.undoes else "came from ingest"
            raise RequestError(
                f"run {run.run} {what}, and has nothing to {verb}", "`outhaul runs` lists the others"
            )
        return run

    def undo_of(self, run: RunRow) -> RunRow | None:
        """The latest."""
        rows = self.db.all(f"{_RUN} WHERE kind = 'undo' AND {UNDOES} = ? ORDER BY id DESC LIMIT 1", [run.run])
        return self._as_run(rows[0]) if rows else None

    def forget(self, run: RunRow) -> None:
        with self.db.transaction():
            query = (
                "SELECT DISTINCT of_run FROM repeats WHERE run = ? AND of_run NOT IN (SELECT id FROM runs)"
            )
            outlived = self.db.column(query, [run.id])
            for table in {*TABLES, "repeats"} - {"transfers", "options"}:
                self.db.run(f"DELETE FROM {table} WHERE run = ?", [run.id])
            self.db.run("DELETE FROM runs WHERE id = ?", [run.id])
            for forgotten in run.id, *outlived:
                drop_unrepeated(self.db, forgotten)

    def give_space_back(self) -> None:
        """To the disk, once runs have been forgotten."""
        self.db.all("PRAGMA incremental_vacuum")

    def count(self, run: RunRow) -> Counts:
        counts = Counts()
        columns = ", ".join(
            f"count(*) FILTER (WHERE status = '{s}'), sum(size) FILTER (WHERE status = '{s}')" for s in Status
        )
        [sums] = self.db.all(f"SELECT {columns} FROM transfers WHERE run = ?", [run.id])
        for status, files, size in zip(Status, sums[::2], sums[1::2], strict=True):
            counts.add(status, size or 0, files)
        counts.skipped += self.db.value("SELECT sum(files) FROM repeats WHERE run = ?", [run.id]) or 0
        return counts

    def count_changes(self, run: RunRow, with_pending: bool = False) -> tuple[int, int]:
        """How many of the copied files are known to be new, and how many to have replaced another."""
        column = _REPLACED.format(remembered=run.remembered)
        [(known, replaced)] = self.db.all(
            f"SELECT count({column}), coalesce(sum({column}), 0) FROM transfers t"
            f" WHERE run = ? AND {_WRITES} AND (? OR status != 'pending')",
            [run.id, with_pending],
        )
        return known - replaced, replaced

    def count_moved(self, run: RunRow) -> int:
        if not self.db.exists("SELECT 1 FROM options WHERE run = ? AND moves", [run.id]):
            return 0  # which spares a copy the pass
        return int(
            self.db.value("SELECT count(*) FROM transfers WHERE run = ? AND status = 'moved'", [run.id])
        )

    def summary(self, run: RunRow) -> Summary:
        return self._summary(run)[0]

    def status(self, run: RunRow) -> RunStatus:
        (summary, counts), facts = self._summary(run), run.settings
        pulse, code = Pulse(*facts.get("pulse", ())), None
        if run.state != "running":
            pulse = Pulse(last_progress=pulse.last_progress)
            code = exit_code_of(run.state, facts.get("error_code"), facts.get("fail_on_error", True))
        return RunStatus(
            **vars(summary),
            **pulse._asdict(),
            pending_bytes=counts.pending_bytes,
            is_planned=bool(run.planning_ended) or run.kind != "publish",
            exit_code=code,
        )

    def _summary(self, run: RunRow) -> tuple[Summary, Counts]:
        stored = json.loads(self.db.value("SELECT counts FROM runs WHERE id = ?", [run.id]) or "{}")
        new, replaced = stored.pop("changes", None) or self.count_changes(run)
        counts = Counts(**stored) if stored else self.count(run)
        summary = Summary(
            run=run.run,
            state=run.state,
            copied=counts.copied,
            skipped=counts.skipped,
            failed=counts.failed,
            bytes=counts.bytes,
            jobs=self.db.value("SELECT count(DISTINCT job) FROM traces WHERE run = ?", [run.id]),
            seconds=round(run.seconds, 2),
            pending=counts.pending,
            pruned=self.db.value("SELECT count(*) FROM pruned WHERE run = ?", [run.id]),
            name=run.name,
            started=datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
            labels=tuple(run.settings.get("labels", ())),
            error=run.error,
            new=new,
            replaced=replaced,
        )
        return summary, counts

    def receipt(self, run: RunRow, status: str | None = None) -> Iterator[ReceiptRow]:
        """A row for each file, or for each that has this status."""
        return self._receipt(run, "coalesce(status = ?, 1)", status)

    def receipt_of(self, run: RunRow, transfers: Iterable[int]) -> Iterator[ReceiptRow]:
        """Of transfers that a job has had."""
        among = "t.run = ? AND t.id IN (SELECT value FROM json_each(?))"
        return self._receipt(run, among, run.id, json.dumps(list(transfers)), files="transfers")

    def receipt_between(self, run: RunRow, first: int, last: int) -> Iterator[ReceiptRow]:
        """Both transfers are included."""
        return self._receipt(run, "1", files=files_of(self.db, run.id, first, last))

    def published(self, run: RunRow) -> Iterator[ReceiptRow]:
        """Not the targets that `--overwrite` left alone without proof, which may have come from anywhere."""
        return self._receipt(run, "(status IN ('copied', 'moved') OR status = 'skipped' AND proven)")

    def by_target(self, run: RunRow) -> Iterator[PlannedRow]:
        query = f"SELECT {', '.join(PlannedRow._fields)} FROM {files_of(self.db, run.id)} ORDER BY target"
        return map(PlannedRow._make, self.db.each(query))

    def moved_sources(self) -> Iterator[tuple[str, int]]:
        """Each file or link that any run has moved away, and its size."""
        return self.db.each(
            "SELECT iif(link = '', source, link) AS gone, max(size) FROM transfers"
            " WHERE run IN (SELECT run FROM options WHERE moves) AND status = 'moved' GROUP BY gone"
        )

    def open_uploads(self, run: RunRow) -> list[UploadRow]:
        """Those that may still be open."""
        rows = self.db.all(f"SELECT {', '.join(UploadRow._fields)} FROM uploads WHERE run = ?", [run.id])
        return list(map(UploadRow._make, rows))

    def forget_upload(self, run: RunRow, transfer: int) -> None:
        with self.db.transaction():
            for table in "uploads", "parts":
                self.db.run(f"DELETE FROM {table} WHERE run = ? AND transfer = ?", [run.id, transfer])

    def overtaken_by(self, run: RunRow) -> str | None:
        """A later Nextflow run with one of this Nextflow run's targets, which may have newer files there."""
        if not run.is_nextflow:
            return None
        later: str | None = self.db.value(
            "SELECT runs.run FROM requests later JOIN runs ON runs.id = later.run WHERE later.run > ?1"
            " AND turn IS NOT NULL AND target IN (SELECT target FROM requests WHERE run = ?1) LIMIT 1",
            [run.id],
        )
        return later

    def count_left_to_nextflow(self, run: RunRow) -> int:
        return int(self.db.value("SELECT count(*) FROM bypassed WHERE run = ? AND was_left", [run.id]))

    def first_request(self, run: RunRow) -> tuple[str, str] | None:
        """Its source and target."""
        rows = self.db.all("SELECT source, target FROM requests WHERE run = ? LIMIT 1", [run.id])
        return rows[0] if rows else None

    def job_totals(self, run: RunRow) -> JobTotals:
        return JobTotals._make(self.db.all(_JOB_TOTALS, [run.id])[0])

    def note_pruning(self, run: RunRow, files: Iterable[Entry]) -> None:
        """Before they are deleted, for an undo. Only those on S3 can come back."""
        rows = [(run.id, url, etag, time.time()) for url, _, etag, *_ in files if url.startswith("s3:")]
        with self.db.transaction():
            self.db.run_many("INSERT OR REPLACE INTO pruning VALUES (?, ?, ?, ?)", rows)

    def pruned(self, run: RunRow) -> Iterator[tuple[str, int, str]]:
        """The URL, size and ETag of each file that the run pruned."""
        return self.db.each("SELECT url, size, etag FROM pruned WHERE run = ?", [run.id])

    def options(self, run: RunRow) -> dict[int, FileOptions]:
        rows = self.db.all("SELECT id, json FROM options WHERE run = ?", [run.id])
        return {number: FileOptions.model_validate_json(text) for number, text in rows}

    def places(self, run: RunRow, side: Literal["source", "landing"]) -> Iterator[str]:
        """Where a run's requests read, or where they land."""
        query = f"SELECT DISTINCT {'source' if side == 'source' else 'reach'} FROM requests WHERE run = ?"
        return (url for (url,) in self.db.each(query, [run.id]))

    def latest_copy(self, target: str) -> tuple[RunRow, ReceiptRow] | None:
        """The last transfer known to have put its source at `target`, in any run but one taken back there."""
        for name, number in self.db.all(_LATEST_COPY, [target]):
            run = self.find(name)
            return run, next(self.receipt_between(run, number, number))
        return None

    def trace(self, run: RunRow) -> Iterator[TraceRecord]:
        return (task.record for task in self.tasks(run))

    def tasks(self, run: RunRow, jobs: bool = True) -> Iterator[Task]:
        """A pipeline's tasks, and with `jobs` the attempts of copy jobs alike."""
        query = "SELECT record, meta FROM traces WHERE run = ? AND (? OR job IS NULL) ORDER BY rowid"
        return map(_as_task, self.db.each(query, [run.id, jobs]))

    def task(self, task_hash: str) -> Task | None:
        """A pipeline's task, from any run, by its full or short hash."""
        rowid, _ = self._place_of(task_hash) or (None, None)
        rows = self.db.all("SELECT record, meta FROM traces WHERE rowid = ?", [rowid])
        return _as_task(rows[0]) if rows else None

    def ingests_of(self, task_hashes: Iterable[str]) -> list[RunRow]:
        """The runs that know these tasks best, oldest first."""
        if not (ingests := [run for run in self.runs() if run.has_tasks]):
            return []
        wanted = {place[1] for task_hash in set(task_hashes) if (place := self._place_of(task_hash))}
        return [run for run in ingests if run.id in wanted]

    def task_counts(self, run: RunRow) -> dict[str, int]:
        """A pipeline's tasks, by status."""
        rows = self.db.all(
            "SELECT coalesce(json_extract(record, '$.status'), 'UNKNOWN'), count(*) FROM traces"
            " WHERE run = ? AND job IS NULL GROUP BY 1 ORDER BY 2 DESC, 1",
            [run.id],
        )
        return dict(map(tuple, rows))

    def add_tasks(self, run: RunRow, tasks: Iterable[Task]) -> None:
        rows = [
            (run.id, _hash_of(task), dump_record(task.record), task.meta and task.meta.model_dump_json())
            for task in tasks
        ]
        with self.db.transaction():
            self.db.run_many("INSERT INTO traces (run, hash, record, meta) VALUES (?, ?, ?, ?)", rows)

    def set_features(self, run: RunRow, records: Iterable[TraceRecord]) -> None:
        """`records` are those of `trace(run)`, in its order. Only their features are stored."""
        with self.db.transaction():
            rowids = self.db.all("SELECT rowid FROM traces WHERE run = ? ORDER BY rowid", [run.id])
            self.db.run_many(
                "UPDATE traces SET record = json_set(record, '$.features', json(?)) WHERE rowid = ?",
                [
                    (json.dumps(record.features), rowid)
                    for record, (rowid,) in zip(records, rowids, strict=False)
                    if record.features
                ],
            )

    def _receipt(self, run: RunRow, where: str, *values: object, files: str = "") -> Iterator[ReceiptRow]:
        labels = tuple(run.settings.get("labels", ()))
        query = _RECEIPT.format(
            files=files or files_of(self.db, run.id), where=where, remembered=run.remembered
        )
        for *row, replaced, sha256, md5 in self.db.each(query, values):
            yield ReceiptRow._make((*row, labels, None if replaced is None else bool(replaced), sha256, md5))

    def _place_of(self, task_hash: str) -> tuple[int, int] | None:
        """A task's row and run: the latest that knows its inputs. A short hash of two tasks names neither."""
        if len(digits := hash_digits(task_hash)) < SHORT_HASH_DIGITS:
            return None
        rows = self.db.all(
            "SELECT hash, traces.rowid, traces.run FROM traces JOIN runs ON runs.id = traces.run"
            " WHERE hash >= ?1 AND hash < ?1 || 'g' AND (state = 'succeeded' OR kind = 'publish')"
            " ORDER BY meta IS NULL, traces.rowid DESC",
            [digits[:SHORT_HASH_DIGITS]],
        )
        rows = [row for row in rows if row[0].startswith(digits) or digits.startswith(row[0])]
        if not rows or len({row[0] for row in rows if len(row[0]) > SHORT_HASH_DIGITS}) > 1:
            return None
        return rows[0][1], rows[0][2]

    def _as_run(self, row: Row) -> RunRow:
        run = RunRow._make(row)._replace(settings=json.loads(row[RunRow._fields.index("settings")]))
        if run.state == "running" and not RunLock(self.folder, run.run).is_held():
            # Read again, since the head may have ended well just now.
            state = self.db.value("SELECT state FROM runs WHERE id = ?", [run.id])
            return run._replace(state="interrupted" if state in ("running", None) else state)
        return run


def dump_record(record: TraceRecord) -> str:
    return record.model_dump_json(by_alias=True, exclude_none=True)


def _hash_of(task: Task) -> str | None:
    return task.full_hash or hash_digits(task.record.hash or "") or None


def _as_task(row: Row) -> Task:
    record, meta = row
    return Task(
        record=TraceRecord.model_validate_json(record), meta=meta and TaskMeta.model_validate_json(meta)
    )
