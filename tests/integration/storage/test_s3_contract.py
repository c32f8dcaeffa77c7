"""Both S3 engines keep the contract, on every server that can run here."""

import random
from operator import attrgetter
from typing import ClassVar

import pytest
import uvloop

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.bodies import CHUNK_BYTES, Body
from outhaul_core.storage.store import ABSENT, ANYTHING, Connection, Part, Properties
from outhaul_core.storage.stores import Stores
from tests.support import fronts
from tests.support.repeats import repeat
from tests.support.store_contract import RICH, StoreContract, fails


def pytest_generate_tests(metafunc):
    metafunc.parametrize("engine", ["native", "boto3" if metafunc.cls is TestMinio else repeat("boto3")])


class S3Contract(StoreContract):
    loop_factory = uvloop.new_event_loop
    server_name: str

    @pytest.fixture
    def server(self, request, point_at):
        return point_at(request.getfixturevalue(self.server_name))

    @pytest.fixture
    def root(self, server):
        return f"s3://{server.bucket()}/"

    @pytest.fixture
    def make_store(self, engine, root):
        return lambda: Stores(Connection(), engine).target(root)

    def test_bytes_that_are_not_held_go_in_and_come_out(self, store, root):
        data, poured = random.Random(0).randbytes(CHUNK_BYTES + 7), bytearray()
        body = Body(len(data), lambda: iter([data[:9], memoryview(data)[9:]]))
        entry = store.put(root + "a", body)
        upload = store.open_upload(root + "b", Properties())
        part = store.write_part(upload, Part(1, 0, len(data)), body)
        store.complete_upload(upload, [part], len(data), ANYTHING, Properties())
        store.pour(entry, 3, len(data) - 5, lambda chunks: [*map(poured.extend, chunks)])
        assert poured == data[3:-2] and store.get(root + "b") == data

    def test_the_size_of_the_first_part_is_told(self, store, root):
        upload, data = store.open_upload(root + "a", Properties()), bytes(5 << 20)
        parts = [store.write_part(upload, Part(1, 0, len(data)), data)]
        parts.append(store.write_part(upload, Part(2, len(data), 1), b"1"))
        written = store.complete_upload(upload, parts, len(data) + 1, ANYTHING, Properties())
        is_told = not isinstance(self, FilesContract)
        assert store.first_part_size(root + "a", written.etag) == (len(data) if is_told else None)
        if is_told:
            with fails(Fault.PRECONDITION):
                store.first_part_size(root + "a", "0" * 32 + "-2")

    def test_a_fetch_tells_all_that_a_copy_carries_over(self, store, root):
        entry = store.put(root + "a", b"data", RICH)
        data, info = store.fetch(entry)
        carried = attrgetter("entry", "headers", "metadata", "version")
        assert (carried(info), data) == (carried(store.stat(entry.url)), b"data")


class TestMoto(S3Contract):
    server_name = "moto"
    lacks: ClassVar = {
        **dict.fromkeys(
            ["copy-absent", "copy-etag", "source-etag", "complete-etag", "complete-size"], "moto ignores it"
        ),
        "newline": "moto answers 404",
        "control": "moto answers 500 to an upload",
        "abort": "moto does not answer NoSuchUpload to completing one",
        "paging": "moto is too slow",
        "one-winner": "moto checks and writes in two steps",
        "upload-dates": "moto dates every upload in 2010",
    }


PATHS = ["long-segment", "double-slash", "dot-segments", "leading-slash", "file-and-folder"]
ON_MINIOS_DISK = dict.fromkeys(PATHS, "MinIO's keys are paths on a disk")


def ignored_by(server, *abilities):
    return dict.fromkeys(abilities, f"{server} ignores it")


