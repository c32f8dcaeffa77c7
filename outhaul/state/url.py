"""What lies at a state URL, and the requests that read and write it.

<run>.status.json              its `Record`, which is also the lease on it
<run>.ledger.gz                a whole checkpoint
<run>.changes/<chain>-<n>.gz   the increments since
open/<run>                     there until the run ends, so that `serve` need not list every run
"""

import asyncio
import contextlib
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self, TypeVar

from outhaul.settings.fields import Settings
from outhaul.state.record import MAX_BYTES, Record
from outhaul_core import urls
from outhaul_core.errors import Fault, OuthaulError, RequestError, StoreError, UnreachableError, passing_over
from outhaul_core.storage.blocking import BlockingStores
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.s3.config import current_keyring, sharing_keys
from outhaul_core.storage.store import ABSENT, ANYTHING, Entry
from outhaul_publisher.lookup.listing import walk

T = TypeVar("T")

STATUS, CHECKPOINT, CHANGES, OPEN = ".status.json", ".ledger.gz", ".changes/", "open/"
READ_AT_ONCE = 50
RACED = Fault.PRECONDITION, Fault.MISSING, Fault.UPLOAD_GONE  # another write came first
_SECOND = len("20270101-000000")  # with which an id begins
_RUN_ID = re.compile(r"\d{8}-[\w-]{1,40}", re.ASCII).fullmatch


class NoSuchRun(RequestError):
    """The state URL has none of that id or name."""


