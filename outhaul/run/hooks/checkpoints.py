"""`--state-url`: a run's ledger, kept where a head on another machine can take it up.

Each checkpoint is conditional on the one before, so when a second head takes a run over, the first stops.
"""

import asyncio
import contextlib
import gzip
import hashlib
import os
import secrets
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO
from urllib.parse import quote

from outhaul.run.hooks.own_files import properties_for
from outhaul.settings.fields import Settings
from outhaul_core import urls
from outhaul_core.errors import Fault, OuthaulError, RequestError, StoreError, UnreachableError, warn
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.store import ABSENT, ObjectInfo
from outhaul_core.storage.streaming import download, upload
from outhaul_core.threads import in_thread
from outhaul_publisher.head import Ending, Head, Hook
from outhaul_publisher.ledger.database import FILE_NAME, RunLock, unusable
from outhaul_publisher.ledger.export import copy_run, note_restored
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.lookup.listing import walk

SUFFIX = ".ledger.gz"
LEAST_INTERVAL_S = 2
SHARE_OF_TIME = 0.1  # a large run is saved less often
LONGEST_MARK = 500  # S3 takes 2 kB of metadata
_OVERTAKEN = Fault.PRECONDITION, Fault.MISSING, Fault.UPLOAD_GONE


class Checkpoints(Hook):
    def __init__(self, settings: Settings, state_url: str, run: str, folder: Path) -> None:
        self._settings, self._run, self._folder = settings, run, folder
        self._url = urls.as_folder(state_url) + run + SUFFIX
        self._etag: str | None = None
        self._token = secrets.token_hex(8)
        self._interval_s: float = LEAST_INTERVAL_S
        self._saving = asyncio.Lock()
        self._reach: dict[str, str] = {}

    async def accompany(self, head: Head) -> None:
        await self._save(head, "running")
        while True:
            await asyncio.sleep(self._interval_s)
            try:
                await self._save(head, "running")
            except _NotSaved as error:
                warn(str(error))

    async def before_deleting(self, head: Head) -> None:
        await head.note_stale_files()
        await self._save(head, "running")

    async def run_ended(self, head: Head, ending: Ending) -> None:
        try:
            await asyncio.wait_for(self._save(head, ending.state), 30 + self._interval_s)
        except (OuthaulError, TimeoutError) as error:
            warn(str(error) or f"the last checkpoint could not be saved to {self._url} in time")

    async def _save(self, head: Head, state: str) -> None:
        async with self._saving:
            began_s = time.monotonic()
            # A stream's is known only at its end.
            if not self._reach or (head.plan.run.is_stream and state != "running"):
                self._reach = reach_marks(head.plan)
            try:
                await self._write(head.stores.target(self._url), state)
            except StoreError as error:
                raise _NotSaved(f"a checkpoint could not be saved: {error.message}", error.hint) from error
            except OSError as error:
                raise _NotSaved(f"a checkpoint could not be packed in {self._folder}: {error}") from error
            self._interval_s = max(LEAST_INTERVAL_S, (time.monotonic() - began_s) / SHARE_OF_TIME)

    async def _write(self, store: PacedStore, state: str) -> None:
        if self._etag is None:
            info = await store.stat(self._url)
            self._etag = info.entry.etag if info else ABSENT
        properties = properties_for(
            self._settings,
            self._url,
            "application/gzip",
            run=_name_mark(self._settings.run_name or ""),
            state=state,
            head=self._token,
            ledger=_ledger_mark(self._folder),
            interval=str(round(self._interval_s)),
            **self._reach,
        )
        with await in_thread(self._packed) as file:
            for is_last_try in False, True:
                try:
                    self._etag = (await upload(store, self._url, file, properties, self._etag)).etag
                    return
                except StoreError as error:
                    if is_last_try or error.fault not in _OVERTAKEN:
                        raise
                # A write of ours may have landed unheard.
                info = await store.stat(self._url)
                if info and info.metadata.get("head", self._token) != self._token:
                    raise UnreachableError(
                        f"another head has taken run {self._run} over", "let that one finish it"
                    )
                self._etag = info.entry.etag if info else ABSENT

    def _packed(self) -> IO[bytes]:
        """Open, with its name already gone."""
        with scratch_in(self._folder, self._run) as scratch:
            copy_run(self._run, self._folder, scratch)
            packed = scratch / "packed"
            with open(scratch / FILE_NAME, "rb") as plain, gzip.open(packed, "wb", compresslevel=1) as zipped:
                shutil.copyfileobj(plain, zipped, 1 << 20)
            return packed.open("rb")


class _NotSaved(UnreachableError):
    pass


