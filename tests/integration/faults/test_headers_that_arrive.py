"""A target has its source's headers, and a local file's has a type that suits its name."""

import pytest

from outhaul_core.request import WriteOptions
from outhaul_core.storage.store import Entry, ObjectInfo
from outhaul_workers.execution import properties
from tests.support.fusion_mount import playing
from tests.support.scene import IN_PARTS, MIB, Scene, counts, named, plant, publish, rows

REDIRECT = "x-amz-website-redirect-location"
LARGE = bytes(5 * MIB + 1)


@pytest.fixture(autouse=True)
def _ledger_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("options", [{}, {"content_type": "text/x-own", "engine": "boto3"}])
def test_a_redirect_is_sent_with_a_whole_write_and_with_parts(moto, standin, point_at, options):
    old, new = Scene(moto), Scene(point_at(standin))
    old.put(old.W, {"small": b"", "large": LARGE}, WebsiteRedirectLocation="/v2/a%20b.html")
    standin.configure(log=True)
    assert counts(publish(old.W, new.R, source_endpoint_url=moto.url, **IN_PARTS, **options)) == (2, 0, 0)
    sent = {
        each.operation: each.headers.get(REDIRECT)
        for each in standin.log(("PutObject", "CreateMultipartUpload"))
    }
    assert sent == dict.fromkeys(("PutObject", "CreateMultipartUpload"), "/v2/a%20b.html")


@pytest.mark.parametrize(("size", "options"), [(0, {}), (9, {"content_type": "a/b"}), (len(LARGE), IN_PARTS)])
def test_a_redirect_survives_a_move_inside_amazon_s3(standin, point_at, size, options):
    s3 = Scene(point_at(standin))
    s3.put(s3.W, {"page": bytes(size)}, WebsiteRedirectLocation="/v2/", CacheControl="no-cache")
    assert counts(publish(s3.W, s3.R, mode="move", **options)) == (1, 0, 0)
    head = s3.client.head_object(**named(s3.R + "page"))
    assert (head["WebsiteRedirectLocation"], head["CacheControl"]) == ("/v2/", "no-cache")


@pytest.mark.parametrize(("engine", "copier"), [("fusion", "fusion"), ("s5cmd", "native")])
def test_a_redirect_survives_a_move_by_another_engine(moto, point_at, programs, tmp_path, engine, copier):
    programs("s5cmd")
    s3 = Scene(point_at(moto))
    s3.put(s3.W, {"page": b"moved"}, WebsiteRedirectLocation="/v2/")
    with playing(s3, tmp_path / "fusion") as mount:
        mount.show(s3.work), mount.show(s3.results)
        result = publish(s3.W, s3.R, mode="move", engine=engine, fusion_mount=mount.path)
    assert s3.client.head_object(**named(s3.R + "page")).get("WebsiteRedirectLocation") == "/v2/"
    assert rows(result)["page"].engine == copier


def test_a_target_that_lacks_the_redirect_is_not_taken_for_its_source(moto, point_at):
    s3 = Scene(point_at(moto))
    s3.put(s3.W, {"page": b"same"}, WebsiteRedirectLocation="/v2/")
    s3.put(s3.R, {"page": b"same"})
    assert counts(publish(s3.W, s3.R)) == (1, 0, 0)
    assert s3.client.head_object(**named(s3.R + "page"))["WebsiteRedirectLocation"] == "/v2/"


@pytest.mark.parametrize(("scheme", "is_right"), [("s3", False), ("gs", True), ("az", True)])
def test_a_header_is_missed_only_where_it_could_be_kept(scheme, is_right):
    source = ObjectInfo(Entry("s3://work/page", 0, "e", ""), {REDIRECT: "/v2/", "expires": "0"})
    target = ObjectInfo(Entry(f"{scheme}://results/page", 0, "e", ""))
    assert properties.looks_right(target, {}, properties.spelled_out(WriteOptions(), source, {})) is is_right


def test_an_upload_gets_a_type_from_its_name_unless_one_is_given(minio, point_at, tmp_path):
    s3 = Scene(point_at(minio))
    types = {
        "report.html": "text/html",
        "large.HTML": "text/html",
        "plot.svg": "image/svg+xml",
        "page.html.gz": "application/gzip",
        "s1.bam": "binary/octet-stream",
    }
    files = dict.fromkeys(types, b"x") | {"large.HTML": LARGE, "plot.svg": "../blob"}
    folder = f"{plant(plant(tmp_path, {'blob': b'x'}) / 'work', files)}/"

    def published(**options):
        assert counts(publish(folder, s3.R, **IN_PARTS, **options)) == (5, 0, 0)
        heads = {name: s3.client.head_object(**named(s3.R + name)) for name in types}
        assert not any("ContentEncoding" in head for head in heads.values())
        return {name: head["ContentType"] for name, head in heads.items()}

    assert published() == types
    assert published(content_type="text/x-own") == dict.fromkeys(types, "text/x-own")


def test_an_object_keeps_its_own_type_whatever_its_name(minio, point_at):
    s3 = Scene(point_at(minio))
    s3.put(s3.W, {"small.html": b"x", "large.html": LARGE}, ContentType="binary/octet-stream")
    assert counts(publish(s3.W, s3.R, **IN_PARTS)) == (2, 0, 0)
    for name in "small.html", "large.html":
        assert s3.client.head_object(**named(s3.R + name))["ContentType"] == "binary/octet-stream"
