"""What a run writes beside its targets when it ends: `--sums`, `--receipt` and `--marker`, in that order."""

import asyncio
import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from typing import IO, cast

from outhaul.settings.fields import Settings
from outhaul.settings.protection import Protection
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, Shortfall, StoreError, UnreachableError, warn
from outhaul_core.storage.digests import told_by
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import ABSENT
from outhaul_core.storage.streaming import download, upload
from outhaul_core.threads import in_thread
from outhaul_core.units import format_count
from outhaul_publisher import sums
from outhaul_publisher.gate import Gate, remove_marker
from outhaul_publisher.head import Ending, Head, Hook
from outhaul_publisher.ledger.export import CONTENT_TYPES, write_receipt
from outhaul_publisher.ledger.own_files import OwnFileRow
from outhaul_publisher.ledger.rows import Role

LAST_REMOVAL_S = 10
_NO_PATH = re.compile(r"/\.{0,2}(/|\Z)")  # in a key, these are names


class OwnFile(Hook):
    setting: str
    noun: str
    content_type: str

    def __init__(self, settings: Settings, url: str) -> None:
        self._settings, self._url = settings, url

    async def jobs_ended(self, head: Head) -> None:
        # The ledger has a run's success before this file is stored, and a head may die in between.
        if self._is_due(head):
            head.plan.note(f"owes_{self.setting}")

    def _is_due(self, head: Head) -> bool:
        """Not when a finished run is gone through again: a later run's may be there by now."""
        kept = head.plan.run.settings
        is_another = getattr(self._settings, self.setting) != kept.get(self.setting)
        return not head.had_ended or bool(kept.get(f"owes_{self.setting}")) or is_another

    def _write(self, head: Head, out: IO[str]) -> None:
        raise NotImplementedError

    async def _store(self, head: Head) -> None:
        with tempfile.TemporaryFile() as file:
            self._write(head, text := io.TextIOWrapper(file, "utf-8", newline=""))
            text.flush()
            try:
                await self._send(head, file)
            except OuthaulError as error:
                kind = UnreachableError if isinstance(error, UnreachableError) else OuthaulError
                raise kind(f"the {self.noun} could not be stored: {error.message}", error.hint) from error
        head.plan.note(f"owes_{self.setting}", False)

    async def _send(self, head: Head, file: IO[bytes]) -> None:
        if _is_a_stream(url := self._url):
            with sorted_faults(f"write {url}"):
                await in_thread(_pour, file, url)
            return
        await self._claim(head)
        properties = Protection.of(self._settings).properties(url, self.content_type)
        self._row(head).note_written(await upload(head.stores.target(url), url, file, properties))

    async def _claim(self, head: Head, is_to_be_written: bool = True) -> bool:
        """Record what is there, for an undo. Whether anything may be."""
        etag, version = None, None
        with contextlib.suppress(StoreError):  # a role may write and not read
            info = await head.stores.target(self._url).stat(self._url)
            etag, version = (info.entry.etag, info.version) if info else (ABSENT, None)
        if (may_exist := etag != ABSENT) or is_to_be_written:
            Gate(head.plan, head.stores).check_own_file(self._url, may_exist, f"--{self.setting}")
        self._row(head).note_earlier(etag, version)
        return may_exist

    def _row(self, head: Head) -> OwnFileRow:
        return OwnFileRow(head.plan, self.setting, self._url)


class SumsFile(OwnFile):
    setting, noun = "sums", "sums file"
    content_type = "text/plain; charset=utf-8"

    async def run_ended(self, head: Head, ending: Ending) -> None:
        if ending.state == "succeeded" and self._is_due(head):
            await self._store(head)

    async def _send(self, head: Head, file: IO[bytes]) -> None:
        if not file.tell():
            warn(f"the sums file {self._url} is empty, since the run has no files")
        asks_more = self._settings.acl or self._settings.sse or self._settings.sse_kms_key_id
        may_be_its_own = "restored" in head.plan.run.settings  # which an undo must hear of
        if asks_more or may_be_its_own or not await self._is_there(head.stores.target(self._url), file):
            await super()._send(head, file)

    async def _is_there(self, store: PacedStore, file: IO[bytes]) -> bool:
        """So that a delivery which is repeated gives nobody cause to fetch the list again."""
        with contextlib.suppress(StoreError), tempfile.TemporaryFile() as theirs:
            if (info := await store.stat(self._url)) and info.entry.size == file.tell():
                if not (md5 := told_by(info, "MD5")):
                    await download(store, info.entry, theirs)
                return _md5_of(file) == (md5 or _md5_of(theirs))
        return False

    def _write(self, head: Head, out: IO[str]) -> None:
        ledger, run, algorithm = head.plan.ledger, head.plan.run, str(sums.algorithm_of(self._url))
        folder, links, odd_key = urls.folder(self._url), [], None
        for row in (each for each in ledger.by_target(run) if each.role == Role.OWNER):
            if not (digest := getattr(row, algorithm)):
                links.append(row.target)
                continue
            out.write(sums.line(digest, _path_from(folder, row.target)))
            if not odd_key and _NO_PATH.search(row.target, len(urls.root(folder)) - 1):
                odd_key = row.target
        if odd_key:
            warn(Shortfall(f"the sums file lists keys that a download cannot keep, such as {odd_key}"))
        if links:
            warn(f"the sums file leaves out {format_count(len(links), 'link')} to no file, as at {links[0]}")
        if left := ledger.count_left_to_nextflow(run):
            warn(Shortfall(f"the sums file leaves out {format_count(left, 'output')} that Nextflow copied"))


