"""The loop that watches the open runs at a state URL, and adopts those that have no head."""

import contextlib
import logging
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from outhaul.serve.adoption import Adoption
from outhaul.serve.fence import Fences
from outhaul.settings.fields import Settings
from outhaul.state.lease import RENEW_S, is_free
from outhaul.state.record import Record
from outhaul.state.url import READ_AT_ONCE, StateUrl
from outhaul_core.errors import OuthaulError
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.database import RunLock, state_folder

POLL_S = 0.5
READ_AGAIN_S = {"running": RENEW_S / 2, "queued": 10}  # whoever takes a queued run also changes its flag
REST_S = 60  # before a record that could not be read or written is tried again
log = logging.getLogger("outhaul.serve")


@dataclass
class _Watched:
    flag: Entry
    record: Record
    seen_s: float  # when this version of the record was first read
    read_s: float  # and last

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.read_s > READ_AGAIN_S.get(self.record.status.state, REST_S)


class Service:
    """Any thread may read its public attributes."""

    def __init__(self, settings: Settings, may_delete: bool, most_runs: int) -> None:
        self.state, self.most_runs = StateUrl(settings), most_runs
        self.open_runs: list[Record] = []  # whichever head has them, oldest first
        self.driving: frozenset[str] = frozenset()
        self.polled_s: float | None = None  # the epoch time of the last look that succeeded
        self.trouble: str | None = None  # why the looks since have failed
        # Hears each change in a run that is driven here: its record before and after. The last has ended.
        self.on_change: Callable[[Record, Record], object] = lambda before, after: None
        self._settings, self._fences = settings, Fences(settings, may_delete)
        self._watched: dict[str, _Watched] = {}
        self._adoptions: dict[str, tuple[Adoption, Record]] = {}  # with the record that was last told of
        self._resting: dict[str, float] = {}  # until when a run is passed over
        self._is_stopping = False

    def run(self) -> None:
        """Until `stop`. Raises only if the state URL cannot be read at the start."""
        with _own_folder(state_folder(self._settings.state_dir)) as folder, self.state:
            if not self._settings.allow:
                log.warning(
                    "with no --allow, whoever may write at the state URL can use any bucket that this can"
                )
            try:
                self._poll(folder)
                while not self._is_stopping:
                    time.sleep(POLL_S)
                    try:
                        self._poll(folder)
                    except OuthaulError as error:
                        if not self.trouble:
                            log.warning("state URL out of reach", extra={"error": str(error)})
                        self.trouble = str(error)
            finally:
                self.stop()
                while self._adoptions:
                    time.sleep(0.05)
                    self._follow_adoptions()

    def stop(self) -> None:
        """Its runs are left for another `serve`. Safe from a signal handler."""
        self._is_stopping = True
        for adoption, _ in list(self._adoptions.values()):
            adoption.hand_back()

    def _poll(self, folder: Path) -> None:
        self._follow_adoptions()
        self._look(self.state.open_runs())
        records = {run: each.record for run, each in self._watched.items()}
        records |= {run: record for run, (_, record) in self._adoptions.items()}
        self.open_runs = sorted(
            (each for each in records.values() if each.is_open), key=lambda each: each.turn
        )
        self._adopt(folder)
        self.driving = frozenset(self._adoptions)
        self.polled_s, self.trouble = time.time(), None

    def _adopt(self, folder: Path) -> None:
        """Detached runs that may share a target go in the order in which they were detached."""
        wanted = [each for each in self.open_runs if time.monotonic() >= self._resting.get(each.run, 0)]
        unbegun = {each.run for each in wanted if each.status.state == "queued" and not each.ledger}
        for place, record in enumerate(wanted):
            if self._is_stopping or record.run in self._adoptions:
                continue
            watched, has_room = self._watched[record.run], len(self._adoptions) < self.most_runs
            waits = (each.is_detached and each.comes_before(record) for each in islice(wanted, place))
            if is_free(record, watched.read_s - watched.seen_s) and (
                record.is_cancelled or (has_room and not any(waits))
            ):
                own, state = folder / f"{record.run}.{secrets.token_hex(4)}", StateUrl(self._settings)
                self._adoptions[record.run] = Adoption(record, state, self._fences, own, unbegun), record

    def _look(self, flags: dict[str, Entry]) -> None:
        known = self._watched = {run: self._watched[run] for run in flags if run in self._watched}
        self._resting = {run: until_s for run, until_s in self._resting.items() if run in flags}
        due = [
            run
            for run, flag in flags.items()
            if run not in self._adoptions
            and (run not in known or known[run].flag != flag or known[run].is_due)
        ]
        for start in range(0, len(due), READ_AT_ONCE):
            runs, began_s = due[start : start + READ_AT_ONCE], time.monotonic()
            found = {record.run: record for record in self.state.read_all((run, None) for run in runs)}
            for run in runs:
                record = found.get(run) or Record.parse(run, flags[run], b"")
                is_same = run in known and known[run].record.entry == record.entry
                known[run] = _Watched(
                    flags[run], record, known[run].seen_s if is_same else time.monotonic(), began_s
                )
            # A damaged one keeps its flag, since a newer outhaul may be able to read it.
            ended = [
                run for run in runs if run not in found or not (found[run].is_open or found[run].is_damaged)
            ]
            self.state.tidy([flags[run] for run in ended])

    def _follow_adoptions(self) -> None:
        for run, (adoption, before) in list(self._adoptions.items()):
            has_ended = adoption.has_ended
            if (after := adoption.record) and after is not before:
                self._adoptions[run] = adoption, after
                self.on_change(before, after)
            if has_ended:
                del self._adoptions[run]
                self._watched.pop(run, None)
                if adoption.was_thwarted:
                    self._resting[run] = time.monotonic() + REST_S


@contextlib.contextmanager
def _own_folder(state_dir: Path) -> Iterator[Path]:
    """For its runs' ledgers. Those of a `serve` that was killed are of no use, and go."""
    for left in state_dir.glob("serve-" + "[0-9a-f]" * 16):
        if not RunLock(state_dir, left.name).is_held():
            shutil.rmtree(left, ignore_errors=True)
    folder = state_dir / f"serve-{secrets.token_hex(8)}"
    with RunLock(state_dir, folder.name):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
