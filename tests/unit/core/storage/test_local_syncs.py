"""What a power cut would leave, at each moment that matters, judged by the order of the system calls."""

import asyncio
import errno
import os
import stat
import threading
from collections import Counter
from pathlib import Path

import pytest

import outhaul
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.local import drafts, syncs
from outhaul_core.storage.local.store import FileSystemStore
from outhaul_core.storage.local.versions import etag_of
from outhaul_core.storage.store import ABSENT, ANYTHING, Part, Upload
from tests.support.store_contract import PLAIN

FILES = 60


class Disk:
    """Knows which inodes and names are only in memory. The calls that it watches are really made."""

    def __init__(self, monkeypatch, syncs_whole):
        self.unsynced = set()  # (inode, None) for bytes, and (folder's inode, name)
        self.torn, self.lost, self.calls = [], [], Counter()
        self.before_sync = lambda status: None
        self._lock, self._syncs_whole = threading.RLock(), syncs_whole
        for name in "write", "copy_file_range", "mkdir", "link", "replace", "fsync":
            if hasattr(os, name):
                monkeypatch.setattr(os, name, self._watched(getattr(os, name), getattr(self, f"_{name}")))
        monkeypatch.setattr(syncs, "sync_whole", self._sync_whole)

    def require_durable(self, target):
        with self._lock:
            names = {self._name(path) for path in (Path(target), *Path(target).parents)}
            if self.unsynced & {*names, (os.lstat(target).st_ino, None)}:
                self.lost.append(target)

    def _watched(self, call, note):
        def watched(*arguments, **keywords):
            with self._lock:
                result = call(*arguments, **keywords)
                note(*arguments)
                return result

        return watched

    def _name(self, path):
        return os.stat(Path(path).parent).st_ino, Path(path).name

    def _write(self, descriptor, *_):
        self.unsynced.add((os.fstat(descriptor).st_ino, None))

    def _copy_file_range(self, _, descriptor, *__):
        self._write(descriptor)

    def _mkdir(self, path, *_):
        self.unsynced.add(self._name(path))

    def _link(self, _, target):
        if (os.lstat(target).st_ino, None) in self.unsynced:
            self.torn.append(target)
        self.unsynced.add(self._name(target))

    _replace = _link

    def _fsync(self, descriptor):
        self.before_sync(status := os.fstat(descriptor))
        self.calls["fsync"] += 1
        self.unsynced = {each for each in self.unsynced if each[0] != status.st_ino}

    def _sync_whole(self, descriptor):
        with self._lock:
            if self._syncs_whole:
                self.before_sync(os.fstat(descriptor))
                self.calls["whole"] += 1
                self.unsynced.clear()
            return self._syncs_whole


@pytest.fixture(params=[True, False], ids=["whole", "each"])
def disk(request, monkeypatch):
    return Disk(monkeypatch, request.param)


def at_once(step, count=FILES):
    """The result or the error of `step(store, number)` for each number."""

    async def run():
        async with asyncio.timeout(60):
            store = FileSystemStore()
            try:
                return await asyncio.gather(*(step(store, n) for n in range(count)), return_exceptions=True)
            finally:
                await store.close()

    return asyncio.run(run())


def fail_syncs(disk, of):
    def fail(status):
        if of(status):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    disk.before_sync = fail


@pytest.mark.parametrize("expect", [ABSENT, ANYTHING])
@pytest.mark.parametrize("count", [1, FILES])
def test_bytes_are_synced_before_their_name_and_names_before_the_answer(disk, tmp_path, expect, count):
    (source := tmp_path / "source").write_bytes(b"data")
    etag = etag_of(source.stat())

    async def publish(store, number):
        await store.write(target := f"{tmp_path}/new/{number % 20}/deep/{number}", b"data", expect, PLAIN)
        disk.require_durable(target)
        await store.copy(str(source), etag, target := f"{tmp_path}/copies/{number}/a", expect, PLAIN)
        disk.require_durable(target)
        await store.link(str(source), etag, target := f"{tmp_path}/links/{number}/a", expect, "symlink")
        disk.require_durable(target)

    assert at_once(publish, count) == [None] * count
    assert (disk.torn, disk.lost) == ([], [])


def test_the_new_folders_of_a_file_written_in_parts_are_synced(disk, tmp_path):
    async def publish(store, _):
        upload = await store.open_upload(f"{tmp_path}/new/deep/a", PLAIN)
        await store.complete_upload(
            upload, [await store.write_part(upload, Part(1, 0, 1), b"x")], 1, "", PLAIN
        )
        disk.require_durable(upload.url)

    assert (at_once(publish, 1), disk.torn, disk.lost) == ([None], [], [])


