"""What the contract leaves out: each cloud's own limits, the options refused, and `open_url`."""

import random
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from outhaul.demo.servers import free_port
from outhaul_core import files
from outhaul_core.errors import Fault, RequestError, UnreachableError
from outhaul_core.request import WriteOptions
from outhaul_core.storage import streaming
from outhaul_core.storage.azure import AzureStore
from outhaul_core.storage.cloud import without_secrets
from outhaul_core.storage.google import GoogleStore
from outhaul_core.storage.store import ABSENT, Connection, Part, Properties
from outhaul_core.storage.stores import refuse_unsupported
from outhaul_telemetry.nextflow.folders import FolderReader
from tests.support.emulators import azurite, gcs  # noqa: F401
from tests.support.store_contract import METADATA, PLAIN, RICH, StoreFixtures, fails


def root_on(request, scheme):
    if scheme == "file":
        return f"{request.getfixturevalue('tmp_path')}/"
    server = request.getfixturevalue({"s3": "moto", "gs": "gcs", "az": "azurite"}[scheme])
    return f"{scheme}://{request.getfixturevalue('point_at')(server).bucket()}/"


class TestGoogle(StoreFixtures):
    @pytest.fixture
    def make_store(self):
        return GoogleStore

    def test_more_parts_than_one_compose_takes_arrive_in_order_in_their_class(self, store, request):
        url, cold = root_on(request, "gs") + "a", Properties(storage_class="COLDLINE")
        upload = store.open_upload(url, cold)
        parts = [store.write_part(upload, Part(n + 1, n, 1), bytes([n])) for n in range(34)]
        store.complete_upload(upload, parts, 34, ABSENT, cold)
        assert (store.get(url), store.stat(url).storage_class) == (bytes(range(34)), "COLDLINE")
        with fails(Fault.UPLOAD_GONE):
            store.write_part(upload, Part(1, 0, 1), b"x")
        assert store.open_uploads(url, 0) == []

    def test_a_large_write_keeps_its_properties_and_its_condition(self, store, request):
        url, data = root_on(request, "gs") + "a", random.randbytes(2 << 20)
        written = store.write(url, data, ABSENT, RICH)
        info = store.stat(url)
        assert (store.get(url), info.entry.etag, info.metadata) == (data, written.etag, METADATA)
        assert info.headers["content-type"] == RICH.headers["content-type"]
        with fails(Fault.PRECONDITION):
            store.write(url, data[::-1], ABSENT, PLAIN)
        assert store.get(url) == data

    def test_a_rewrite_of_many_calls_to_another_class_keeps_metadata(self, store, request):
        source = store.put(root_on(request, "gs") + "a", bytes(350_000), RICH)
        store.copy(source.url, source.etag, source.url + "2", ABSENT, Properties(storage_class="NEARLINE"))
        info = store.stat(source.url + "2")
        assert (info.entry.size, info.metadata, info.storage_class) == (350_000, METADATA, "NEARLINE")

    @pytest.mark.parametrize(
        ("status", "fault"), {401: "unreachable", 403: "denied", 429: "throttled", 500: "transient"}.items()
    )
    def test_a_refusal_is_sorted_and_never_taken_for_absence(self, store, request, status, fault):
        with fails(fault):
            store.stat(f"{root_on(request, 'gs')}status-{status}")


class TestAzure(StoreFixtures):
    @pytest.fixture
    def make_store(self):
        return AzureStore

    def test_metadata_names_become_identifiers_and_the_tier_is_set(self, store, request):
        wanted = Properties(metadata={"s3cmd-attrs": "x", "1st": "y"}, storage_class="COOL")
        info = store.stat(store.put(root_on(request, "az") + "a", properties=wanted).url)
        assert (info.metadata, info.storage_class) == ({"s3cmd_attrs": "x", "_1st": "y"}, "COOL")

    def test_a_pending_copy_is_awaited(self, store, request, monkeypatch):
        from azure.storage.blob import BlobClient

        source = store.put(root_on(request, "az") + "a")
        start, look, states = BlobClient.start_copy_from_url, BlobClient.get_blob_properties, ["pending"] * 2

        def slow_look(blob):
            found = look(blob)
            found.copy = SimpleNamespace(
                id=found.copy.id, status=states.pop() if states else found.copy.status
            )
            return found

        monkeypatch.setattr(BlobClient, "get_blob_properties", slow_look)
        monkeypatch.setattr(
            BlobClient, "start_copy_from_url", lambda *a, **k: start(*a, **k) | {"copy_status": "pending"}
        )
        written = store.copy(source.url, source.etag, source.url + "2", ABSENT, PLAIN)
        assert states == []
        assert written.etag == store.stat(source.url + "2").entry.etag

    def test_no_account_is_unreachable(self, store):
        with fails(Fault.UNREACHABLE):
            store.check("az://container/")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.storage.blob", None)
    with pytest.raises(RequestError, match=r"pip install '\.\[azure\]'"):
        AzureStore()


