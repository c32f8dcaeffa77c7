"""Proof without the ledger: a head that starts in an empty folder sends nothing twice, and misses nothing."""

import gzip
import os
import random
import shutil
from pathlib import Path

import pytest

from tests.support.scene import (
    IN_PARTS,
    MIB,
    WRITES,
    Scene,
    counts,
    disguise,
    flipped,
    named,
    plant,
    publish,
    rows,
    stream,
    tree,
)

FILES = {"empty": b"", "sub/a b.txt": b"small", "big": random.Random(1).randbytes(11 * MIB)}


def afresh(*arguments, **options):
    shutil.rmtree(".outhaul", ignore_errors=True)
    return publish(*arguments, **IN_PARTS | options)


def inodes(folder):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.rglob("*")}


@pytest.fixture(params=["minio", "moto", "standin", "standin under KMS"])
def store(request, point_at):
    """Its results bucket keeps versions, so that the server itself counts the writes."""
    scene = Scene(point_at(request.getfixturevalue(request.param.split()[0])))
    if "KMS" in request.param:
        for bucket in scene.work, scene.results:
            scene.configure_bucket(bucket, sse="aws:kms", kms_key_id="key")
    if "standin" in request.param:
        scene.written = lambda: sum(scene.writes(scene.R).values())
    else:
        scene.client.put_bucket_versioning(
            Bucket=scene.results, VersioningConfiguration={"Status": "Enabled"}
        )
        scene.written = lambda: len(scene.client.list_object_versions(Bucket=scene.results)["Versions"])
    return scene


def test_an_upload_is_not_repeated_and_one_changed_byte_is_noticed(store, tmp_path):
    work = plant(tmp_path / "work", FILES)
    assert afresh("work/", store.R).copied == store.written() == 3
    assert counts(afresh("work/", store.R, dry_run=True)) == counts(afresh("work/", store.R)) == (0, 3, 0)
    assert store.written() == 3
    disguise(work, ["big", "sub/a b.txt"])
    assert counts(afresh("work/", store.R)) == (2, 1, 0)
    assert store.read(store.R) == tree(work) != FILES


def test_a_download_is_not_repeated_and_one_changed_byte_is_noticed(store, tmp_path):
    plant(tmp_path / "work", FILES)
    afresh("work/", store.W, part_size=6 * MIB)  # which no tool would guess
    assert afresh(store.W, "out/").copied == 3
    before = inodes(out := tmp_path / "out")
    assert counts(afresh(store.W, "out/")) == (0, 3, 0) and inodes(out) == before
    disguise(out, ["big", "sub/a b.txt"])
    assert counts(afresh(store.W, "out/")) == (2, 1, 0) and tree(out) == FILES


def test_a_copy_is_not_repeated_with_the_records_at_the_state_url(store):
    store.put(store.W, FILES)
    route, state = (store.W, store.R), {"state_url": f"s3://{store.work}/state/"}
    assert afresh(*route, **state).copied == 3
    assert counts(afresh(*route, **state, dry_run=True)) == (0, 3, 0)
    for _ in range(2):
        again = afresh(*route, **state)
        assert (counts(again), again.jobs, store.written()) == ((0, 3, 0), 0, 3)
    store.put(store.W, {"big": flipped(FILES["big"])})
    store.put(store.R, {"sub/a b.txt": b"smaIl"})
    assert counts(afresh(*route, **state)) == (2, 1, 0)
    assert store.read(store.R) == store.read(store.W)


@pytest.mark.parametrize("sse", [None, "aws:kms"])
def test_a_copy_is_proven_by_the_checksum_that_s3_keeps(s3, sse):
    s3.seed(s3.W, FILES, checksum="CRC64NVME")
    s3.seed(s3.W, {"huge": 3000 * MIB}, checksum="CRC64NVME", parts=7)
    first = rows(afresh(s3.W, s3.R, sse=sse, multipart_threshold=8 * MIB, part_size=256 * MIB))
    assert first["huge"].source_etag != first["huge"].target_etag
    s3.clear_counts()
    assert counts(afresh(s3.W, s3.R, sse=sse)) == (0, 4, 0) and s3.count([*WRITES, "GetObject"]) == 0
    s3.seed(s3.W, {"big": flipped(FILES["big"])}, checksum="CRC64NVME")
    assert counts(afresh(s3.W, s3.R, sse=sse)) == (1, 3, 0)


@pytest.mark.parametrize("algorithm", ["SHA256", "CRC32C"])
def test_a_checksum_that_was_asked_for_is_proof_under_kms(s3, tmp_path, algorithm):
    work, options = plant(tmp_path / "work", FILES), {"sse": "aws:kms", "checksum_algorithm": algorithm}
    assert [afresh("work/", s3.R, **options).copied for _ in range(2)] == [3, 0]
    disguise(work, ["big"])
    assert afresh("work/", s3.R, **options).copied == 1


def test_another_tools_upload_is_kept_unless_it_lacks_what_was_asked_for(s3, tmp_path):
    plant(tmp_path / "work", {"a.vcf": b"a"})
    s3.put(s3.R, {"a.vcf": b"a"}, ContentType="text/x-vcard", Metadata={"mtime": "1"})
    asked = {}, {"content_type": "auto"}, {}, {"tags": {"a": "b"}}, {}
    assert [afresh("work/", s3.R, **each).copied for each in asked] == [0, 1, 0, 1, 1]
    s3.put(s3.R, {"a.vcf": b"a"}, ContentEncoding="gzip")
    assert afresh("work/", s3.R).copied == 1


