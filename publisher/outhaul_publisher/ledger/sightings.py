"""What was seen at requests' sources and targets, kept aside until they are planned. No resume reads it."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator

from outhaul_core.errors import StoreError
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import RequestRow
from outhaul_publisher.ledger.sorting import sorted_batches

REQUESTS_IN_A_BLOCK = 128  # they share a row, which is several times quicker than a row each

Seen = dict[str, Entry | StoreError | None]  # by probe, with None where nothing is there
Probe = tuple[int, str]  # a request's number, and a URL to look at for it


class Sightings:
    """For the requests from `first` to `last`. They replace any earlier ones."""

    def __init__(self, plan: Plan, first: int, last: int) -> None:
        self._plan, self._db, self._requests = plan, plan.db, (plan.run.id, first, last)
        for table, columns in ("sightings", "block INTEGER, is_target, seen"), ("unseen", "request, target"):
            self._db.run(f"DROP TABLE IF EXISTS temp.{table}")
            self._db.run(f"CREATE TEMP TABLE {table} ({columns})")
        self._db.run("CREATE INDEX temp.blocks ON sightings (block)")

    def by_source(self, size: int) -> Iterator[list[tuple[RequestRow, str | None]]]:
        """The unplanned that have an end in a bucket, each with its landing unless it is renamed."""
        query = (
            "SELECT id, source, target, options, iif(renamed, NULL, reach) FROM requests"
            " WHERE run = ? AND id BETWEEN ? AND ? AND NOT planned"
            " AND NOT (source LIKE '/%' AND target LIKE '/%') ORDER BY source"
        )
        by_id = self._plan.options.by_id
        for rows in sorted_batches(self._db, query, self._requests, size):
            yield [
                (RequestRow(number, source, target, options, by_id[options]), landing)
                for number, source, target, options, landing in rows
            ]

    def want_targets(self, probes: Iterable[Probe]) -> None:
        with self._db.transaction("DEFERRED"):  # on a temporary table alone, it takes no lock
            self._db.run_many("INSERT INTO unseen VALUES (?, ?)", probes)

    def by_target(self, size: int) -> Iterator[list[Probe]]:
        return sorted_batches(self._db, "SELECT * FROM unseen ORDER BY target", (), size)

    def keep(self, probes: Iterable[Probe], found: dict[str, Entry | StoreError], are_targets: bool) -> None:
        blocks = defaultdict[int, Seen](dict)
        for request, url in probes:
            blocks[request // REQUESTS_IN_A_BLOCK][url] = found.get(url)
        rows = ((block, are_targets, pickle.dumps(seen)) for block, seen in blocks.items())
        with self._db.transaction("DEFERRED"):
            self._db.run_many("INSERT INTO sightings VALUES (?, ?, ?)", rows)

    def of(self, first: int, last: int) -> tuple[Seen, Seen]:
        """For the sources of these requests and of a few beside them, and for their targets."""
        sides = Seen(), Seen()
        query = "SELECT is_target, seen FROM sightings WHERE block BETWEEN ? AND ?"
        for side, seen in self._db.all(query, [first // REQUESTS_IN_A_BLOCK, last // REQUESTS_IN_A_BLOCK]):
            sides[side].update(pickle.loads(seen))
        return sides


def last_request(plan: Plan) -> int:
    return int(plan.db.value("SELECT max(id) FROM requests WHERE run = ?", [plan.run.id]))


def are_in_order(plan: Plan, size: int) -> bool:
    """Whether groups of `size` unplanned requests rise by source and by target. Neighbours may overlap."""
    spans = plan.db.all(
        "SELECT min(source), max(source), min(reach), max(reach) FROM requests"
        " WHERE run = ?1 AND NOT planned GROUP BY id / ?2 ORDER BY id / ?2",
        [plan.run.id, size],
    )
    return all(
        one[1] <= other[0] and one[3] <= other[2] for one, other in zip(spans, spans[2:], strict=False)
    )
