import asyncio
import errno
import os
import threading

import pytest

from outhaul_core.errors import Fault
from outhaul_core.storage.local import drafts as file_drafts
from outhaul_core.storage.local.store import FileSystemStore
from outhaul_core.storage.store import ABSENT, ANYTHING, Part, Upload
from tests.support.store_contract import PLAIN, StoreFixtures, fails


def raising(number):
    def call(*_, **__):
        raise OSError(number, os.strerror(number))

    return call


class TestLocalFiles(StoreFixtures):
    @pytest.fixture
    def make_store(self):
        return FileSystemStore

    @pytest.fixture
    def source(self, store, tmp_path):
        return store.put(f"{tmp_path}/in/a")

    def test_links_pipes_and_odd_names_are_listed_but_not_copied_as_data(self, store, tmp_path):
        os.symlink(".", tmp_path / "loop")
        os.mkfifo(tmp_path / "pipe\udcff")
        link, pipe = sorted(store.entries(f"{tmp_path}/"))
        assert (link.is_link, store.get(link.url), pipe.url[-1]) == (True, b".", "\udcff")
        for entry in (link, pipe):
            with fails(Fault.PERMANENT):
                store.copy(entry.url, entry.etag, f"{tmp_path}/b", ANYTHING, PLAIN)

    def test_an_unreadable_folder_is_never_taken_for_empty(self, store, source, tmp_path, monkeypatch):
        scandir = os.scandir
        with monkeypatch.context() as patch:
            patch.setattr(
                os, "scandir", lambda at: (raising(errno.EACCES) if at[-3:] == "in/" else scandir)(at)
            )
            [folder] = store.list(f"{tmp_path}/").entries
            assert folder.url == f"{tmp_path}/in/" and "EACCES" in folder.trouble
            with fails(Fault.DENIED):
                store.list(folder.url)

    @pytest.mark.parametrize("target", ["in", "in/a/b", "in/a/b/c", "n" * 256])
    def test_a_target_that_cannot_be_a_file_fails_cleanly(self, store, source, tmp_path, target):
        with fails(Fault.PERMANENT):
            store.copy(source.url, source.etag, f"{tmp_path}/{target}", ANYTHING, PLAIN)
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "in"]

    def test_a_full_disk_leaves_the_old_target_and_no_draft(self, store, source, tmp_path, monkeypatch):
        monkeypatch.setattr(os, "fsync", raising(errno.ENOSPC))
        with fails(Fault.PERMANENT) as caught:
            store.write(source.url, b"new", ANYTHING, PLAIN)
        assert "space" in caught.value.hint
        assert (os.listdir(tmp_path / "in"), store.get(source.url)) == (["a"], b"data")

    def test_a_copy_keeps_permissions_even_with_no_hard_links(self, store, source, tmp_path, monkeypatch):
        os.chmod(source.url, 0o750)
        monkeypatch.setattr(os, "link", raising(errno.EPERM))
        store.copy(source.url, source.etag, f"{tmp_path}/b", ABSENT, PLAIN)
        assert (tmp_path / "b").stat().st_mode & 0o777 == 0o750

    def test_a_source_that_changes_during_the_copy_is_not_published(
        self, store, source, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(file_drafts, "date", lambda *_: os.truncate(source.url, 1))
        with fails(Fault.PRECONDITION):
            store.copy(source.url, source.etag, f"{tmp_path}/b", ABSENT, PLAIN)
        assert os.listdir(tmp_path) == ["in"]

    def test_a_copy_under_way_is_found_and_when_cancelled_leaves_nothing(
        self, store, source, tmp_path, monkeypatch
    ):
        reached, release = threading.Event(), threading.Event()
        monkeypatch.setattr(file_drafts, "date", lambda *_: reached.set() or release.wait())

        async def cancel_midway():
            copy = asyncio.create_task(
                store.raw.copy(source.url, source.etag, f"{tmp_path}/b", ABSENT, PLAIN)
            )
            await asyncio.to_thread(reached.wait)
            drafts = await store.raw.open_uploads(f"{tmp_path}/b", 0)
            copy.cancel()
            await asyncio.sleep(0)
            release.set()
            await asyncio.wait([copy])
            return len(drafts), copy.cancelled()

        assert store.run(cancel_midway()) == (1, True)
        assert os.listdir(tmp_path) == ["in"]

    @pytest.mark.parametrize("name", ["../in/a", "", "/"])
    def test_an_upload_id_leads_to_no_other_file(self, store, source, tmp_path, name):
        upload = Upload(f"{tmp_path}/in/b", name)
        with fails(Fault.UPLOAD_GONE):
            store.write_part(upload, Part(1, 0, 1), b"x")
        store.abort_upload(upload)
        assert store.get(source.url) == b"data"

    def test_an_upload_with_a_hole_is_not_completed(self, store, tmp_path):
        upload = store.open_upload(f"{tmp_path}/a", PLAIN)
        with fails(Fault.UPLOAD_GONE):
            store.complete_upload(upload, [store.write_part(upload, Part(2, 1, 1), b"x")], 2, ABSENT, PLAIN)

    def test_each_mode_makes_its_kind_of_link_and_can_make_it_again(self, store, source, tmp_path):
        modes, out = ["link", "symlink", "rellink", "copyNoFollow"], tmp_path / "out"
        for mode in modes * 2:
            written = store.link(source.url, source.etag, f"{out}/{mode}", ANYTHING, mode)
            assert written.etag == store.stat(f"{out}/{mode}").entry.etag
        link = store.stat(f"{out}/rellink").entry
        store.link(link.url, link.etag, f"{out}/again", ABSENT, "copyNoFollow")
        assert [os.readlink(out / name) for name in ("symlink", "rellink", "again")] == [
            source.url,
            "../in/a",
            "../in/a",
        ]
        assert [(out / mode).samefile(source.url) for mode in modes] == [True, True, True, False]
        assert store.delete(store.entries(f"{out}/")) == {}
        assert (os.listdir(out), store.get(source.url)) == ([], b"data")

    def test_a_file_is_never_replaced_by_itself_or_a_link_to_itself(self, store, source, tmp_path):
        os.symlink("in", tmp_path / "out")
        os.symlink(source.url, tmp_path / "staged")
        staged = store.stat(f"{tmp_path}/staged").entry
        with fails(Fault.PERMANENT):
            store.copy(source.url, source.etag, f"{tmp_path}/out/a", ANYTHING, PLAIN)
        for mode in ("symlink", "rellink", "copyNoFollow"):
            with fails(Fault.PERMANENT):
                store.link(staged.url, staged.etag, source.url, ANYTHING, mode)
        assert store.stat(source.url).entry == source