class StoredReceipt(OwnFile):
    setting = noun = "receipt"

    def __init__(self, settings: Settings, url: str, run: str) -> None:
        super().__init__(settings, f"{url}{run}.jsonl" if url.endswith("/") else url)
        suffix = self._url.rpartition(".")[2].lower()
        self._format = suffix if suffix in CONTENT_TYPES else "jsonl"
        self.content_type = CONTENT_TYPES[self._format]

    async def run_ended(self, head: Head, ending: Ending) -> None:
        # Otherwise the copies are not done, and resume will write it.
        are_done = ending.state != "interrupted" and not (ending.error and ending.error.exit_code != 1)
        if are_done and self._is_due(head):
            await self._store(head)

    def _write(self, head: Head, out: IO[str]) -> None:
        write_receipt(head.plan.ledger.receipt(head.plan.run), out, self._format)


class CompletionMarker(OwnFile):
    setting = noun = "marker"
    content_type = "application/json"
    _may_be_there = True

    async def before_writing(self, head: Head) -> None:
        if self._is_due(head):
            await self._remove(head)

    async def run_ended(self, head: Head, ending: Ending) -> None:
        if not self._is_due(head):
            return
        is_true = False
        try:
            if ending.state == "succeeded" and not self._has_a_rival(head):
                self._may_be_there = True
                await self._store(head)
                is_true = not self._has_a_rival(head)  # one may have begun just now
        finally:
            if self._may_be_there and not is_true:
                await self._remove_at_last(head)

    def _write(self, head: Head, out: IO[str]) -> None:
        ledger = head.plan.ledger
        out.write(json.dumps(ledger.summary(ledger.find(head.plan.run.run)).to_dict()) + "\n")

    async def _remove(self, head: Head) -> None:
        try:
            await head.stores.make_contact([], [urls.root(self._url)])
            if await self._claim(head, is_to_be_written=False):
                await remove_marker(head.stores.target(self._url), self._url)
        except OuthaulError as error:
            raise UnreachableError(f"the marker could not be removed: {error.message}", error.hint) from error
        self._may_be_there = False

    async def _remove_at_last(self, head: Head) -> None:
        try:
            await asyncio.wait_for(self._remove(head), LAST_REMOVAL_S)
        except (OuthaulError, TimeoutError):
            warn(f"the marker {self._url} may still be there, though the run is not complete")

    def _has_a_rival(self, head: Head) -> bool:
        if rival := self._row(head).live_rival():
            warn(Shortfall(f"the marker is left to run {rival}, which has it too and is still writing"))
        return bool(rival)


def _md5_of(file: IO[bytes]) -> str:
    file.seek(0)
    md5 = hashlib.md5(usedforsecurity=False)
    return hashlib.file_digest(cast(io.BufferedRandom, file), lambda: md5).hexdigest()


def _path_from(folder: str, url: str) -> str:
    """As text, since a key's dots and doubled slashes are part of its name."""
    shared = folder if url.startswith(folder) else urls.folder(os.path.commonprefix([folder, url]))
    return "../" * folder[len(shared) :].count("/") + url[len(shared) :]


def _is_a_stream(url: str) -> bool:
    is_special = os.path.exists(url) and not (os.path.isfile(url) or os.path.isdir(url))
    return is_special or url in ("/dev/stdout", "/dev/stderr")


def _pour(file: IO[bytes], path: str) -> None:
    file.seek(0)
    with open(path, "ab") as stream:
        shutil.copyfileobj(file, stream)