class StateUrl:
    """Any thread may call it. It raises `UnreachableError` for a store's faults, but for a lost race."""

    def __init__(self, settings: Settings) -> None:
        if not settings.state_url:
            raise RequestError("no state URL is named", "give --state-url, or set OUTHAUL_STATE_URL")
        self.url = urls.as_folder(settings.state_url)
        self._connection, self._keyring = settings.connection, current_keyring()
        self._stores: BlockingStores | None = None
        self._opening = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Until it is next used."""
        with self._opening:
            stores, self._stores = self._stores, None
        if stores:
            stores.close()

    def ask(self, work: Callable[[PacedStore], Awaitable[T]], within_s: float | None = None) -> T:
        async def in_time(store: PacedStore) -> T:
            async with asyncio.timeout(within_s):
                return await work(store)

        with self._opening, sharing_keys(self._keyring):
            stores = self._stores = self._stores or BlockingStores(self._connection)
        try:
            return stores.run(self.url, in_time)
        except TimeoutError:
            raise UnreachableError(
                f"{self.url} gave no answer", "check the endpoint and the network"
            ) from None
        except StoreError as error:
            if error.fault in RACED:
                raise
            raise UnreachableError(error.message, error.hint) from error

    def listing(self, since: str = "") -> dict[str, Entry]:
        """Each run's id, oldest first, with its record, or the checkpoint of one that has none.

        With `since`, only those from the second in which that run began.
        """
        first = since[:_SECOND]

        async def pages(store: PacedStore) -> AsyncIterator[list[Entry]]:
            if first and store.store.seeks:
                page = await store.list(self.url, self.url + first)
                if page.token is None:
                    yield page.entries
                    return
            async for stretch in walk(store, self.url):
                yield stretch.entries

        async def list_runs(store: PacedStore) -> dict[str, Entry]:
            found: dict[str, Entry] = {}
            async for entries in pages(store):
                for entry in entries:
                    run, dot, rest = entry.url[len(self.url) :].partition(".")
                    if dot + rest == STATUS or (dot + rest == CHECKPOINT and run not in found):
                        found[run] = entry
            return {run: found[run] for run in sorted(found) if run >= first and _RUN_ID(run)}

        return self.ask(list_runs)

    def open_runs(self) -> dict[str, Entry]:
        """The ids of those that may not have ended, with their flags."""
        folder = self.url + OPEN

        async def list_flags(store: PacedStore) -> dict[str, Entry]:
            flags = [entry async for stretch in walk(store, folder) for entry in stretch.entries]
            return {run: flag for flag in sorted(flags) if _RUN_ID(run := flag.url[len(folder) :])}

        return self.ask(list_flags)

    def read(self, run: str, within_s: float | None = None) -> Record | None:
        return self.ask(lambda store: self._read(store, run, None), within_s) if _RUN_ID(run) else None

    def read_all(self, runs: Iterable[tuple[str, Entry | None]]) -> list[Record]:
        """Each id may come with its entry from `listing`, which saves a request. Oldest first."""

        async def read_one(store: PacedStore, run: str, entry: Entry | None) -> Record | None:
            try:
                return await self._read(store, run, entry)
            except StoreError as error:
                if error.fault not in (Fault.DENIED, Fault.PERMANENT):  # as under another's key, or archived
                    raise
                return Record.unreadable(
                    run, entry or Entry(self.url + run + STATUS, 0, "", ""), error.message
                )

        async def read(store: PacedStore) -> list[Record | None]:
            return await asyncio.gather(*(read_one(store, run, entry) for run, entry in runs))

        return sorted(
            filter(None, self.ask(read)), key=lambda record: (record.run[:_SECOND], record.started_s)
        )

    def in_batches(self, runs: Sequence[tuple[str, Entry | None]]) -> Iterator[list[Record]]:
        """Each is read as it is taken, and is oldest first."""
        return (self.read_all(runs[at : at + READ_AT_ONCE]) for at in range(0, len(runs), READ_AT_ONCE))

    def newest_first(self, listing: Mapping[str, Entry | None] | None = None) -> Iterator[Record]:
        """Read as they are taken."""
        runs = list((self.listing() if listing is None else listing).items())[::-1]
        for records in self.in_batches(runs):
            yield from records[::-1]

    def find(self, wanted: str | None) -> Record:
        """The run with this id, or the latest with this name, or the latest of all."""
        if wanted and (record := self.read(wanted)):
            return record
        for record in self.newest_first():
            if wanted is None or record.is_named(wanted):
                return record
        what = f"is no run {wanted!r}" if wanted else "are no runs"
        raise NoSuchRun(f"there {what} at {self.url}", f"`outhaul runs --state-url {self.url}` lists them")

    def write(self, record: Record, within_s: float | None = None) -> Record | None:
        """In place of the version that it was read as. None if another has come since."""
        url, record = self.url + record.run + STATUS, record.changed(beat=record.beat + 1, interval_s=None)
        expect = record.entry.etag if record.entry and record.entry.url == url else ABSENT
        data, properties = (
            record.to_json(),
            record.protection.properties(url, "application/json"),
        )
        with passing_over(*RACED):
            written = self.ask(lambda store: store.write(url, data, expect, properties), within_s)
            return record.changed(entry=Entry(url, len(data), written.etag, ""))
        return None

    def flag_open(self, record: Record) -> Entry:
        url, data = self.url + OPEN + record.run, f"{record.head} {record.beat}\n".encode()
        properties = record.protection.properties(url, "text/plain")
        return Entry(
            url, len(data), self.ask(lambda store: store.write(url, data, ANYTHING, properties)).etag, ""
        )

    def tidy(self, entries: Sequence[Entry], within_s: float | None = 10) -> bool:
        """Delete what is of no more use, and say whether that worked. Not every role may, and none has to."""
        with contextlib.suppress(OuthaulError):
            batches = (entries[start : start + 1000] for start in range(0, len(entries), 1000))
            stay = [error for batch in batches for error in self._delete(batch, within_s)]
            return all(error.fault is Fault.MISSING for error in stay)
        return False

    def increments_of(self, run: str) -> list[Entry]:
        async def list_increments(store: PacedStore) -> list[Entry]:
            return [
                entry async for stretch in walk(store, self.url + run + CHANGES) for entry in stretch.entries
            ]

        return self.ask(list_increments)

    def forget(self, record: Record) -> bool:
        """Whether all of the run has gone. Its record goes last, so that what is left is still listed."""
        rest = self.url + record.run + CHECKPOINT, self.url + OPEN + record.run

        async def look(store: PacedStore) -> list[Entry]:
            return [info.entry for url in rest if (info := await store.stat(url))]

        steps = self.ask(look) + self.increments_of(record.run), [record.entry] if record.entry else []
        return all(self.tidy(entries, within_s=None) for entries in steps)

    def _delete(self, batch: Sequence[Entry], within_s: float | None) -> Iterable[StoreError]:
        return self.ask(
            lambda paced: paced.ask(self.url, lambda store: store.delete(batch)), within_s
        ).values()

    async def _read(self, store: PacedStore, run: str, entry: Entry | None) -> Record | None:
        url = self.url + run + STATUS
        for _ in range(10):  # its head may replace it between the look and the read
            if not (entry and entry.url == url):
                if not (info := await store.stat(url)):
                    released = await store.stat(self.url + run + CHECKPOINT)
                    return Record.of_released(run, released) if released else None
                entry = info.entry
            with passing_over(*RACED):
                data = await store.read(entry, 0, entry.size) if 0 < entry.size <= MAX_BYTES else b""
                return Record.parse(run, entry, data)
            entry = None
        raise UnreachableError(f"{url} changes faster than it can be read", "try again")
