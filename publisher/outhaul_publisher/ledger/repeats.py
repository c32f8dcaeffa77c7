"""Unchanged files, which point at the earlier rows that they repeat. A range of them takes one small row.

So publishing again adds next to nothing to the ledger, or to what the next run reads. These are the pieces of
SQL with which a query sees them. One that is not after skipped files needs none.
"""

from outhaul_core.receipt import ALREADY_PUBLISHED
from outhaul_publisher.ledger.database import Database
from outhaul_publisher.ledger.rows import Role

LONGEST_RANGE = 128  # so the range that holds a row starts near it, where an index finds it
_LAST_ID = 2**62

# The columns of `transfers`, for the range `rep` and the row `t` that it repeats.
_KEPT = (
    "source target role size source_etag source_modified link target_etag target_version checksum proven"
    " sha256 md5"
)
COLUMNS = {name: f"t.{name}" for name in _KEPT.split()} | {
    "run": "rep.run",
    "id": "t.id - rep.of_id + rep.id",
    "request": "t.request + request_shift",
    "options": "t.options + options_shift",
    "time": "rep.at",
    "status": "'skipped'",
    "note": f"iif(t.proven, '{ALREADY_PUBLISHED}', t.note)",
    "expect": "''",
    **dict.fromkeys(("source_version", "engine", "job", "was_there"), "NULL"),
    **dict.fromkeys(("examine", "in_parts", "attempts", "throttles", "source_left", "refused"), "0"),
}


def files_of(db: Database, run: int, first: int = 0, last: int = _LAST_ID, schema: str = "main") -> str:
    """A table like `transfers`, of all the run's files with numbers from `first` to `last`."""
    own = (
        f"SELECT {', '.join(COLUMNS)} FROM {schema}.transfers"
        f" WHERE run = {run} AND id BETWEEN {first} AND {last}"
    )
    if not db.exists(f"SELECT 1 FROM {schema}.repeats WHERE run = ?", [run]):
        return f"({own})"
    return f"""(
        {own} UNION ALL
        SELECT {", ".join(COLUMNS.values())} FROM {schema}.repeats rep CROSS JOIN {schema}.transfers t
        ON t.run = of_run AND t.id BETWEEN of_id + max(0, {first} - rep.id)
            AND of_id + min(files - 1, {last} - rep.id)
        WHERE rep.run = {run} AND rep.id BETWEEN {first - LONGEST_RANGE} AND {last}
    )"""


def repeats_row(row: str) -> str:
    """The condition that the range `rep` repeats the row of `transfers` that has this alias."""
    return (
        f"rep.of_run = +{row}.run AND rep.of_id BETWEEN {row}.id - {LONGEST_RANGE} AND {row}.id"
        f" AND rep.of_id + rep.files > {row}.id"
    )


def is_owner_in(run: str, row: str) -> str:
    """The condition that a row, found by its target, is the run's owner of that or is repeated as such."""
    least, most = (
        f"{end}({run}, coalesce((SELECT {end}(of_run) FROM repeats WHERE run = {run}), {run}))"
        for end in ("min", "max")
    )
    # One run's ranges never overlap, so only the nearest can hold the row.
    return (
        f"{row}.role = {Role.OWNER} AND {row}.run BETWEEN {least} AND {most}"
        f" AND ({row}.run = {run} OR {row}.id < (SELECT of_id + files FROM repeats rep"
        f" WHERE rep.run = {run} AND of_run = +{row}.run AND of_id <= {row}.id ORDER BY of_id DESC))"
    )


def give_own_row(db: Database, run: int, target: str) -> None:
    """So that it can be changed: if the run repeats this target, that file's whole range becomes rows."""
    for first, files in db.all(
        "SELECT rep.id, files FROM transfers t INDEXED BY owners CROSS JOIN repeats rep"
        f" INDEXED BY repeated_in_run ON rep.run = ? AND {repeats_row('t')}"
        f" WHERE target = ? AND role = {Role.OWNER}",
        [run, target],
    ):
        with db.transaction():
            rows = files_of(db, run, first, first + files - 1)
            db.run(f"INSERT INTO transfers ({', '.join(COLUMNS)}) SELECT * FROM {rows}")
            # It stays, empty, so that the rows of a forgotten run are still found when this one is.
            db.run("UPDATE repeats SET files = 0 WHERE run = ? AND id = ?", [run, first])


def drop_unrepeated(db: Database, forgotten: int) -> None:
    """Delete what is left of a forgotten run, but for the rows that others repeat, and their options."""
    db.run(
        "DELETE FROM transfers AS t WHERE run = ?"
        f" AND (SELECT 1 FROM repeats rep INDEXED BY repeated WHERE {repeats_row('t')}"
        " ORDER BY of_id DESC) IS NULL",
        [forgotten],
    )
    db.run(
        "DELETE FROM options WHERE run = ?1 AND id NOT IN (SELECT options FROM transfers WHERE run = ?1)",
        [forgotten],
    )