@pytest.mark.parametrize("is_upload", [True, False])
def test_a_file_that_had_an_acl_is_written_again_without_it(s3, tmp_path, is_upload):
    s3.seed(s3.W, {"a": b"a"})
    source = f"{plant(tmp_path / 'work', {'a': b'a'})}/" if is_upload else s3.W
    assert [publish(source, s3.R, acl=acl).copied for acl in ("bucket-owner-full-control", None, None)] == [
        1,
        1,
        0,
    ]


def test_a_local_copy_is_compared_whole_with_its_date_and_permissions(tmp_path):
    names = "same", "flipped", "dated", "opened", "linked"
    work, out = plant(tmp_path / "work", dict.fromkeys(names, b"bytes")), tmp_path / "out"
    afresh("work/", "out/")
    disguise(out, ["flipped"])
    os.utime(out / "dated", (1, 1))
    (work / "opened").chmod(0o755)
    (out / "linked").unlink()
    os.link(work / "linked", out / "linked")
    statuses = {name: row.status for name, row in rows(afresh("work/", "out/")).items()}
    assert statuses == dict.fromkeys(names, "copied") | {"same": "skipped"} and tree(out) == tree(work)


def test_google_storage_is_proven_by_its_crc(gcs, point_at, tmp_path):
    work, there = (
        plant(tmp_path / "work", {"a": b"same", "b": b"same"}),
        f"gs://{point_at(gcs).bucket()}/out/",
    )
    assert [afresh(*route).copied for route in [("work/", there)] * 2 + [(there, "out/")] * 2] == [2, 0, 2, 0]
    disguise(work, ["a"])
    assert counts(afresh("work/", there)) == (1, 1, 0)


@pytest.fixture
def state(s3):
    """With two objects that nothing but a record can prove."""
    s3.configure_bucket(s3.results, sse="aws:kms", kms_key_id="key")
    s3.seed(s3.W, {"a": b"a", "b": b"b"})
    return f"s3://{s3.bucket('state')}/runs/"


def test_only_the_checkpoints_that_can_tell_are_read(s3, state):
    for source, target in (s3.W, s3.R), (s3.W, s3.R), (s3.W + "a", s3.R), (s3.W, s3.R[:-1] + "-other/"):
        afresh(source, target, state_url=state)

    def checkpoints_read(target):
        s3.configure(log=True)
        s3.clear_counts()
        result = afresh(s3.W, target, state_url=state)
        return result.copied, sum(each.key.endswith(".gz") for each in s3.log("GetObject"))

    assert checkpoints_read(s3.R) == (0, 2)
    assert checkpoints_read(f"s3://{s3.results}/new/") == (2, 0)


@pytest.mark.parametrize("narrower", [{"pattern": "a"}, {"overwrite": False}])
def test_a_run_that_proved_less_does_not_hide_the_one_before(s3, state, narrower):
    afresh(s3.W, s3.R, state_url=state)
    afresh(s3.W, s3.R, state_url=state, **narrower)
    assert afresh(s3.W, s3.R, state_url=state).copied == 0


def test_a_stream_and_its_records_count_too(s3, state):
    afresh(s3.W + "a", s3.R, state_url=state)
    shutil.rmtree(".outhaul")
    with stream(state_url=state) as publisher:
        publisher.submit(s3.W, s3.R)
    assert s3.writes(s3.R) == {"a": 1, "b": 1}
    assert afresh(s3.W, s3.R, state_url=state).copied == 0


def test_a_later_record_of_other_options_outweighs_this_heads_own(s3, state):
    s3.configure_bucket(s3.results, sse=None, kms_key_id=None)
    publish(s3.W, s3.R, state_url=state, tags={"for": "us"})
    publish(s3.W, s3.R, state_url=state, tags={"for": "them"}, state_dir="elsewhere")
    s3.client.delete_object(**named(s3.R + "b"))
    publish(s3.W + "a", s3.R, state_url=state, tags={"for": "us"})
    assert s3.objects(s3.R)["a"].tags == {"for": "us"}


def test_a_move_deletes_nothing_on_another_ledgers_word(s3, state):
    afresh(s3.W, s3.R, state_url=state)
    s3.clear_counts()
    assert afresh(s3.W, s3.R, state_url=state, mode="move").jobs == 1 and s3.count(bucket=s3.results) > 4


@pytest.mark.parametrize("content", [b"no gzip", gzip.compress(b"no ledger" * 999)], ids=["gzip", "ledger"])
def test_a_damaged_checkpoint_is_passed_over(s3, state, content):
    afresh(s3.W, s3.R, state_url=state)
    s3.seed(state, {"99999999-other.ledger.gz": content}, age_s=-5)
    again = afresh(s3.W, s3.R, state_url=state)
    assert counts(again) == (0, 2, 0) and "is not used as proof" in again.warnings[0]
    assert not [path for path in Path(".outhaul").glob("*.*") if path.is_dir()]


def test_a_role_that_may_not_list_the_checkpoints_still_publishes(s3, state):
    s3.fault("error", status=403, operation="ListObjectsV2", bucket=named(state)["Bucket"])
    result = afresh(s3.W, s3.R, state_url=state)
    assert result.copied == 2 and "not used as proof" in result.warnings[0]
