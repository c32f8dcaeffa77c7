"""Size, engine and executor never change the result."""

import contextlib
import random
import shutil

import pytest

import outhaul
from outhaul.demo import servers
from tests.support.command import Command
from tests.support.fusion_mount import playing
from tests.support.scene import IN_PARTS, MIB, Scene, counts, errors, named, publish, rows, tree

SIZES = {"empty.html": 0, "small.html": 3000, "big.html": 5 * MIB + 1}
DATA = {name: random.Random(size).randbytes(size) for name, size in SIZES.items()}
HEADERS = {
    "ContentType": "application/x-own",
    "CacheControl": "max-age=60",
    "ContentDisposition": 'attachment; filename="a b.html"',
    "ContentEncoding": "gzip",
    "ContentLanguage": "sv",
    "Metadata": {"sample": "S1"},
}
# The source's tags, the options, the tags wanted, and the headers that differ from the source's.
CASES = [
    ("", {"storage_class": "ONEZONE_IA"}, {}, {"StorageClass": "ONEZONE_IA"}),
    ("nextflow.io%2Ftemporary=true&own=1", {}, {}, {}),
    (
        "nextflow.io%2Ftemporary=true&own=1&project=old",
        {"tags": {"project": "a b+c"}, "keep_source_tags": True, "content_type": "auto"},
        {"own": "1", "project": "a b+c"},
        {"ContentType": "text/html"},
    ),
]
KEYS = [
    *(
        "plain",
        "a+b",
        "100%",
        "%2F%20",
        "q?versionId=1",
        "#1",
        "*",
        "[x]",
        "it's",
        '"q"',
        "back\\slash",
        "=,:@&;$",
    ),
    *(
        "é",
        "e\u0301",
        "日本/😀",
        "-flag",
        ".hidden",
        "<x>&amp;",
        "~",
        "{a}|^`",
        "k" * 200,
        "deep/" * 20 + "end",
    ),
]
KEYS_BEYOND_S5CMD = ["a b", " lead", "end ", "tab\t", "new\nline", "cr\r", "bell\x07"]


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    return tmp_path_factory.mktemp("mount")


@pytest.fixture
def mounted(mount):
    """`mounted(s3, "fusion")` shows both buckets in the mount, until the test ends."""

    def show(s3, engine):
        if engine != "fusion":
            return None
        shutil.rmtree(mount / "fusion", ignore_errors=True)
        fusion = stack.enter_context(playing(s3, mount / "fusion"))
        for bucket in s3.work, s3.results:
            fusion.show(bucket)
        return fusion

    with contextlib.ExitStack() as stack:
        yield show


@pytest.fixture(scope="module")
def broker(moto, programs, mount):
    """A Redis with one worker."""
    programs("s5cmd")
    commands = Command(mount)
    with servers.run_redis(programs("redis-server")) as redis:
        arguments = "--broker", redis.url, "--processes", 1, "--fusion-mount", mount / "fusion"
        arguments += "--allow", mount / "shared"
        commands.start("worker", *arguments, env=moto.env, stdout=None, stderr=None)
        yield redis.url
        commands.close()


@pytest.mark.parametrize("engine", ["native", "boto3", "s5cmd", "fusion"])
@pytest.mark.parametrize("executor", ["embedded", "celery"])
def test_bytes_headers_metadata_and_tags_are_the_same_on_every_path(
    request, moto, point_at, programs, mount, mounted, engine, executor
):
    programs("s5cmd")
    s3, where = Scene(point_at(moto)), {"engine": engine, "fusion_mount": mount / "fusion"}
    if executor == "celery":
        where["broker"] = request.getfixturevalue("broker")
    fusion = mounted(s3, engine)
    for number, (source_tags, options, tags, changed) in enumerate(CASES):
        source, target = f"{s3.W}{number}/", f"{s3.R}{number}/"
        s3.put(source, DATA, Tagging=source_tags, **HEADERS)
        result = publish(source, target, **options, **where, **IN_PARTS)
        assert (counts(result), errors(result)) == ((3, 0, 0), "")
        assert s3.read(target) == DATA
        for name in DATA:
            head = s3.client.head_object(**named(target + name))
            found = {key: head[key] for key in (*HEADERS, "StorageClass") if key in head}
            assert found == HEADERS | changed, name
            tag_set = s3.client.get_object_tagging(**named(target + name))["TagSet"]
            assert {tag["Key"]: tag["Value"] for tag in tag_set} == tags, name
        assert rows(result)["big.html"].target_etag.endswith("-2")
        assert rows(result)["small.html"].engine == (
            "native" if engine == "s5cmd" and source_tags else engine
        )
    assert engine != "fusion" or len(fusion.uploaded) >= 2 * len(CASES)


