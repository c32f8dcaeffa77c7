"""Both S3 engines keep the contract, on every server that can run here."""

from typing import ClassVar

import pytest
import uvloop

from outhaul_core.errors import Fault
from outhaul_core.storage.store import ABSENT, Connection, Properties
from outhaul_core.storage.stores import Stores
from tests.support.store_contract import StoreContract, fails


class S3Contract(StoreContract):
    loop_factory = uvloop.new_event_loop
    server_name: str

    @pytest.fixture
    def server(self, request, point_at):
        return point_at(request.getfixturevalue(self.server_name))

    @pytest.fixture
    def root(self, server):
        return f"s3://{server.bucket()}/"

    @pytest.fixture(params=["native", "boto3"])
    def make_store(self, request, root):
        return lambda: Stores(Connection(), request.param).target(root)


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


class TestMinio(S3Contract):
    server_name = "minio"
    lacks: ClassVar = {
        **dict.fromkeys(
            ["copy-absent", "copy-etag", "complete-size", "delete-etag", "copy-checksum"], "MinIO ignores it"
        ),
        **dict.fromkeys(
            ["long-segment", "double-slash", "dot-segments", "leading-slash", "file-and-folder"],
            "MinIO's keys are paths on a disk",
        ),
    }

    @pytest.mark.skip(reason="MinIO ignores If-Match when the target is gone")
    def test_a_target_that_vanished_is_not_made_again(self):
        pass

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


class TestStandIn(S3Contract):
    server_name = "standin"
