"""What every `Store` must do. A store joins with a subclass:

class TestMyStore(StoreContract):
    lacks = {"tags": "it keeps none"}  # keys of ABILITIES or of NAMES; each shows as a skip

    @pytest.fixture
    def make_store(self):  # called inside the event loop, perhaps more than once
        return MyStore

    @pytest.fixture
    def root(self):  # the URL of an empty folder, with its slash
        return "my://bucket/"
"""

import asyncio
import base64
import hashlib
import inspect
import random
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import ClassVar

import pytest

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.store import ABSENT, ANYTHING, MustStream, Part, Properties

ABILITIES = {
    "buckets": "a missing bucket can be told from a missing object",
    "headers": "headers and user metadata are kept",
    "replace-headers": "a copy that is given headers gets no others",
    "tags": "tags are kept",
    "write-checksum": "a write gives its SHA256",
    "copy-checksum": "a copy gives its SHA256",
    "stored-checksum": "a stat gives the SHA256 that was stored",
    "read-etag": "a read is conditional on the ETag",
    "write-absent": "a write can demand that there is no target",
    "write-etag": "a write can demand the target's ETag",
    "copy-absent": "a copy can demand that there is no target",
    "copy-etag": "a copy can demand the target's ETag",
    "source-etag": "a copy, or a part's, can demand the source's ETag",
    "vanished": "a demand for the target's ETag fails when there is no target",
    "complete-absent": "completing an upload can demand that there is no target",
    "complete-etag": "completing an upload can demand the target's ETag",
    "complete-size": "completing an upload checks its size",
    "delete-etag": "a delete is conditional on the ETag",
    "one-winner": "of racing writes to an absent target, one succeeds",
    "open-uploads": "unfinished uploads can be found",
    "upload-dates": "unfinished uploads have true dates",
    "abort": "an aborted upload is gone",
    "copy-part": "parts are copied inside the store",
    "file-and-folder": "`f` and `f/g` can both exist",
    "key-order": "keys are listed in order",
    "paging": "over 1,000 objects can be made quickly enough for a test",
}
NAMES = {
    "space": "a b  c.txt",
    "outer-spaces": " a ",
    "plus": "a+b=c,d;e@f$g",
    "percent": "100%25 %2F%.txt",
    "query": "a?versionId=1&b#2",
    "glob": "s[1]*{a,b}::c",
    "quotes": 'it\'s "x" <&amp;> `$(y)`',
    "backslash": "a\\b\\n",
    "unicode": "é/e\u0301/样本🧬",
    "dash": "-rf",
    "dots": ".hidden/..a/b.",
    "tab": "a\tb",
    "newline": "a\nb",
    "carriage-return": "a\rb",
    "control": "a\x01b",
    "longest-segment": "n" * 255,
    "long-segment": "n" * 300,
    "double-slash": "a//b",
    "dot-segments": "a/../b/./c",
    "leading-slash": "/a",
    "trailing-slash": "a/",
}
HEADERS = {
    "content-type": "text/csv; charset=utf-8",
    "content-language": "de",
    "content-disposition": 'attachment; filename="a b.csv"',
    "cache-control": "max-age=60",
}
METADATA = {"sample": "NA 12878", "lane": "7"}
TAGS = {"project": "a b+c=d", "empty": ""}
PLAIN = Properties()
RICH = Properties(headers=HEADERS, metadata=METADATA)
SHA256 = Properties(checksum_algorithm="SHA256")