class TestMinio(S3Contract):
    server_name = "minio"
    lacks: ClassVar = ON_MINIOS_DISK | ignored_by(
        "MinIO", "copy-absent", "copy-etag", "vanished", "complete-size", "delete-etag", "copy-checksum"
    )

    @pytest.mark.parametrize("value", ["Zoë  样本", "=?UTF-8?Q?Zo=C3=AB?="])
    def test_metadata_beyond_ascii_survives_a_copy_in_parts(self, store, root, value):
        source = store.put(root + "a", properties=Properties(headers={}, metadata={"who": value}))
        info = store.stat(source.url)
        properties = Properties(headers=info.headers, metadata=info.metadata)
        store.complete_upload(*store.staged(root + "b", b"data", properties), ABSENT, properties)
        assert store.stat(root + "b").metadata == info.metadata == {"who": value}

    @pytest.mark.parametrize("algorithm", ["CRC32", "CRC32C", "SHA1", "SHA256"])
    def test_an_upload_has_the_checksum_that_was_asked_for(self, store, root, algorithm):
        properties = Properties(checksum_algorithm=algorithm)
        store.complete_upload(*store.staged(root + "a", b"data", properties), ABSENT, properties)
        assert store.stat(root + "a", checksum=True).checksum.startswith(algorithm + ":")

    @pytest.mark.parametrize("algorithm", ["CRC32", "SHA256"])
    def test_a_copy_in_parts_begins_again_without_the_checksum_that_is_refused(self, store, root, algorithm):
        data, parts = self.in_parts()
        source, properties = store.put(root + "a", data), Properties(checksum_algorithm=algorithm)
        with fails(Fault.UPLOAD_GONE):
            store.copy_part(store.open_upload(root + "b", properties), parts[0], source.url, source.etag)
        assert store.open_uploads(root + "b", 0) == []
        upload = store.open_upload(root + "b", properties)
        written = [store.copy_part(upload, part, source.url, source.etag) for part in parts]
        store.complete_upload(upload, written, len(data), ABSENT, properties)
        assert store.get(root + "b") == data


@pytest.mark.usefixtures("warnings")
class FilesContract(S3Contract):
    """For a store that keeps objects as files."""

    def test_a_key_that_the_store_renames_is_not_taken_for_written(self, store, root):
        with pytest.raises(StoreError, match="keeps it under another name"):
            store.put(root + "a//b")

    def test_an_upload_that_lacks_bytes_is_not_taken_for_completed(self, store, root):
        upload, parts, size = store.staged(root + "a")
        with pytest.raises(StoreError, match="made an object of 5 bytes, and not 6"):
            store.complete_upload(upload, parts, size + 1, ANYTHING, Properties())


class TestRclone(FilesContract):
    server_name = "rclone_s3"
    lacks: ClassVar = {
        **dict.fromkeys([*PATHS, "trailing-slash"], "rclone's keys are paths on a disk"),
        **ignored_by("rclone", "tags", "replace-headers", "write-checksum", "copy-checksum", "complete-size"),
        "stored-checksum": "rclone's is only an echo",
        "copy-part": "rclone takes it for an empty part",
        "key-order": "rclone lists by date",
        "one-winner": "a look and a write are two steps",
    }


class TestSeaweedFs(FilesContract):
    server_name = "seaweedfs"
    lacks: ClassVar = {
        **dict.fromkeys([*PATHS, "backslash", "key-order"], "SeaweedFS's keys are paths"),
        **ignored_by("SeaweedFS", "write-checksum", "copy-checksum", "stored-checksum", "complete-size"),
        "buckets": "a write makes the bucket",
        "upload-dates": "SeaweedFS gives none",
    }


@pytest.mark.usefixtures("warnings")
class FrontContract(S3Contract):
    """MinIO is behind each front. Where a front refuses a condition, outhaul's look keeps it instead."""

    front: type[fronts.Front]
    BEHIND = TestMinio.lacks | {"paging": "MinIO's own pages are tested"}
    LOOKING: ClassVar = {
        **{name: why for name, why in BEHIND.items() if name not in ("copy-absent", "copy-etag", "vanished")},
        "one-winner": "a look and a write are two steps",
    }

    @pytest.fixture
    def server(self, minio, point_at):
        with self.front(minio).running() as front:
            yield point_at(front)


class TestR2(FrontContract):
    front = fronts.R2
    lacks = FrontContract.BEHIND | {"tags": "R2 has none"}


class TestB2(FrontContract):
    front = fronts.B2
    lacks = FrontContract.LOOKING | dict.fromkeys(["tags", "stored-checksum"], "B2 refuses it")


class TestStorj(FrontContract):
    front = fronts.Storj
    lacks = FrontContract.BEHIND | {"copy-part": "Storj refuses it"}


class TestGoogle(FrontContract):
    front = fronts.Google
    lacks = FrontContract.LOOKING | dict.fromkeys(["tags", "copy-part"], "Google refuses it")


class TestStandIn(S3Contract):
    server_name = "standin"