async def fetch(settings: Settings, wanted: str | None, folder: Path, stores: PacedStores) -> str | None:
    """Bring the run into the ledger in `folder`, unless that is where it was last driven. Returns its id."""
    place = urls.as_folder(settings.state_url or "")
    store = stores.target(place)
    try:
        info = await _choose(store, place, wanted)
        if info is None:
            return wanted
        run = urls.name(info.entry.url).removesuffix(SUFFIX)
        was_driven_here = info.metadata.get("ledger") in (None, _ledger_mark(folder))
        if not (was_driven_here and _holds(folder, run)):
            with RunLock(folder, run):
                await _make_sure_its_head_is_gone(store, info, run)
                await _restore(store, info, run, folder)
    except StoreError as error:
        raise UnreachableError(f"cannot read the checkpoints: {error.message}", error.hint) from error
    except OSError as error:
        raise unusable(folder, error) from error
    return run


async def _choose(store: PacedStore, place: str, wanted: str | None) -> ObjectInfo | None:
    if wanted and "/" not in wanted and (info := await store.stat(place + wanted + SUFFIX)):
        return info
    listed = [entry.url async for stretch in walk(store, place) for entry in stretch.entries]
    found = await asyncio.gather(*(store.stat(url) for url in sorted(listed) if url.endswith(SUFFIX)))
    if wanted:
        return next(
            (info for info in found[::-1] if info and info.metadata.get("run") == _name_mark(wanted)), None
        )
    unfinished = [info for info in found if info and info.metadata.get("state") != "succeeded"]
    if len(unfinished) > 1:
        runs = ", ".join(urls.name(info.entry.url).removesuffix(SUFFIX) for info in unfinished[-10:])
        raise RequestError(
            f"{len(unfinished)} runs in {place} are unfinished: {runs}", "name one: outhaul resume RUN"
        )
    return unfinished[0] if unfinished else None


async def _make_sure_its_head_is_gone(store: PacedStore, info: ObjectInfo, run: str) -> None:
    if info.metadata.get("state") != "running":
        return
    longest_gap_s = 2 * float(info.metadata.get("interval", LEAST_INTERVAL_S)) + 2
    age_s = (datetime.now(UTC) - datetime.fromisoformat(info.entry.modified)).total_seconds()
    await asyncio.sleep(min(longest_gap_s, max(0, longest_gap_s - age_s)))
    if (now := await store.stat(info.entry.url)) and now.entry[:4] != info.entry[:4]:
        raise RequestError(
            f"run {run} is being driven by an outhaul on another machine", "stop that one first"
        )


async def _restore(store: PacedStore, info: ObjectInfo, run: str, folder: Path) -> None:
    with scratch_in(folder, run) as scratch:
        await unpack(store, info, scratch)
        with Ledger(scratch) as ledger:
            ledger.find(run)
            note_restored(ledger, run)
        copy_run(run, scratch, folder)


async def unpack(store: PacedStore, info: ObjectInfo, folder: Path) -> None:
    """Make the checkpoint the ledger of an empty folder."""

    def unzip() -> None:
        with gzip.open(packed) as zipped, open(folder / FILE_NAME, "wb") as plain:
            shutil.copyfileobj(zipped, plain, 1 << 20)

    with tempfile.TemporaryFile(dir=folder) as packed:
        await download(store, info.entry, packed)
        try:
            await in_thread(unzip)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            message = f"the checkpoint {info.entry.url} is damaged: {error}"
            raise UnreachableError(message, "publish again") from error


def reach_marks(plan: Plan) -> dict[str, str]:
    """What all of a run's targets start with, and a hash of its requests. A later run chooses by them."""
    if plan.run.is_stream and not plan.is_whole:
        return {"targets": "", "requests": plan.run.run}
    stem, requests = None, hashlib.sha256()
    for source, landing, options in plan.routes():
        if stem is None or not landing.startswith(stem):
            stem = landing if stem is None else os.path.commonprefix([stem, landing])
        requests.update(f"{source}\0{landing}\0{options}\0".encode())
    return {"targets": quote(stem or "")[:LONGEST_MARK], "requests": requests.hexdigest()[:16]}


@contextlib.contextmanager
def scratch_in(folder: Path, run: str) -> Iterator[Path]:
    """Named after the run, so that `clean` finds one that a killed head left."""
    with tempfile.TemporaryDirectory(prefix=f"{run}.", dir=folder) as scratch:
        yield Path(scratch)


def _holds(folder: Path, run: str) -> bool:
    with Ledger(folder) as ledger:
        return any(each.run == run for each in ledger.runs())


def _ledger_mark(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{folder}")).hexdigest()[:16]


def _name_mark(name: str) -> str:
    """Metadata is ASCII, and a run's name need not be."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]
