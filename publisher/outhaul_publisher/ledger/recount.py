"""What a recount asks of the ledger: the requests to count again, and the files that the run has."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from outhaul_core.request import FileOptions
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.repeats import files_of, is_owner_in
from outhaul_publisher.ledger.rows import Role, RunRow
from outhaul_publisher.naming import with_bytes_escaped

_IS_OURS = is_owner_in("?1", "t")
# Left aside: a request that has failed or is still to be planned, and one that has proved to be one file.
_REQUESTS = f"""
    WITH seen AS MATERIALIZED (
        SELECT request, max(status = 'failed' AND role = {Role.WHOLE_REQUEST}) AS has_failed,
            max(min(time, CAST(strftime('%s', source_modified) AS REAL))) AS newest
        FROM {{files}} GROUP BY request
    )
    SELECT source, target, reach, options, renamed, count(request) > 0, max(newest)
    FROM requests r LEFT JOIN seen ON request = r.id
    WHERE run = ?1 AND planned AND has_failed IS NOT 1 AND (source LIKE '%/' OR NOT EXISTS (
        SELECT 1 FROM transfers t
        WHERE t.target = reach AND {_IS_OURS} AND r.source IN (t.source, t.link)
    ))
    GROUP BY source, target, reach, options, renamed
"""
_KNOWN = f"""
    SELECT value FROM json_each(?2) WHERE value IN unowned
        OR EXISTS (SELECT 1 FROM transfers t WHERE target = value AND {_IS_OURS})
"""


class RecordedRequest(NamedTuple):
    """A request, as the run took it."""

    source: str
    target: str
    landing: str
    options: FileOptions
    is_renamed: bool
    has_rows: bool
    since_s: float  # a file that has come to the source since then is not the run's to publish


class RecordedFiles:
    def __init__(self, ledger: Ledger, run: RunRow) -> None:
        self._db, self._run, self._options = ledger.db, run, ledger.options(run)
        self._db.run("CREATE TEMP TABLE unowned (target TEXT PRIMARY KEY) WITHOUT ROWID")
        self._db.run(
            "INSERT OR IGNORE INTO unowned SELECT target FROM transfers WHERE run = ?"
            f" AND role != {Role.OWNER} AND NOT (role = {Role.WHOLE_REQUEST} AND status = 'skipped')",
            [run.id],
        )

    def requests(self) -> Iterator[RecordedRequest]:
        started_s = self._run.started
        for source, target, landing, options, renamed, has_rows, newest in self._db.each(
            _REQUESTS.format(files=files_of(self._db, self._run.id)), [self._run.id]
        ):
            # A stream's request may come hours into the run, but not before the newest file that it found.
            since_s = max(started_s, newest or 0) if self._run.is_stream else started_s
            yield RecordedRequest(source, target, landing, self._options[options], renamed, has_rows, since_s)

    def known(self, targets: Iterable[str]) -> set[str]:
        """Those of `targets` that have a row, whatever became of it."""
        by_text = {with_bytes_escaped(target): target for target in targets}
        known = self._db.column(_KNOWN, [self._run.id, json.dumps(list(by_text))]) if by_text else []
        return {by_text[text] for text in known}

    def has_under(self, folder: str) -> bool:
        stem = with_bytes_escaped(folder).removesuffix("/")
        query = "SELECT 1 FROM transfers t INDEXED BY owners WHERE target >= ?2 || '/' AND target < ?2 || '0'"
        return self._db.exists(f"{query} AND {_IS_OURS}", [self._run.id, stem])
