"""The runs that ended last, with few requests however many are stored."""

import heapq
import time
from typing import NamedTuple

from outhaul.serve.service import Service
from outhaul.state.record import Record
from outhaul_core.storage.store import Entry

MOST_RUNS = 50
LIST_EVERY_S = 5
LISTED_PER_S = 500  # so a longer listing is made more seldom


class History(NamedTuple):
    runs: list[Record]  # the last to be written first
    stored: int


class Recent:
    """For one thread at a time."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._records: dict[str, Record] = {}
        self._were_open: set[str] = set()
        self._stored, self._list_at_s = 0, 0.0

    def read(self) -> History:
        state, are_open = self._service.state, {record.run for record in self._service.open_runs}
        records = {run: record for run, record in self._records.items() if run not in are_open}
        if time.monotonic() >= self._list_at_s:
            listing = state.listing()
            ended = ((entry.modified or "", run) for run, entry in listing.items() if run not in are_open)
            newest = [run for _, run in heapq.nlargest(MOST_RUNS, ended)]
            records = {run: records[run] for run in newest if _is_current(records.get(run), listing[run])}
            found = state.read_all((run, listing[run]) for run in newest if run not in records)
            self._stored = len(listing)
            self._list_at_s = time.monotonic() + max(LIST_EVERY_S, len(listing) / LISTED_PER_S)
        else:  # one that has just ended need not wait for that
            found = state.read_all((run, None) for run in sorted(self._were_open - are_open)[-MOST_RUNS:])
        records |= {record.run: record for record in found}
        runs = heapq.nlargest(MOST_RUNS, records.values(), key=lambda record: (record.written_s, record.run))
        self._records, self._were_open = {record.run: record for record in runs}, are_open
        return History(runs, self._stored)


def _is_current(record: Record | None, listed: Entry) -> bool:
    """One that was denied to us may be read another time."""
    return bool(record and not record.may_be_sound and record.entry and record.entry.etag == listed.etag)