@pytest.mark.parametrize("engine", ["native", "boto3", "s5cmd", "fusion"])
def test_on_minio_every_engine_moves_the_right_bytes_to_keys_of_every_shape(
    minio, point_at, programs, mount, mounted, engine
):
    programs("s5cmd")
    s3 = Scene(point_at(minio))
    files = {key: key.encode() for key in KEYS + KEYS_BEYOND_S5CMD} | {"big +%é?": DATA["big.html"]}
    s3.put(s3.W, files)
    mounted(s3, engine)
    result = publish(s3.W, s3.R, mode="move", engine=engine, fusion_mount=mount / "fusion", **IN_PARTS)
    assert (errors(result), s3.read(s3.R), s3.read(s3.W)) == ("", files, {})
    by_engine = {row.target[len(s3.R) :] for row in result.receipt() if row.engine == engine}
    assert by_engine == set(KEYS if engine == "s5cmd" else files)


def test_a_checksum_that_minio_cannot_compute_in_parts_does_not_stop_the_copy(minio, point_at):
    s3 = Scene(point_at(minio))
    s3.put(s3.W, DATA)
    assert counts(publish(s3.W, s3.R, checksum_algorithm="SHA256", **IN_PARTS)) == (3, 0, 0)
    assert s3.read(s3.R) == DATA
    big = named(s3.R + "big.html")  # with no prefix, MinIO lists the uploads of every bucket
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=big["Bucket"], Prefix=big["Key"])


def test_a_source_on_another_endpoint_is_streamed_to_the_same_result(moto, minio, point_at):
    old, new = Scene(moto), Scene(point_at(minio))
    minio.client.create_bucket(Bucket=old.work)
    old.put(old.W, DATA, Tagging="own=1", **HEADERS)
    options = {"source_endpoint_url": moto.url, **IN_PARTS}
    assert counts(publish(old.W, old.W, **options)) == (3, 0, 0)
    assert counts(publish(old.W, old.W, **options)) == (0, 3, 0)
    assert counts(publish(old.W, new.R, mode="move", keep_source_tags=True, **options)) == (3, 0, 0)
    assert (new.read(old.W), new.read(new.R), old.read(old.W)) == (DATA, DATA, {})
    for name in DATA:
        head = new.client.head_object(**named(new.R + name))
        assert {key: head[key] for key in HEADERS} == HEADERS
        assert new.client.get_object_tagging(**named(new.R + name))["TagSet"] == [
            {"Key": "own", "Value": "1"}
        ]


def test_local_paths_are_copied_on_the_head_unless_workers_share_them(moto, point_at, broker, mount):
    s3, shared, private = Scene(point_at(moto)), mount / "shared", mount / "private"
    s3.put(s3.W, DATA)
    options = {"broker": broker, **IN_PARTS}
    # The worker may touch only the shared folder, so its refusal shows where a copy ran.
    with pytest.raises(outhaul.UnreachableError, match="this worker may not touch"):
        publish(s3.W, private, shared_path=mount, **options)
    for folder in private, shared:
        assert counts(publish(s3.W, folder, shared_path=shared, **options)) == (3, 0, 0)
        assert tree(folder) == DATA