def test_signatures_stay_out_of_messages():
    assert without_secrets("GET https://a.example/b?sig=XYZ or /b?sv=1&sig=XYZ").count("XYZ") == 0


@pytest.mark.parametrize(
    ("options", "honouring"),
    [
        ({"mode": "move"}, "/ gs az s3"),
        ({"tags": {"a": "b"}}, "az s3"),
        ({"tags": {"a": "é"}}, "s3"),
        ({"content_type": "auto"}, "gs az s3"),
        ({"storage_class": "nearline"}, "gs s3"),
        ({"checksum_algorithm": "SHA256"}, "/ s3"),
        ({"checksum_algorithm": "CRC32C"}, "/ s3"),
        ({"sse": "AES256"}, "s3"),
    ],
)
def test_an_option_is_refused_where_it_cannot_be_honoured(options, honouring):
    for kind, url in {"/": "/out/", "gs": "gs://b/", "az": "az://b/", "s3": "s3://b/"}.items():
        if kind in honouring.split():
            refuse_unsupported(WriteOptions(**options), url)
        else:
            with pytest.raises(RequestError, match="cannot be honoured"):
                refuse_unsupported(WriteOptions(**options), url)


@pytest.mark.parametrize("kind", ["file", "s3", "gs", "az"])
def test_a_record_is_written_whole_or_not_at_all_under_its_literal_name(request, kind):
    url = root_on(request, kind) + "new/a[1]*::b?versionId=1#c.gz"
    with files.open_url(url, "w") as file:
        file.write("é\r\nb")
    with pytest.raises(ZeroDivisionError), files.open_url(url, "wb") as file:
        file.write(b"half")
        raise ZeroDivisionError
    with files.open_url(url, "r") as file:
        assert list(file) == ["é\r\n", "b"]
    with pytest.raises(files.NoSuchFileError), files.open_url(url + "2"):
        pass


@pytest.mark.parametrize("kind", ["s3", "gs", "az"])
@pytest.mark.parametrize("size", [0, (5 << 20) + 1])
def test_a_record_of_no_part_or_of_several_comes_back_the_same(request, monkeypatch, kind, size):
    monkeypatch.setattr(streaming, "PART_BYTES", 5 << 20)
    url, content = root_on(request, kind) + "record", random.randbytes(size)
    with files.open_url(url, "wb") as file:
        file.write(content)
    with files.open_url(url) as file:
        assert file.read() == content


@pytest.mark.parametrize("mode", ["rb", "wb"])
def test_a_record_in_a_missing_bucket_is_unreachable(moto, point_at, mode):
    point_at(moto)
    with pytest.raises(UnreachableError, match="bucket"), files.open_url("s3://no-such-bucket/a", mode):
        pass


def test_a_record_behind_a_wrong_endpoint_is_not_waited_for(moto, point_at):
    point_at(moto)
    closed, began_s = Connection(endpoint_url=f"http://127.0.0.1:{free_port()}"), time.monotonic()
    with pytest.raises(UnreachableError, match="endpoint"), files.open_url("s3://bucket/a", "rb", closed):
        pass
    assert time.monotonic() - began_s < 30


@pytest.mark.parametrize("kind", ["file", "s3", "gs", "az"])
def test_a_work_directory_is_listed_and_read_alike_everywhere(request, kind):
    work = root_on(request, kind) + "work"
    with closing(FolderReader()) as folders:
        assert not folders.exists(work)
        for name in "ab/12/a?#", "ab/12/qc/b", "ab/34/c":
            folders.write(f"{work}/{name}", b"12345")
        assert folders.exists(work)
        assert folders.read(f"{work}/ab/34/c", 9) == b"12345"
        assert folders.names(f"{work}/ab", "1") == ["12"]
        assert {name: info.size for name, info in folders.tree(f"{work}/ab/12").items()} == {
            "a?#": 5,
            "qc": 0,
            "qc/b": 5,
        }
        assert folders.read(f"{work}/ab/12/a?#", 2, start=1) == b"23"
        with pytest.raises(files.NoSuchFileError):
            folders.read(f"{work}/ab/12/none", 1)
        with pytest.raises(files.NoSuchFileError):
            folders.tree(f"{work}/cd")