def test_a_move_deletes_no_source_before_its_target_is_durable(disk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(FILES):
        (tmp_path / f"in/{number % 10}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"in/{number % 10}/{number}").write_bytes(b"data")
    unlink, deleted = os.unlink, []

    def delete(path, **keywords):
        if str(path).startswith(f"{tmp_path}/in/"):
            disk.require_durable(path.replace("/in/", "/out/"))
            deleted.append(path)
        unlink(path, **keywords)

    monkeypatch.setattr(os, "unlink", delete)
    outhaul.publish("in/", "out/", mode="move")
    assert (len(deleted), disk.torn, disk.lost) == (FILES, [], [])


def left_by_a_killed_worker(target):
    """Its bytes are synced, and its name is not."""
    os.mkdir(target.parent)
    (draft := target.with_name("draft")).write_bytes(b"data")
    os.replace(draft, target)


def test_an_earlier_try_is_made_durable_before_it_can_be_recognised(disk, tmp_path):
    async def try_again(store, number):
        left_by_a_killed_worker(target := tmp_path / f"{number}/a")
        gone = Upload(str(target), drafts.new_name(str(target)))
        with pytest.raises(StoreError):
            if number:
                await store.complete_upload(gone, [], 4, ABSENT, PLAIN)
            await store.write(str(target), b"data", ABSENT, PLAIN)
        disk.require_durable(target)

    assert (at_once(try_again, 2), disk.lost) == ([None, None], [])


def test_a_move_syncs_a_target_that_it_finds_in_place(disk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_bytes(b"data")
    left_by_a_killed_worker(target := tmp_path / "out/a")
    outhaul.publish("a", "out/a", mode="move")
    disk.require_durable(target)
    assert not disk.lost and not (tmp_path / "a").exists()


def test_a_folder_that_cannot_be_opened_for_want_of_descriptors_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_bytes(b"data")
    disk, sync, faults = Disk(monkeypatch, syncs_whole=False), syncs.sync_folder, [errno.EMFILE]

    def sync_folder(folder, how):
        if faults and folder == str(tmp_path):
            raise OSError(faults.pop(), "Too many open files")
        return sync(folder, how)

    monkeypatch.setattr(syncs, "sync_folder", sync_folder)
    assert outhaul.publish("a", "out/a").copied == 1
    disk.require_durable(tmp_path / "out/a")
    assert not disk.lost and not faults


def test_files_that_gather_during_a_sync_share_the_next(tmp_path, monkeypatch):
    disk = Disk(monkeypatch, syncs_whole=True)
    # Nothing is synced until every draft is there.
    sync, all_there, filled = os.fsync, threading.Event(), []
    monkeypatch.setattr(
        os, "utime", lambda *_, **__: filled.append(1) or len(filled) < 400 or all_there.set()
    )
    monkeypatch.setattr(os, "fsync", lambda descriptor: all_there.wait(60) and sync(descriptor))
    monkeypatch.setattr("outhaul_core.storage.local.store.connection_limit", lambda: 1024)
    at_once(lambda store, number: store.write(f"{tmp_path}/{number}/a", b"data", ABSENT, PLAIN), 400)
    assert len(os.listdir(tmp_path)) == 400 and disk.calls["whole"] and disk.calls.total() < 100


def test_a_failed_sync_of_bytes_fails_its_files_and_replaces_nothing(disk, tmp_path):
    for number in range(FILES):
        (tmp_path / str(number)).write_bytes(b"old")
    fail_syncs(disk, of=lambda status: stat.S_ISREG(status.st_mode))
    errors = at_once(lambda store, number: store.write(f"{tmp_path}/{number}", b"new", ANYTHING, PLAIN))
    assert {(error.fault, error.code) for error in errors} == {(Fault.TRANSIENT, "EIO")}
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"] * FILES


def test_a_file_that_cannot_be_synced_by_itself_fails_no_other(tmp_path, monkeypatch):
    fail_syncs(Disk(monkeypatch, syncs_whole=False), of=lambda status: status.st_size == 1)
    results = at_once(lambda store, n: store.write(f"{tmp_path}/{n}", b"x" * (n + 1), ABSENT, PLAIN))
    assert [isinstance(each, StoreError) for each in results] == [True] + [False] * (FILES - 1)


def test_a_failed_sync_of_names_fails_its_files_for_good(disk, tmp_path):
    fail_syncs(disk, of=lambda status: stat.S_ISDIR(status.st_mode))
    errors = at_once(lambda store, number: store.write(f"{tmp_path}/{number}/a", b"new", ABSENT, PLAIN))
    assert {(error.fault, error.code) for error in errors} == {(Fault.PERMANENT, "NotSynced")}


def test_a_write_that_is_cancelled_during_its_sync_leaves_nothing(disk, tmp_path):
    reached, release = threading.Event(), threading.Event()
    disk.before_sync = lambda _: reached.set() or release.wait(60)

    async def cancel(store, _):
        write = asyncio.create_task(store.write(f"{tmp_path}/a", b"new", ABSENT, PLAIN))
        await asyncio.to_thread(reached.wait, 60)
        write.cancel()
        release.set()
        await asyncio.wait([write])
        return write.cancelled()

    assert (at_once(cancel, 1), os.listdir(tmp_path)) == ([True], [])


def test_a_whole_file_system_is_not_synced_while_much_else_waits_to_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(syncs, "_unwritten_bytes", lambda: 10 << 30)
    assert syncs.sync_folder(str(tmp_path), syncs.sync_whole) is False


def test_only_known_file_systems_are_synced_whole():
    assert syncs.sync_folder("/dev", syncs.sync_whole) is False


def test_calls_that_wait_as_on_a_network_run_side_by_side(tmp_path, monkeypatch):
    together = threading.Barrier(16, timeout=60)
    monkeypatch.setattr(os, "utime", lambda *_, **__: together.wait())
    results = at_once(lambda store, number: store.write(f"{tmp_path}/{number}", b"x", ABSENT, PLAIN), 16)
    assert not any(isinstance(each, Exception) for each in results)
