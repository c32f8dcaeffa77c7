"""What becomes of a target that exists."""

import shutil

import pytest

from tests.support.scene import IN_PARTS, MIB, WRITES, counts, errors, named, publish, resume, rows

SOURCES = dict.fromkeys(("new", "same", "tagged", "same_size", "shorter"), b"right")


@pytest.mark.parametrize(
    ("overwrite", "replaced"),
    [
        ("true", {"same", "tagged", "same_size", "shorter"}),
        ("false", set()),
        (None, {"tagged", "same_size", "shorter"}),
        ("standard", {"tagged", "same_size", "shorter"}),
        ("lenient", {"shorter"}),
        ("deep", {"same_size", "shorter"}),
        ("sha256", {"same_size", "shorter"}),
    ],
)
def test_each_mode_decides_file_by_file_and_deletes_nothing(s3, overwrite, replaced):
    before = {"same": b"right", "tagged": b"right", "same_size": b"wrong", "shorter": b"r"}
    s3.seed(s3.W, SOURCES, age_s=1000)
    s3.seed(s3.R, before)
    s3.seed(s3.R, {"tagged": b"right"}, tags={"nextflow.io/temporary": "true"})
    s3.fault("error", status=403, operation=["DeleteObject", "DeleteObjects"])
    result = publish(s3.W, s3.R, overwrite=overwrite)
    assert set(s3.writes(s3.R)) == replaced | {"new"}
    assert {name for name, row in rows(result).items() if row.status == "skipped"} == before.keys() - replaced
    assert s3.read(s3.R) == before | dict.fromkeys(replaced | {"new"}, b"right")
    assert s3.count(["DeleteObject", "DeleteObjects"]) == 0


def test_a_failure_midway_leaves_each_key_old_or_new(s3):
    s3.seed(s3.W, {"a": b"new", "b": b"new", "big": 12 * MIB})
    s3.seed(s3.R, dict.fromkeys(("a", "b", "big"), b"old"))
    s3.fault("error", operation=["CopyObject", "UploadPartCopy"], prefix="run1/b")
    assert counts(publish(s3.W, s3.R, overwrite=True, **IN_PARTS)) == (1, 0, 2)
    assert s3.read(s3.R) == {"a": b"new", "b": b"old", "big": b"old"}
    assert not s3.uploads()


@pytest.mark.parametrize("page_entries", [1000, 3])
def test_publishing_again_repairs_what_is_missing_or_stale_and_no_more(s3, page_entries):
    s3.configure(page_entries=page_entries)
    s3.seed(s3.W, {f"{n:02}": b"whole" for n in range(20)})
    publish(s3.W, s3.R)
    s3.seed(s3.R, {"03": b"wh", "17": b"WHOLE"} | {f"08.{n}": 1 for n in range(7)})
    s3.seed(s3.W, {"19": b"newer"})
    s3.client.delete_object(**named(s3.R + "09"))
    s3.clear_counts()
    assert counts(publish(s3.W, s3.R)) == (4, 16, 0)
    assert set(s3.writes(s3.R)) == {"03", "09", "17", "19"}
    assert s3.compare(s3.W, s3.R).matched == 20


@pytest.mark.parametrize("overwrite", ["standard", "deep", "sha256"])
def test_a_copy_with_another_etag_than_its_source_is_not_made_twice(s3, overwrite):
    s3.seed(s3.W, {"big": 11 * MIB})
    row = rows(publish(s3.W, s3.R, **IN_PARTS))["big"]
    assert row.status == "copied" and row.source_etag != row.target_etag
    s3.clear_counts()
    assert counts(publish(s3.W, s3.R, overwrite=overwrite)) == (0, 1, 0)
    assert s3.count([*WRITES, "GetObject"]) == 0
    shutil.rmtree(".outhaul")
    assert publish(s3.W, s3.R, overwrite=overwrite).copied == (overwrite == "standard")  # it has no checksum


@pytest.mark.parametrize("overwrite", ["deep", "sha256"])
def test_stored_checksums_spare_reading_the_bytes(s3, overwrite):
    s3.configure_bucket(s3.results, sse="aws:kms", kms_key_id="key")
    s3.seed(s3.W, {"same": b"right", "other": b"right"}, checksum="SHA256")
    s3.seed(s3.R, {"same": b"right", "other": b"wrong"}, checksum="SHA256")
    assert counts(publish(s3.W, s3.R, overwrite=overwrite)) == (1, 1, 0)
    assert list(s3.writes(s3.R)) == ["other"] and s3.count("GetObject") == 0


@pytest.mark.parametrize(
    "options",
    [{"tags": {"a": "b"}}, {"content_type": "a/b"}, {"storage_class": "STANDARD_IA"}, {"sse": "aws:kms"},
     {"acl": "bucket-owner-full-control"}, {"checksum_algorithm": "SHA256"}],
    ids=lambda options: next(iter(options)),
)  # fmt: skip
def test_other_options_make_the_copy_again_and_the_same_do_not(s3, options):
    s3.seed(s3.W, {"a": b"a"})
    assert [publish(s3.W, s3.R, **each).copied for each in ({}, options, options)] == [1, 1, 0]


@pytest.mark.parametrize("overwrite", ["false", "lenient"])
def test_a_target_that_was_left_alone_is_no_proof(s3, overwrite):
    s3.seed(s3.W, {"a": b"right"})
    s3.seed(s3.R, {"a": b"wrong"})
    assert rows(publish(s3.W, s3.R, overwrite=overwrite))["a"].status == "skipped"
    assert publish(s3.W, s3.R).copied == 1
    assert s3.read(s3.R) == {"a": b"right"}


@pytest.mark.parametrize("source", ["", "a"])
def test_a_denied_look_at_the_target_is_never_taken_for_absence(s3, source):
    s3.seed(s3.W, {"a": b"new"})
    s3.seed(s3.R, {"a": b"old"})
    s3.fault("error", status=403, operation=["ListObjectsV2", "HeadObject"], bucket=s3.results)
    for result in publish(s3.W + source, s3.R, mode="move"), resume():
        assert counts(result) == (0, 0, 1) and "s3:GetObject" in errors(result)
    assert counts(publish(s3.W + source, s3.R, overwrite=False)) == (0, 1, 0)
    assert not s3.writes(s3.R) and s3.keys(s3.W) == ["a"]
    assert counts(publish(s3.W + source, s3.R)) == (1, 0, 0)
