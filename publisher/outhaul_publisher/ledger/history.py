"""What a run has left undone, and what later runs have done to its targets."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from outhaul_publisher.ledger.database import Database
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.repeats import files_of, is_owner_in, repeats_row
from outhaul_publisher.ledger.rows import Role, RunRow

_AMONG = "IN (SELECT value FROM json_each(?2))"
_SELECTION = "json_extract(o.json, '$.pattern', '$.exclude')"
_SELECTS_ALL = "'[null,null]'"
_REQUESTS = "requests r CROSS JOIN options o ON o.run = r.run AND o.id = r.options"
_ASKED_LATER = f"""
    INSERT OR REPLACE INTO asked_later SELECT source, reach, {_SELECTION}, store, r.run
    FROM succeeded CROSS JOIN {_REQUESTS} WHERE r.run = succeeded.run ORDER BY succeeded.run
"""
_IS_LATER = "run > ?1 AND store = coalesce(?2, store)"
_REPEATER = f"""(
    SELECT max(run) FROM asked_later
    WHERE source = r.source AND reach = r.reach AND selection IN ({_SELECTION}, {_SELECTS_ALL})
        AND {_IS_LATER}
)"""
_LATER_RUN = f"""coalesce(
    (SELECT max((SELECT run FROM succeeded WHERE run = rep.run AND {_IS_LATER}))
        FROM repeats rep WHERE {repeats_row("later")}),
    (SELECT run FROM succeeded WHERE run = later.run AND {_IS_LATER})
)"""
# For each file or request that is open: the later run that has published its target, or else its request.
_MADE_UP_FOR = f"""
    SELECT count(*), count(run), max(run), max(run) FILTER (WHERE is_other) FROM (
        SELECT {_REPEATER} AS run, 0 AS is_other FROM {_REQUESTS} WHERE r.run = ?1 AND NOT planned
        UNION ALL
        SELECT coalesce({_LATER_RUN}, {_REPEATER}), later.source != t.source AND t.role = {Role.OWNER}
        FROM transfers t CROSS JOIN {_REQUESTS} LEFT JOIN transfers later INDEXED BY owners
            ON later.target = t.target AND later.role = {Role.OWNER} AND {_LATER_RUN}
            AND (later.status != 'skipped' OR later.proven OR later.source = t.source)
        WHERE t.run = ?1 AND t.status IN ('failed', 'pending') AND t.role != {Role.DUPLICATE}
            AND r.run = ?1 AND r.id = t.request
    )
"""
# By time where there is one, since an earlier run may have been resumed, or have gone on for longer.
_REPLACEMENTS = f"""
    SELECT url, runs.run, how FROM (
        SELECT t.target AS url, coalesce(rep.run, t.run) AS run, 'replaced' AS how FROM json_each(?2) wanted
        CROSS JOIN transfers t ON t.target = wanted.value AND t.role = {Role.OWNER}
        LEFT JOIN transfers ours ON ours.target = t.target AND {is_owner_in("?1", "ours")}
        LEFT JOIN repeats rep ON {repeats_row("t")} AND t.target_etag IS NOT ours.target_etag
        WHERE coalesce(coalesce(rep.at, t.time) > ours.time, coalesce(rep.run, t.run) > ?1)
            AND (t.status IN ('copied', 'moved') OR t.status = 'skipped' AND t.proven)
            AND t.target_etag IS NOT ours.target_etag
        UNION ALL
        SELECT url, run, 'pruned' FROM pruned WHERE run > ?1 AND url {_AMONG}
        UNION ALL
        SELECT iif(link != '', link, source) AS url, run, 'moved' FROM transfers
        WHERE run IN (SELECT run FROM options WHERE run > ?1 AND moves) AND status = 'moved' AND url {_AMONG}
        UNION ALL
        SELECT url, run, 'replaced' FROM bypassed WHERE run > ?1 AND url {_AMONG}
    ) change JOIN runs ON runs.id = change.run
    WHERE change.run IN (SELECT value FROM json_each(?3)) ORDER BY change.run