class Blocking:
    """A store whose coroutines run to their end when called, and shorthands for tests."""

    def __init__(self, runner, make_store):
        async def make():
            return make_store()

        # Not `runner.run`, which on Python 3.11 spells out each result as text, megabytes and all.
        self.run = runner.get_loop().run_until_complete
        self.raw = self.run(make())

    def __getattr__(self, name):
        found = getattr(self.raw, name)
        if inspect.iscoroutinefunction(found):
            return lambda *args, **kwargs: self.run(found(*args, **kwargs))
        return found

    def together(self, calls, return_exceptions=False):
        async def gather():
            slots = asyncio.Semaphore(16)

            async def one(call):
                async with slots:
                    return await call

            return await asyncio.gather(*map(one, calls), return_exceptions=return_exceptions)

        return self.run(gather())

    def copy(self, source, etag, target, expect, properties):
        """As a worker does, with the bytes themselves where the store asks for that."""
        try:
            return self.run(self.raw.copy(source, etag, target, expect, properties))
        except MustStream as refusal:
            info = self.stat(source)
            data = self.read(source, etag, 0, info.entry.size if info else 1)
            if properties.headers is None:
                properties = replace(properties, headers=info.headers, metadata=info.metadata)
            return self.write(target, data, refusal.landed or expect, properties)

    def put(self, url, data=b"data", properties=PLAIN):
        self.write(url, data, ANYTHING, properties)
        return self.stat(url).entry

    def get(self, url):
        entry = self.stat(url).entry
        return self.read(url, entry.etag, 0, entry.size)

    def entries(self, prefix, after=""):
        page = self.list(prefix, after)
        found = list(page.entries)
        while page.token is not None:
            assert 0 < len(page.entries) <= 1000
            page = self.list(prefix, after, page.token)
            found += page.entries
        return found

    def names(self, prefix):
        """Without the empty folders that a disk shows."""
        found = (entry.url for entry in self.entries(prefix) if entry.url[0] != "/" or entry.url[-1] != "/")
        return sorted(url.removeprefix(prefix) for url in found)

    def staged(self, url, data=b"parts", properties=PLAIN):
        """The first three arguments of `complete_upload`, for an upload of one part."""
        upload = self.open_upload(url, properties)
        return upload, [self.write_part(upload, Part(1, 0, len(data)), data)], len(data)


@cache
def noise(size):
    return random.Random(0).randbytes(size)


def fails(*faults):
    return pytest.raises(StoreError, check=lambda error: error.fault in faults)


def sha256_of(data):
    return "SHA256:FULL_OBJECT:" + base64.b64encode(hashlib.sha256(data).digest()).decode()


class StoreFixtures:
    """`store` and `other_store`, from the subclass's `make_store`."""

    loop_factory = None

    @pytest.fixture
    def runner(self):
        with asyncio.Runner(loop_factory=type(self).loop_factory) as runner:
            yield runner

    @pytest.fixture
    def store(self, runner, make_store):
        store = Blocking(runner, make_store)
        yield store
        store.close()

    @pytest.fixture
    def other_store(self, runner, make_store):
        """Shares nothing with `store` but the place, as in another process."""
        store = Blocking(runner, make_store)
        yield store
        store.close()


