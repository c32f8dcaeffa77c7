from typing import ClassVar

import pytest

from outhaul_core.errors import Fault
from outhaul_core.storage.local import drafts
from outhaul_core.storage.store import ABSENT, ANYTHING, Connection, Properties
from outhaul_core.storage.stores import Stores
from tests.support.fusion_mount import fusion_mount  # noqa: F401
from tests.support.store_contract import HEADERS, METADATA, PLAIN, RICH, TAGS, StoreContract, fails


@pytest.fixture
def mount(fusion_mount):  # noqa: F811
    return fusion_mount


class TestMount(StoreContract):
    lacks: ClassVar = {
        **dict.fromkeys(("complete-etag", "complete-size", "upload-dates", "one-winner"), "moto ignores it"),
        **dict.fromkeys(("copy-part", "paging"), "it is the S3 store's, and slow to mirror"),
        **dict.fromkeys(("newline", "control"), "moto cannot hold it"),
        "abort": "moto answers 500 for an upload that is gone",
    }

    @pytest.fixture
    def root(self, mount):
        return f"s3://{mount.bucket()}/"

    @pytest.fixture
    def make_store(self, mount, moto, root):
        return lambda: Stores(Connection(moto.url), "fusion", fusion_mount=mount.path).target(root)

    @pytest.mark.parametrize("tags", [{}, TAGS])
    def test_a_copy_through_the_mount_gives_what_s3_would(self, store, mount, moto, root, tags):
        source = store.put(root + "in/a b", b"new", RICH)
        old = store.put(root + "out/a b", b"old")
        written = store.copy(source.url, source.etag, old.url, old.etag, Properties(tags=tags))
        info = store.stat(old.url)
        assert (store.get(old.url), info.entry.etag) == (b"new", written.etag)
        assert (info.headers, info.metadata, store.tags(old.url)) == (HEADERS, METADATA, tags)
        with mount.paused():
            assert mount.uploaded
            assert moto.client.list_objects_v2(Bucket=root[5:-1])["KeyCount"] == 2

    @pytest.mark.parametrize("name", ["a//b", "a/../b", "n" * 300])
    def test_a_key_that_cannot_be_a_path_goes_straight_to_s3(self, store, mount, root, name):
        source = store.put(root + "in")
        store.copy(source.url, source.etag, root + name, ABSENT, PLAIN)
        assert (store.get(root + name), mount.uploaded) == (b"data", [])

    def test_conditions_are_checked_on_s3(self, store, root):
        source, target = store.put(root + "a"), store.put(root + "b", b"theirs")
        for etag, expect in ((source.etag, ABSENT), (target.etag, ANYTHING)):
            with fails(Fault.PRECONDITION):
                store.copy(source.url, etag, target.url, expect, PLAIN)
        assert store.get(target.url) == b"theirs"

    def test_a_copy_that_never_reaches_s3_is_not_done(self, store, mount, root):
        source, target = store.put(root + "a", b"new"), store.put(root + "b", b"old")
        mount.sync()
        store.raw.patience_s = 0.1
        with mount.paused(), fails(Fault.TRANSIENT):
            store.copy(source.url, source.etag, target.url, ANYTHING, PLAIN)
        assert store.get(target.url) == b"old"
        assert sorted(path.name for path in mount.path.glob("s3/*/*")) == ["a", "b"]

    def test_a_killed_copys_draft_is_hidden_found_and_discarded(self, store, root):
        draft = store.put(root + drafts.new_name(root + "a"))
        assert store.names(root) == []
        [upload] = store.open_uploads(root + "a", 0)
        store.abort_upload(upload)
        assert store.stat(draft.url) is None

    def test_a_missing_mount_is_unreachable(self, store, moto, root, tmp_path):
        unmounted = Stores(Connection(moto.url), "fusion", fusion_mount=tmp_path / "none").target(root)
        with fails(Fault.UNREACHABLE):
            store.run(unmounted.check(root))
