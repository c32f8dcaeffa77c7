"""Where a run is: in this folder's ledger, or at a state URL. Commands and Python both ask here.

| The state URL is                 | The run is                                                      |
| given as a flag or a keyword     | there                                                           |
| in a variable or in outhaul.toml | this folder's if it has one of that name, or else the one there |

A run of this folder that was detached, or that another head has taken, is read from its own state URL.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from outhaul.operations.kept import LOOK_EVERY_S, KeptRun, LocalRun
from outhaul.settings.fields import CONNECTING, Settings
from outhaul.settings.load import load_settings
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, warn
from outhaul_publisher.ledger.database import state_folder
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow

if TYPE_CHECKING:
    from outhaul.operations.stored import StoredRun
    from outhaul.state.record import Record
    from outhaul.state.url import StateUrl

Pick = Callable[[Ledger, str | None], RunRow]


class Whereabouts(contextlib.ExitStack):
    """What it finds can be used until its block ends. It writes nothing in this folder."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        self.given, self.settings = given, load_settings(given)
        self.is_url_given = bool(given.get("state_url"))
        self._states: dict[object, StateUrl] = {}

    def __enter__(self) -> Self:
        return self

    @cached_property
    def folder(self) -> Path:
        return state_folder(self.settings.state_dir)

    def ledger(self, wanted: str | None = None) -> Ledger | None:
        """This folder's, or None if the state URL is the place to look."""
        if self.is_url_given:
            return None
        try:
            ledger = self.enter_context(Ledger.existing(self.folder))
            if self.settings.state_url:
                ledger.find(wanted)
        except RequestError:
            if not self.settings.state_url:
                raise
            return None
        return ledger

    def state(self, settings: Settings | None = None) -> "StateUrl":
        from outhaul.state.url import StateUrl

        settings = settings or self.settings
        if (key := (settings.state_url, settings.connection)) not in self._states:
            self._states[key] = self.enter_context(StateUrl(settings))
        return self._states[key]

    def stored(self, record: "Record") -> "StoredRun":
        from outhaul.operations.stored import StoredRun

        return StoredRun(self.settings, self.state(), record)

    def find(self, wanted: str | None, pick: Pick = Ledger.find) -> KeptRun:
        """By its id or name, or the latest. `pick` chooses among this folder's."""
        if not (ledger := self.ledger(wanted)):
            return self.stored(self.state().find(wanted))
        row = pick(ledger, wanted)
        found = self.gone_elsewhere([row]).get(row.run) or LocalRun(self.settings, ledger.folder, row.run)
        if isinstance(found, OuthaulError):
            raise found
        return found

    def find_to_wait(self, wanted: str | None) -> KeptRun:
        """By its record if it has one, since a run there outlives its head."""
        return self._by_record(self.find(wanted))

    def find_to_cancel(self, wanted: str) -> KeptRun:
        """A head on this machine is told through its ledger, which works while the store does not."""
        found = self.find(wanted)
        if found.id != wanted and (still_open := self._open_runs_named(wanted)):
            if len(still_open) > 1:
                message = f"{len(still_open)} open runs are named {wanted!r}: {', '.join(still_open[:10])}"
                raise RequestError(message, "cancel each by its id")
            found = self.find(still_open[0])
        return found if isinstance(found, LocalRun) and found.has_head else self._by_record(found)

    def _open_runs_named(self, name: str) -> list[str]:
        if not (ledger := self.ledger(name)):
            records = self.state().newest_first(dict.fromkeys(self.state().open_runs()))
            return sorted(each.run for each in records if each.is_open and each.is_named(name))
        rows = [row for row in ledger.runs() if row.name == name]
        gone = self.gone_elsewhere(rows)
        elsewhere = {run for run, kept in gone.items() if isinstance(kept, KeptRun) and kept.record.is_open}
        return [row.run for row in rows if row.state == "running" or row.run in elsewhere]

    def gone_elsewhere(self, rows: Iterable[RunRow]) -> dict[str, "StoredRun | OuthaulError"]:
        """Those of this folder's runs that its ledger cannot speak for, or why that place cannot either."""
        rows = [row for row in rows if _has_state_url(row) and row.state in ("interrupted", "failed")]
        if not rows:
            return {}
        from outhaul.state.lease import mark_of
        from outhaul.state.url import NoSuchRun

        found, gone = self._at_own_urls(rows), dict[str, "StoredRun | OuthaulError"]()
        for row in rows:
            stored, url = found.get(row.run), row.settings["state_url"]
            if isinstance(stored, OuthaulError) and row.is_detached:
                message = f"run {row.run} was detached to {url}, which cannot be read: {stored.message}"
                gone[row.run] = UnreachableError(message, stored.hint)
            elif isinstance(stored, OuthaulError):
                warn(f"{url} cannot be read, and another head may have gone on there: {stored.message}")
            elif stored and (row.is_detached or stored.record.ledger not in ("", mark_of(self.folder))):
                gone[row.run] = stored
            elif row.is_detached:
                message = f"run {row.run} was detached to {url}, and is no longer there"
                gone[row.run] = NoSuchRun(message, "`outhaul clean` forgets it here too")
        return gone

    def _by_record(self, found: KeptRun) -> KeptRun:
        if not isinstance(found, LocalRun):
            return found
        with found.opened() as ledger:
            row = ledger.find(found.id)
        while _has_state_url(row) and row.state != "succeeded":
            has_head, stored = found.has_head, self._at_own_urls([row]).get(row.run)
            if isinstance(stored, OuthaulError):
                if row.state == "interrupted":
                    raise stored  # only its record says whether it is over
                return found
            # A head that is starting here has yet to write one, or to replace its last ending.
            if not has_head or (stored and stored.record.is_open):
                return stored or found
            time.sleep(LOOK_EVERY_S)
        return found

    def _at_own_urls(self, rows: Iterable[RunRow]) -> dict[str, "StoredRun | OuthaulError"]:
        """Each is reached as it was when it ran here, but for what the caller gives."""
        from outhaul.operations.stored import StoredRun

        runs_by_place: dict[tuple[tuple[str, Any], ...], list[str]] = {}
        for row in rows:
            place = tuple(
                (key, row.settings[key]) for key in ("state_url", *CONNECTING) if key in row.settings
            )
            runs_by_place.setdefault(place, []).append(row.run)
        found: dict[str, StoredRun | OuthaulError] = {}
        for place, runs in runs_by_place.items():
            try:
                state = self.state(settings := load_settings(self.given, dict(place)))
                for record in state.read_all((run, None) for run in runs):
                    denial = UnreachableError(str(record.status.error)) if record.may_be_sound else None
                    found[record.run] = denial or StoredRun(settings, state, record)
            except OuthaulError as error:
                found |= dict.fromkeys(runs, error)
        return found


def _has_state_url(row: RunRow) -> bool:
    return row.kind == "publish" and bool(row.settings.get("state_url"))