"""


class LaterRun(NamedTuple):
    """A later run that succeeded."""

    run: str
    has_done_all: bool  # that the earlier one left; if not, it has put other files where that one would


class Replacement(NamedTuple):
    run: str
    how: str  # replaced, pruned or moved


def has_files(ledger: Ledger, run: RunRow) -> bool:
    """Whether the run got as far as planning a file."""
    return ledger.db.exists(f"SELECT 1 FROM {files_of(ledger.db, run.id)} WHERE role = {Role.OWNER}")


def lacks_renamer(ledger: Ledger, run: RunRow) -> bool:
    """Whether a request that is still to be planned needs a `save_as`, which only the first head had."""
    return ledger.db.exists(
        "SELECT 1 FROM requests WHERE run = ?1 AND renamed AND (NOT planned OR id IN"
        f" (SELECT request FROM transfers WHERE run = ?1 AND status = 'failed' AND role != {Role.OWNER}))",
        [run.id],
    )


class LaterRuns:
    """The runs that have succeeded since `first`, read once for however many runs are held against them."""

    def __init__(self, ledger: Ledger, first: RunRow) -> None:
        self._db = db = ledger.db
        self._runs = {
            each.id: each
            for each in ledger.runs()
            if each.id > first.id and each.kind == "publish" and each.state == "succeeded"
        }
        asked = "source TEXT, reach TEXT, selection TEXT, store TEXT"
        for table, columns in (
            ("succeeded", "run INTEGER PRIMARY KEY, store TEXT"),
            ("asked_later", f"{asked}, run INTEGER, PRIMARY KEY (source, reach, selection, store)"),
        ):
            db.run(f"DROP TABLE IF EXISTS temp.{table}")
            db.run(f"CREATE TEMP TABLE {table} ({columns}) WITHOUT ROWID")
        stores = [(number, each.settings["stores"][0]) for number, each in self._runs.items()]
        db.run_many("INSERT INTO succeeded VALUES (?, ?)", stores)
        db.run(_ASKED_LATER)

    def of(self, run: RunRow) -> LaterRun | None:
        """A run whose results a resume of this one could only repeat, or would roll back."""
        if not self._runs:
            return None
        [(left, done, latest, overtaker)] = self._db.all(_MADE_UP_FOR, [run.id, _store_of(self._db, run)])
        if left == done > 0:
            return LaterRun(self._runs[latest].run, has_done_all=True)
        return LaterRun(self._runs[overtaker].run, has_done_all=False) if overtaker else None


def replacements(ledger: Ledger, run: RunRow, targets: Iterable[str]) -> dict[str, Replacement]:
    """Those of the run's `targets` that another run has since written, pruned or moved away."""
    store, undone = _store_of(ledger.db, run), {each.undoes for each in ledger.runs()}
    publishes = (each for each in ledger.runs() if each.kind == "publish" and each.run not in undone)
    peers = [each.id for each in publishes if store in (None, each.settings["stores"][0])]
    rows = ledger.db.all(_REPLACEMENTS, [run.id, json.dumps(list(targets)), json.dumps(peers)])
    return {url: Replacement(later, how) for url, later, how in rows}


def _store_of(db: Database, run: RunRow) -> str | None:
    """Two endpoints may each have a bucket of one name. None if the run has no target on S3."""
    is_on_s3 = db.exists("SELECT 1 FROM requests WHERE run = ? AND target LIKE 's3:%'", [run.id])
    return run.settings["stores"][0] if is_on_s3 else None


class TakenPlaces:
    """Where the runs of other ledgers have a file, or are about to."""

    def __init__(self, ledger: Ledger) -> None:
        self._db = ledger.db
        self._db.run("CREATE TEMP TABLE taken (url PRIMARY KEY, run) WITHOUT ROWID")

    def add(self, checkpoint: Ledger, run: str) -> None:
        rows = checkpoint.db.each(
            f"SELECT target, ?1 FROM transfers WHERE role = {Role.OWNER} AND status != 'failed'"
            " UNION ALL SELECT url, ?1 FROM own_files WHERE kind != 'receipt'",
            [run],
        )
        with self._db.transaction("DEFERRED"):
            self._db.run_many("INSERT OR IGNORE INTO taken VALUES (?, ?)", rows)

    def by(self, url: str) -> str | None:
        run: str | None = self._db.value("SELECT run FROM taken WHERE url = ?", [url])
        return run
