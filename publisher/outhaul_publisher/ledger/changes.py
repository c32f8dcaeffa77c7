"""What a run has done to each key, or may have, and what other runs have done there. For an undo."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from outhaul_core import urls
from outhaul_publisher.ledger.ledger import UNDOES, Ledger
from outhaul_publisher.ledger.rows import REMOVED, Role, RunRow
from outhaul_publisher.ledger.sorting import sorted_batches

HEARD_WITHIN_S = 2  # by which the store's clock may be ahead unnoticed
DELETES_WITHIN_S = 60
LANDS_WITHIN_S = 600  # of the last sign of a head that was killed: its workers finish their jobs


class Change(NamedTuple):
    url: str
    is_deletion: bool
    is_heard: bool  # the store has said that it is done. If not, it may have been all the same.
    until_s: float  # it was done no later
    before: str | None  # an ETag, `ABSENT`, `ANYTHING` for some file, or None if nobody looked
    versions: str  # that it is known to have written, between spaces
    etag: str  # of what it wrote, or else of the source
    source: str
    size: int
    own: str  # the kind, if it is one of the run's own files


class Move(NamedTuple):
    target: str
    target_etag: str
    source: str
    source_etag: str


@dataclass(slots=True)
class OtherRuns:
    """What they have done to one key."""

    wrote: dict[str, bool] = field(default_factory=dict)  # versions, and whether each came before the run
    # The version or delete marker that an undo went back to, by the copy that it made or the file it removed.
    restored: dict[str, str] = field(default_factory=dict)
    removed: dict[str, str] = field(default_factory=dict)


# A move counts a file that it found in place as copied, with a job or without.
_FOUND_IN_PLACE = "(o.moves AND (job IS NULL OR examine AND expect = target_etag))"
# A resume plans a failed file anew, as a request of its own, and so forgets that a write may have landed.
_IS_A_RETRY = """(?3 AND EXISTS (
    SELECT 1 FROM requests r WHERE r.run = ?1 AND r.id = t.request AND r.id > 1 AND r.target = t.target
))"""
_WRITES = f"""
    WITH overtaken AS (  -- a Nextflow run may write one target twice
        SELECT target, group_concat(target_version, ' ') AS versions FROM transfers
        WHERE run = ?1 AND role = {Role.DUPLICATE} AND job AND NOT examine GROUP BY target
    ), sent AS (
        SELECT t.*, versions, status = 'pending' OR job AND status != 'skipped' AS has_condition,
            t.id > ?6 AS is_planned_anew,  -- so the plan may have seen a lost head's write
            status != 'skipped' AND job AND NOT {_FOUND_IN_PLACE}
                AND (status IN ('copied', 'moved') OR target_version != '') AS is_heard
        FROM transfers t CROSS JOIN options o ON o.run = t.run AND o.id = t.options
        LEFT JOIN overtaken USING (target)
        WHERE t.run = ?1 AND role = {Role.OWNER}
            AND (has_condition OR is_planned_anew OR versions != '' OR {_IS_A_RETRY})
    )
    SELECT target AS url, 0, is_heard IS 1, iif(is_heard, time + {HEARD_WITHIN_S}, ?2),
        iif(has_condition AND NOT is_planned_anew, CASE
            WHEN expect = '*' THEN CASE was_there WHEN 1 THEN '*' WHEN 0 THEN '' END
            WHEN expect != '' OR NOT examine THEN expect END, NULL),
        iif(is_heard, coalesce(target_version, ''), '') || ' ' || coalesce(versions, ''),
        coalesce(nullif(target_etag, ''), source_etag, ''), source, coalesce(size, -1), '' AS own
    FROM sent
"""
_PRUNES = f"""
    SELECT url, 1, max(is_heard), max(time), etag, '', '', '', 0,
        iif(url IN (SELECT url FROM own_files WHERE kind = 'marker'), 'marker', '')
    FROM (
        SELECT url, etag, 1 AS is_heard, 0 AS time FROM pruned WHERE run = ?1
        UNION ALL SELECT url, etag, 0, time + {DELETES_WITHIN_S} FROM pruning WHERE run = ?1
    ) GROUP BY url
