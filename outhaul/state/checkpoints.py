"""Sending a run's checkpoints to the state URL, and making a ledger of them again."""

import contextlib
import gzip
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from outhaul.state.record import Record
from outhaul.state.url import CHANGES, CHECKPOINT, RACED, StateUrl
from outhaul_core.errors import Fault, OuthaulError, StoreError, UnreachableError, passing_over
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import ABSENT, ANYTHING
from outhaul_core.storage.streaming import download, upload
from outhaul_publisher.ledger.checkpoints import (
    Damaged,
    Draft,
    Spans,
    apply_increment,
    distrusting,
    open_checkpoint,
)
from outhaul_publisher.ledger.database import FILE_NAME, RunLock, unusable
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.task_group import for_each

# A run is saved whole again after one increment for each so many of its rows. Spread over those, that costs
# what a run of this size does, and no chain takes long to read.
ROWS_TO_AN_INCREMENT = 1000
FETCHED_AT_ONCE = 32


class Chain:
    """One head's checkpoints: a whole one, and its increments."""

    def __init__(self, state: StateUrl, record: Record, folder: Path) -> None:
        self._state, self._run, self._folder = state, record.run, folder
        self._protection = record.protection
        self.name, self.increments, self._rows = "", 0, 0
        self.is_broken = True  # so that only a whole checkpoint can go on from here
        self._may_have_left_increments = bool(record.increments)

    def save(self, take_changes: Callable[[Draft], Spans], files: int, check: Callable[[], object]) -> None:
        """`take_changes` also freezes the draft. `check` raises if the run is no longer this head's."""
        is_whole = self.is_broken or max(self._rows, files) < (self.increments + 1) * ROWS_TO_AN_INCREMENT
        name, number = (secrets.token_hex(8), 0) if is_whole else (self.name, self.increments + 1)
        self._may_have_left_increments |= is_whole and self.increments > 0
        self.is_broken = True
        with scratch_in(self._folder, self._run) as scratch:
            with contextlib.closing(Draft(scratch, self._folder)) as draft:
                spans = take_changes(draft)
                rows = draft.fill(name, None if is_whole else spans)
            with open(scratch / FILE_NAME, "rb") as plain, gzip.open(scratch / "gz", "wb", 1) as zipped:
                shutil.copyfileobj(plain, zipped, 1 << 20)
            self._send(scratch / "gz", _url_of(self._state, self._run, name, number), is_whole, check)
        self.name, self.increments, self._rows = name, number, rows if is_whole else self._rows
        self.is_broken = False

    def drop_earlier(self) -> None:
        """The increments of other chains, once the record names this one."""
        if self._may_have_left_increments and not self.is_broken:
            self._may_have_left_increments = False
            with contextlib.suppress(OuthaulError):
                listed = self._state.increments_of(self._run)
                self._state.tidy([entry for entry in listed if f"/{self.name}-" not in entry.url])

    def _send(self, path: Path, url: str, is_whole: bool, check: Callable[[], object]) -> None:
        # By this a head of release 0.1.0 learns that the run has been taken from it.
        properties = self._protection.properties(url, "application/gzip", head="later")

        async def send(store: PacedStore, expect: str) -> None:
            with path.open("rb") as file:
                await upload(store, url, file, properties, expect)

        for _ in range(3):  # a write of ours may have landed unheard
            expect = ANYTHING
            if is_whole:  # so that a head which freezes after `check` cannot replace the next head's
                there = self._state.ask(lambda store: store.stat(url))
                expect = there.entry.etag if there else ABSENT
            check()
            with passing_over(*RACED):
                return self._state.ask(partial(send, expect=expect))
        raise UnreachableError(f"something else keeps writing {url}")


def restore(state: StateUrl, record: Record, folder: Path) -> None:
    """Make an empty folder's ledger hold the run, as of its last checkpoint."""
    for _ in range(3):  # a live head may begin a new chain meanwhile
        try:
            return _restore(state, record, folder)
        except OSError as error:
            raise unusable(folder, error) from error
        except StoreError:
            for path in folder.glob(f"{FILE_NAME}*"):
                path.unlink()
    url = _url_of(state, record.run, "", 0)
    raise Damaged(f"the checkpoint {url} is damaged: all or a part of it is missing", "publish again")


@contextlib.contextmanager
def viewed(state: StateUrl, record: Record) -> Iterator[Ledger]:
    """A ledger that holds only this run, and goes when the block ends."""
    with tempfile.TemporaryDirectory(prefix="outhaul-") as scratch, contextlib.ExitStack() as stack:
        restore(state, record, folder := Path(scratch))
        if record.is_open and not record.is_lost:
            stack.enter_context(RunLock(folder, record.run))  # or the ledger would call it interrupted
        yield stack.enter_context(Ledger(folder))


@contextlib.contextmanager
def scratch_in(folder: Path, run: str) -> Iterator[Path]:
    """Named after the run, so that `clean` finds one that a killed head left."""
    try:
        with tempfile.TemporaryDirectory(prefix=f"{run}.", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise unusable(folder, error) from error


def _restore(state: StateUrl, record: Record, folder: Path) -> None:
    url, told = _url_of(state, record.run, "", 0), record.status
    state.ask(lambda store: _fetch(store, url, folder / "gz"))
    with distrusting(url):
        _unzip(folder / "gz", folder)
        with open_checkpoint(folder) as ledger:
            if [(run.run, run.kind) for run in ledger.runs()] != [(record.run, "publish")]:
                raise ValueError("it is not of this run")
            run = ledger.find(record.run)
            # Of another chain, it is whole and later than the record.
            count = record.increments if run.settings.get("chain") == record.chain else 0
            for increment in _increments(state, record, count, folder):
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    _unzip(increment, Path(scratch))
                    apply_increment(ledger, run, Path(scratch))
            run = ledger.find(record.run)
            if told.state == "failed" and run.state != "failed" and not record.is_damaged:
                ledger.end(
                    run, "failed", run.seconds, told.error, error_code=told.exit_code
                )  # it was refused


def _increments(state: StateUrl, record: Record, count: int, folder: Path) -> Iterator[Path]:
    async def fetch(store: PacedStore, numbers: range) -> None:
        async def fetch_one(number: int) -> None:
            await _fetch(store, _url_of(state, record.run, record.chain, number), folder / f"{number}.gz")

        await for_each(numbers, fetch_one, FETCHED_AT_ONCE)

    for first in range(1, count + 1, FETCHED_AT_ONCE):
        numbers = range(first, min(first + FETCHED_AT_ONCE, count + 1))
        state.ask(partial(fetch, numbers=numbers))
        yield from (folder / f"{number}.gz" for number in numbers)


async def _fetch(store: PacedStore, url: str, path: Path) -> None:
    if not (info := await store.stat(url)):
        raise StoreError(Fault.MISSING, "NoSuchKey", f"{url} does not exist")
    with path.open("wb") as file:
        await download(store, info.entry, file)


def _unzip(packed: Path, folder: Path) -> None:
    try:
        with gzip.open(packed) as zipped, open(folder / FILE_NAME, "wb") as plain:
            shutil.copyfileobj(zipped, plain, 1 << 20)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(error) from error
    packed.unlink()


def _url_of(state: StateUrl, run: str, chain: str, number: int) -> str:
    return state.url + run + (f"{CHANGES}{chain}-{number}.gz" if number else CHECKPOINT)