class StoreContract(StoreFixtures):
    lacks: ClassVar[dict[str, str]] = {}
    page_entries = 1000
    part_bytes = 5 << 20  # the smallest part, other than the last

    def __init_subclass__(cls):
        assert set(cls.lacks) <= {*ABILITIES, *NAMES}, f"unknown: {set(cls.lacks) - {*ABILITIES, *NAMES}}"

    def needs(self, *abilities):
        for ability in abilities:
            assert ability in ABILITIES or ability in NAMES
            if ability in self.lacks:
                pytest.skip(f"{type(self).__name__} lacks {ability}: {self.lacks[ability]}")

    def in_parts(self):
        size = self.part_bytes
        parts = [Part(1, 0, size), Part(2, size, size), Part(3, 2 * size, 11)]
        return noise(2 * size + 11), parts

    def publish(self, store, how, url, expect=ANYTHING, properties=PLAIN):
        """Put b"new" at `url` by a write, a copy or an upload."""
        if how == "write":
            return store.write(url, b"new", expect, properties)
        if how == "copy":
            source = store.put(url + ".source", b"new")
            return store.copy(source.url, source.etag, url, expect, properties)
        return store.complete_upload(*store.staged(url, b"new", properties), expect, properties)

    # Stat and listing

    def test_a_bucket_that_exists_passes_the_check(self, store, root):
        assert store.check(root) is None
        assert store.engine and store.max_requests > 0

    def test_a_missing_bucket_is_unreachable(self, store, root):
        self.needs("buckets")
        nowhere = f"{urls.scheme(root)}://no-such-bucket-anywhere/"
        with fails(Fault.UNREACHABLE):
            store.check(nowhere)
        with fails(Fault.UNREACHABLE):
            store.list(nowhere)
        with fails(Fault.UNREACHABLE):
            store.write(nowhere + "a", b"a", ANYTHING, PLAIN)

    def test_nothing_and_a_folder_are_not_objects(self, store, root):
        store.put(root + "folder/a")
        assert [store.stat(root + name) for name in ("nothing", "folder", "folder/a/b")] == [None] * 3

    def test_a_write_a_stat_and_a_listing_agree(self, store, root):
        written = store.write(root + "a/b", b"hello", ANYTHING, PLAIN)
        [listed] = store.entries(root)
        for entry in (listed, store.stat(root + "a/b").entry):
            assert (entry.url, entry.size, entry.etag, entry.is_link) == (
                root + "a/b",
                5,
                written.etag,
                False,
            )
            modified = datetime.fromisoformat(entry.modified)
            assert modified.utcoffset() == timedelta(0)
            assert abs(modified - datetime.now(UTC)) < timedelta(minutes=5)
        assert written.etag not in (ABSENT, ANYTHING) and '"' not in written.etag

    def test_the_etag_changes_with_the_bytes_even_at_one_size(self, store, root):
        assert len({store.write(root + "a", b"%d" % n, ANYTHING, PLAIN).etag for n in range(5)}) == 5

    def test_a_listing_goes_to_any_depth_and_no_further_than_its_folder(self, store, root):
        for name in ("qc/a", "qc/x/y/b", "qc2/c", "qc.txt"):
            store.put(root + name)
        assert store.names(root + "qc/") == ["a", "x/y/b"]

    def test_a_missing_folder_and_a_file_list_as_empty(self, store, root):
        store.put(root + "file")
        assert store.list(root + "nothing/") == store.list(root + "file/") == ([], None)

    def test_pages_give_every_object_once_and_can_be_asked_for_again(self, store, root):
        self.needs("paging")
        names = [f"{n % 3}/{n:04}" for n in range(self.page_entries + 5)]
        for name in names[:3]:  # rclone may fail a write that races another to make their folder
            store.put(root + name, b"")
        store.together(store.raw.write(root + name, b"", ANYTHING, PLAIN) for name in names[3:])
        assert store.names(root) == sorted(names)
        token = store.list(root).token
        assert store.list(root, "", token).entries == store.list(root, "", token).entries != []

    def test_a_store_that_seeks_lists_in_key_order_from_any_key(self, store, root):
        if not store.seeks:
            pytest.skip(f"{type(self).__name__} does not seek")
        self.needs("key-order")
        keys = [root + name for name in ("B", "a-b", "a.b", "a/b", "a0", "é")]
        for key in reversed(keys):
            store.put(key)
        assert [entry.url for entry in store.entries(root)] == keys
        assert [entry.url for entry in store.entries(root + "a")] == keys[1:5]
        assert [entry.url for entry in store.entries(root, after=keys[2])] == keys[3:]
        assert [entry.url for entry in store.entries(root, after=root + "a/c +")] == keys[4:]

    def test_a_key_can_also_be_a_folder(self, store, root):
        self.needs("file-and-folder")
        store.put(root + "f")
        store.put(root + "f/g")
        assert store.names(root) == ["f", "f/g"]

    @pytest.mark.parametrize("kind", NAMES)
    def test_an_awkward_name_is_taken_literally(self, store, root, kind):
        self.needs(kind)
        name = NAMES[kind]
        data = b"" if name.endswith("/") else b"data"
        source = store.put(f"{root}in/{name}", data)
        store.copy(source.url, source.etag, f"{root}out/{name}", ABSENT, PLAIN)
        assert store.get(f"{root}out/{name}") == data
        if data:
            store.complete_upload(*store.staged(f"{root}up/{name}"), ANYTHING, PLAIN)
            assert store.get(f"{root}up/{name}") == b"parts"
        assert store.names(root) == [f"{top}/{name}" for top in ("in", "out", "up")[: 3 if data else 2]]
        assert store.delete(store.entries(root)) == {}
        assert store.names(root) == []

    # Reading

    def test_a_read_gives_exactly_its_range(self, store, root):
        entry = store.put(root + "a", b"0123456789")
        ranges = [(0, 10), (0, 1), (3, 4), (9, 1)]
        assert [store.read(entry.url, entry.etag, *each) for each in ranges] == [
            b"0123456789",
            b"0",
            b"3456",
            b"9",
        ]

    def test_a_read_past_the_end_fails_instead_of_coming_short(self, store, root):
        entry = store.put(root + "a", b"0123456789")
        with pytest.raises(StoreError):
            store.read(entry.url, entry.etag, 5, 6)

    def test_an_empty_object_is_written_copied_and_read(self, store, root):
        entry = store.put(root + "a", b"")
        store.copy(entry.url, entry.etag, root + "b", ABSENT, PLAIN)
        assert (entry.size, store.get(root + "b")) == (0, b"")

    def test_compressed_bytes_are_read_as_they_are_stored(self, store, root):
        self.needs("headers")
        packed = base64.b64decode("H4sIAAAAAAACA0tMTAQALXMH8AMAAAA=")
        store.put(root + "a.gz", packed, Properties(headers={"content-encoding": "gzip"}, metadata={}))
        assert store.get(root + "a.gz") == packed
        assert store.stat(root + "a.gz").headers["content-encoding"] == "gzip"

    def test_a_read_of_a_replaced_version_fails(self, store, root):
        self.needs("read-etag")
        old = store.put(root + "a", b"old")
        store.put(root + "a", b"new")
        with fails(Fault.PRECONDITION):
            store.read(old.url, old.etag, 0, 3)

    def test_a_missing_source_is_named(self, store, root):
        etag = store.put(root + "a").etag
        with fails(Fault.MISSING) as read:
            store.read(root + "nothing", etag, 0, 1)
        with fails(Fault.MISSING) as copy:
            store.copy(root + "nothing", etag, root + "b", ANYTHING, PLAIN)
        assert "nothing" in read.value.message and "nothing" in copy.value.message
        assert store.names(root) == ["a"]

    # Writing, in each of the three ways

    @pytest.mark.parametrize("how", ["write", "copy", "complete"])
    def test_a_target_that_is_as_expected_is_written(self, store, root, how):
        store.put(root + "any", b"older")
        for name, expect in {"new": ABSENT, "any": ANYTHING, "known": store.put(root + "known").etag}.items():
            written = self.publish(store, how, root + name, expect)
            assert written.etag == store.stat(root + name).entry.etag
            assert store.get(root + name) == b"new"

    @pytest.mark.parametrize("how", ["write", "copy", "complete"])
    def test_a_target_that_should_be_absent_is_kept(self, store, root, how):
        self.needs(f"{how}-absent")
        store.put(root + "a", b"theirs")
        with fails(Fault.PRECONDITION):
            self.publish(store, how, root + "a", ABSENT)
        assert store.get(root + "a") == b"theirs"

    @pytest.mark.parametrize("how", ["write", "copy", "complete"])
    def test_a_target_that_changed_is_kept(self, store, root, how):
        self.needs(f"{how}-etag")
        seen = store.put(root + "a", b"seen")
        store.put(root + "a", b"theirs")
        with fails(Fault.PRECONDITION):
            self.publish(store, how, root + "a", seen.etag)
        assert store.get(root + "a") == b"theirs"

    @pytest.mark.parametrize("how", ["write", "copy", "complete"])
    def test_a_target_that_vanished_is_not_made_again(self, store, root, how):
        self.needs(f"{how}-etag", "vanished")
        seen = store.put(root + "a")
        store.delete([seen])
        with fails(Fault.PRECONDITION, Fault.MISSING):  # S3 answers 404
            self.publish(store, how, root + "a", seen.etag)
        assert store.stat(root + "a") is None

    def test_one_of_many_racing_writers_wins(self, store, root):
        self.needs("write-absent", "one-winner")
        writes = (store.raw.write(root + "a", b"%d" % n, ABSENT, PLAIN) for n in range(8))
        results = store.together(writes, return_exceptions=True)
        [winner] = [n for n, result in enumerate(results) if not isinstance(result, StoreError)]
        assert store.get(root + "a") == b"%d" % winner

    @pytest.mark.parametrize("how", ["write", "copy", "complete"])
    def test_headers_and_metadata_are_set(self, store, root, how):
        self.needs("headers")
        self.publish(store, how, root + "a", properties=RICH)
        info = store.stat(root + "a")
        assert (info.headers, info.metadata) == (HEADERS, METADATA)

    @pytest.mark.parametrize("how", ["write", "copy", "complete"])
    def test_tags_are_set(self, store, root, how):
        self.needs("tags")
        self.publish(store, how, root + "a", properties=Properties(tags=TAGS))
        assert store.tags(root + "a") == TAGS

    def test_an_object_has_no_tags_unless_given_some(self, store, root):
        assert store.tags(store.put(root + "a").url) == {}

    @pytest.mark.parametrize("how", ["write", "copy"])
    def test_a_checksum_is_given_when_asked_for(self, store, root, how):
        self.needs(f"{how}-checksum")
        assert self.publish(store, how, root + "a", properties=SHA256).checksum == sha256_of(b"new")

    def test_a_stored_checksum_is_told(self, store, root):
        self.needs("stored-checksum")
        store.put(root + "a", b"new", SHA256)
        assert store.stat(root + "a", checksum=True).checksum == sha256_of(b"new")

    # Copying

    def test_a_copy_leaves_its_source_alone(self, store, root):
        source = store.put(root + "a")
        store.copy(source.url, source.etag, root + "deep/er/b", ABSENT, PLAIN)
        assert store.stat(source.url).entry == source
        assert store.names(root) == ["a", "deep/er/b"]

    def test_a_source_that_changed_is_not_copied(self, store, root):
        self.needs("source-etag")
        planned = store.put(root + "a", b"old")
        store.put(root + "a", b"new")
        with fails(Fault.PRECONDITION):
            store.copy(planned.url, planned.etag, root + "b", ANYTHING, PLAIN)
        assert store.names(root) == ["a"]

    def test_a_copy_carries_headers_and_metadata_over(self, store, root):
        self.needs("headers")
        source = store.put(root + "a", properties=RICH)
        store.copy(source.url, source.etag, root + "b", ABSENT, PLAIN)
        info = store.stat(root + "b")
        assert (info.headers, info.metadata) == (HEADERS, METADATA)

    def test_a_copy_given_headers_keeps_none_of_the_sources(self, store, root):
        self.needs("headers", "replace-headers")
        source = store.put(root + "a", properties=RICH)
        wanted = Properties(headers={"content-type": "text/html"}, metadata={})
        store.copy(source.url, source.etag, root + "b", ABSENT, wanted)
        info = store.stat(root + "b")
        assert (info.headers, info.metadata) == (wanted.headers, {})
        assert store.stat(source.url).metadata == METADATA

    @pytest.mark.parametrize("tags", [{}, TAGS], ids=["none", "others"])
    def test_a_copy_never_inherits_tags(self, store, root, tags):
        self.needs("tags")
        source = store.put(root + "a", properties=Properties(tags={"nextflow.io/temporary": "true"}))
        store.copy(source.url, source.etag, root + "b", ABSENT, Properties(tags=tags))
        assert store.tags(root + "b") == tags

    # Uploads

    def test_parts_come_in_any_order_from_any_process_and_more_than_once(self, store, other_store, root):
        data, (first, second, last) = self.in_parts()
        upload = store.open_upload(root + "a", PLAIN)

        def send(through, part):
            return through.raw.write_part(upload, part, data[part.offset : part.offset + part.size])

        written = store.together([send(other_store, last), send(store, second), send(other_store, first)])
        written[0] = store.run(send(store, last))
        other_store.complete_upload(upload, sorted(written), len(data), ABSENT, PLAIN)
        assert hashlib.sha256(store.get(root + "a")).digest() == hashlib.sha256(data).digest()
        assert store.names(root) == ["a"]
        assert list(store.open_uploads(root + "a", 0)) == []

    def test_parts_are_copied_inside_the_store(self, store, root):
        self.needs("copy-part")
        data, parts = self.in_parts()
        source = store.put(root + "a", data)
        upload = store.open_upload(root + "b", PLAIN)
        written = store.together(store.raw.copy_part(upload, part, source.url, source.etag) for part in parts)
        store.complete_upload(upload, written, len(data), ABSENT, PLAIN)
        assert hashlib.sha256(store.get(root + "b")).digest() == hashlib.sha256(data).digest()

    def test_a_part_of_a_source_that_changed_is_not_copied(self, store, root):
        self.needs("copy-part", "source-etag")
        data, parts = self.in_parts()
        planned = store.put(root + "a", b"old")
        store.put(root + "a", data)
        with fails(Fault.PRECONDITION):
            store.copy_part(store.open_upload(root + "b", PLAIN), parts[0], planned.url, planned.etag)

    def test_an_unfinished_upload_shows_nowhere_and_harms_nothing(self, store, root):
        old = store.put(root + "old", b"old")
        uploads = [store.staged(root + name)[0] for name in ("old", "new")]
        assert (store.names(root), store.stat(root + "new")) == (["old"], None)
        for upload in uploads:
            store.abort_upload(upload)
        assert (store.names(root), store.stat(old.url).entry, store.get(old.url)) == (["old"], old, b"old")

    def test_two_uploads_to_one_target_do_not_mix(self, store, root):
        ours = store.staged(root + "a", b"ours")
        store.staged(root + "a", b"late")
        store.complete_upload(*ours, ANYTHING, PLAIN)
        assert store.get(root + "a") == b"ours"

    def test_an_upload_that_lacks_bytes_is_not_completed(self, store, root):
        self.needs("complete-size")
        upload, parts, size = store.staged(root + "a")
        with fails(Fault.UPLOAD_GONE, Fault.PERMANENT):
            store.complete_upload(upload, parts, size + 1, ANYTHING, PLAIN)
        assert store.stat(root + "a") is None

    def test_an_aborted_upload_cannot_be_completed_and_may_be_aborted_again(self, store, root):
        self.needs("abort")
        upload, parts, size = store.staged(root + "a")
        store.abort_upload(upload)
        store.abort_upload(upload)
        with fails(Fault.UPLOAD_GONE):
            store.complete_upload(upload, parts, size, ANYTHING, PLAIN)
        assert store.names(root) == []

    def test_aborting_a_completed_upload_keeps_the_object(self, store, root):
        upload, parts, size = store.staged(root + "a")
        store.complete_upload(upload, parts, size, ABSENT, PLAIN)
        store.abort_upload(upload)
        assert store.get(root + "a") == b"parts"

    def test_open_uploads_are_found_by_their_exact_target(self, store, other_store, root):
        self.needs("open-uploads")
        upload, *_ = [store.staged(root + name)[0] for name in ("a", "a.bai", "sub/a")]
        [found] = other_store.open_uploads(root + "a", 0)
        assert found.url == upload.url
        other_store.abort_upload(found)
        assert list(store.open_uploads(root + "a", 0)) == []
        assert len(store.open_uploads(root + "a.bai", 0)) == 1

    def test_uploads_from_before_a_time_are_left_out(self, store, root):
        self.needs("open-uploads", "upload-dates")
        store.staged(root + "a")
        assert len(store.open_uploads(root + "a", time.time() - 3600)) == 1
        assert list(store.open_uploads(root + "a", time.time() + 3600)) == []

    # Deleting

    def test_a_delete_takes_only_what_it_names_and_may_be_repeated(self, store, root):
        entries = [store.put(root + name) for name in ("a", "b/c", "a.bai")]
        assert store.delete(entries[:2]) == store.delete(entries[:2]) == store.delete([]) == {}
        assert store.names(root) == ["a.bai"]

    def test_an_object_that_changed_is_not_deleted_but_the_others_are(self, store, root):
        self.needs("delete-etag")
        entries = [store.put(root + name, b"old") for name in "abc"]
        store.put(root + "b", b"new")
        staying = store.delete(entries)
        assert {url: error.fault for url, error in staying.items()} == {root + "b": Fault.PRECONDITION}
        assert store.names(root) == ["b"]