"""
# A marker is removed at the start, and written only once the run is finished.
_OWN_FILES = """
    SELECT url, is_only_removed, etag IS NOT NULL AND NOT is_owed, ?2,
        iif(is_restored AND NOT is_only_removed, NULL, earlier_etag), coalesce(version, ''),
        coalesce(etag, ''), '', -1, kind
    FROM (
        SELECT f.*, f.kind = 'marker' AND etag IS NULL AND NOT ?4 AS is_only_removed,
            json_extract(settings, '$.owes_' || f.kind) IS 1 AS is_owed,
            json_extract(settings, '$.restored') IS NOT NULL AS is_restored
        FROM own_files f JOIN runs ON runs.id = f.run WHERE f.run = ?1
    ) WHERE NOT is_only_removed OR earlier_etag != ''
"""
_CHANGES = f"""
    SELECT * FROM (SELECT * FROM ({_WRITES}) UNION ALL {_PRUNES} UNION ALL {_OWN_FILES}) WHERE NOT EXISTS (
        SELECT 1 FROM transfers WHERE target = url AND role = {Role.OWNER}
            AND status IN ('copied', '{REMOVED}') AND +run IN (SELECT id FROM runs WHERE {UNDOES} = ?5)
    ) ORDER BY own, url
"""
_OTHERS = f"""
    SELECT target, t.run, status, target_version, iif(kind = 'undo', source_version, NULL)
    FROM json_each(?1) CROSS JOIN transfers t ON target = value AND role = {Role.OWNER}
    LEFT JOIN runs ON runs.id = t.run
    WHERE t.run != ?2 AND status IN ('copied', 'moved', '{REMOVED}') AND target_version != ''
    UNION ALL
    SELECT url, run, 'copied', version, NULL FROM own_files
    WHERE run != ?2 AND version != '' AND url IN (SELECT value FROM json_each(?1))
"""
# A move of a link leaves its file. Under KMS, an undo's copy of a moved file has an ETag of its own.
_MOVES = f"""
    SELECT t.target, copy.target_etag, t.source, t.source_etag
    FROM json_each(?) CROSS JOIN transfers t ON t.target = value AND t.role = {Role.OWNER}
    CROSS JOIN options o ON o.run = t.run AND o.id = t.options
    CROSS JOIN transfers copy ON copy.target = t.target AND copy.role = {Role.OWNER} AND copy.size = t.size
    WHERE moves AND t.status IN ('copied', 'moved') AND t.link = '' AND (+copy.run = t.run
        OR copy.source = copy.target AND copy.run > t.run AND copy.target_etag NOT IN ('', copy.source_etag))
"""


def changes_of(ledger: Ledger, run: RunRow, size: int) -> Iterator[list[Change]]:
    """Those that no undo has taken back, in batches of neighbours in one bucket. Own files come apart."""
    last_s = ledger.db.value("SELECT max(time) FROM transfers WHERE run = ?", [run.id]) or 0
    until_s = max(last_s, run.started + run.seconds) + LANDS_WITHIN_S
    values = run.id, until_s, "resumed" in run.settings, run.is_finished, run.run, run.remembered
    for rows in sorted_batches(ledger.db, _CHANGES, values, size):
        batches = groupby(map(Change._make, rows), lambda change: (change.own, urls.root(change.url)))
        yield from (list(alike) for _, alike in batches)


def other_runs_at(ledger: Ledger, run: RunRow, targets: Sequence[str]) -> Mapping[str, OtherRuns]:
    found = defaultdict[str, OtherRuns](OtherRuns)
    for url, other, status, version, back_to in ledger.db.all(_OTHERS, [json.dumps(targets), run.id]):
        if status == REMOVED:
            found[url].removed[version] = back_to
            continue
        found[url].wrote[version] = found[url].wrote.get(version) or other < run.id
        if back_to:
            found[url].restored[version] = back_to
    return found


def moves_to(ledger: Ledger, targets: Sequence[str]) -> list[Move]:
    """What any run has moved there, or has begun to."""
    return list(map(Move._make, ledger.db.all(_MOVES, [json.dumps(targets)])))
