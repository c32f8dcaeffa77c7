"""A stored run's report."""

import tempfile
import threading
from pathlib import Path

from werkzeug.exceptions import BadGateway, NotFound, ServiceUnavailable

from outhaul.operations.provenance import write_report_of
from outhaul.operations.stored import StoredRun
from outhaul.settings.fields import Settings
from outhaul.state.record import Record
from outhaul.state.url import StateUrl

ANSWER_WITHIN_S, TRY_AGAIN_S = 10, 2


class Reports:
    """One is made at a time, since it takes memory and CPU from the runs. The last is kept."""

    def __init__(self, state: StateUrl, settings: Settings) -> None:
        self._state, self._settings = state, settings
        self._making = threading.Lock()
        self._last: tuple[Record, bytes] | None = None

    def html(self, run: str) -> bytes:
        # Viewers who waited here would leave no thread for /healthz.
        if not self._making.acquire(timeout=0.1):
            raise ServiceUnavailable("another report is being made; try again soon", retry_after=TRY_AGAIN_S)
        try:
            if not (record := self._state.read(run, ANSWER_WITHIN_S)):
                raise NotFound(f"there is no such run at {self._state.url}")
            if record.is_damaged:
                raise BadGateway(record.status.error)
            if not self._last or self._last[0] != record or record.is_lost:
                self._last = record, self._make(record)
            return self._last[1]
        finally:
            self._making.release()

    def _make(self, record: Record) -> bytes:
        stored = StoredRun(self._settings, self._state, record)
        with stored.opened() as ledger, tempfile.TemporaryDirectory(prefix="outhaul-") as folder:
            path = Path(folder, "report.html")
            write_report_of(
                ledger, stored.row_in(ledger), str(path), self._settings.connection, self._state.url
            )
            return path.read_bytes()
