"""The digests that a run's sums file needs: those that a record gives, and those that are left to jobs."""

from collections.abc import Iterable

from outhaul_core.jobs import Transfer
from outhaul_core.request import FileOptions
from outhaul_publisher.instructions import Settle
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.repeats import files_of, give_own_row, is_owner_in
from outhaul_publisher.ledger.rows import Role

# A dry run's pending file is taken to have arrived. A file on a disk can change and keep its ETag, so its
# digest holds only as long as the proof of a copy does.
_UNDIGESTED = f"""
    CREATE TEMP TABLE undigested AS SELECT * FROM (
        SELECT id, source, target, size, source_etag, source_modified, options, in_parts,
            status = 'pending' AS is_pending, iif(status = 'pending', source_etag, target_etag) AS expect,
            (proven OR status = 'pending') AND options IN {{copying}} AS is_copy,
            coalesce({{algorithm}}, '') AS digest
        FROM {{files}} WHERE role = {Role.OWNER} AND status != 'failed'
    ) WHERE digest = '' OR ? AND target LIKE '/%' AND NOT is_copy ORDER BY size DESC
"""
_NEXT = """
    SELECT rowid, is_pending, in_parts, id, source, target, size,
        iif(source LIKE '/%', source_etag || ' ' || source_modified, source_etag), expect, is_copy, options
    FROM undigested WHERE rowid > ? ORDER BY rowid LIMIT ?
"""
_OF_SOURCES = """
    SELECT {algorithm}, source, source_etag, source_modified FROM transfers
    WHERE {algorithm} != '' AND source BETWEEN ? AND ? AND proven AND target NOT LIKE '/%'
"""
_ADOPT = "UPDATE undigested SET digest = ? WHERE (source, source_etag, source_modified) = (?, ?, ?)"
_ADOPTED = "undigested WHERE digest != '' AND is_copy"
# The file may be one that repeats an earlier run's row, which is then of the same bytes.
_KEEP = f"UPDATE transfers AS t SET {{algorithm}} = ?3 WHERE target = ?2 AND {is_owner_in('?1', 't')}"


def keep_digests(plan: Plan, algorithm: str, digests: Iterable[tuple[str, str]]) -> None:
    """Each comes after its target."""
    plan.db.run_many(_KEEP.format(algorithm=algorithm), ((plan.run.id, *each) for each in digests))


class Undigested:
    """The run's files that have none, the largest first, as the transfers of digest jobs."""

    def __init__(self, plan: Plan, algorithm: str, doubts_disks: bool = True) -> None:
        self._plan, self._db, self._algorithm = plan, plan.db, algorithm
        files, copying = files_of(self._db, plan.run.id), plan.options.ids_where(_copies_bytes)
        self._db.run(_UNDIGESTED.format(algorithm=algorithm, files=files, copying=copying), [doubts_disks])
        self._adopt()
        [(self.files, self.size)] = self._db.all("SELECT count(*), coalesce(sum(size), 0) FROM undigested")
        self.failed, self.first_error = 0, ""
        self._after = 0

    def next(self, most: int) -> list[Transfer]:
        return [transfer for transfer, _, _ in self.next_planned(most)]

    def next_planned(self, most: int) -> list[tuple[Transfer, bool, bool]]:
        """With whether each is yet to be copied, and whether in parts."""
        rows = self._db.all(_NEXT, [self._after, most])
        self._after = rows[-1][0] if rows else self._after
        return [(Transfer._make(row), is_pending, in_parts) for _, is_pending, in_parts, *row in rows]

    def settle(self, settle: Settle) -> None:
        """Inside a transaction."""
        learnt = []
        for outcome, transfer in zip(settle.outcomes, settle.transfers, strict=True):
            self.files, self.size = self.files - 1, self.size - transfer.size
            if outcome.status == "failed":
                self.failed, self.first_error = self.failed + 1, self.first_error or outcome.note or ""
                continue
            if transfer.target[0] == "/" and not transfer.examine:  # an earlier run may have seen other bytes
                give_own_row(self._db, self._plan.run.id, transfer.target)
            learnt.append((transfer.target, settle.digests.get(transfer.id, "")))
        keep_digests(self._plan, self._algorithm, learnt)

    def _adopt(self) -> None:
        """From the record of any copy of the same version of a source, to whichever bucket."""
        db, plan = self._db, self._plan
        [span] = db.all("SELECT min(source), max(source) FROM undigested WHERE is_copy")
        if span[0] is None:
            return
        db.run("CREATE INDEX temp.undigested_sources ON undigested (source)")
        with db.transaction("DEFERRED"):  # on a temporary table alone, it takes no lock
            for records in plan.earlier_db, *plan.earlier.checkpoints:
                db.run_many(_ADOPT, records.each(_OF_SOURCES.format(algorithm=self._algorithm), span))
        with db.transaction():
            keep_digests(plan, self._algorithm, db.each(f"SELECT target, digest FROM {_ADOPTED}"))
            db.run(f"DELETE FROM {_ADOPTED}")


def _copies_bytes(options: FileOptions) -> bool:
    return options.mode in ("copy", "move")
