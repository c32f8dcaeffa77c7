"""Requests that S3 holds. Each stays held until the run has ended, and then lands."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from outhaul_core.executor import JOBS_PER_WORKER
from tests.support.scene import IN_PARTS, MIB, counts, plant, publish, rows


@pytest.fixture
def s3(s3):
    s3.configure_bucket(s3.results, versioned=True)
    s3.generate(s3.W, 40)
    s3.seed(s3.W, {"slow": 100, "big": 60 * MIB})
    yield s3
    s3.release(drop=True)


def let_losers_land(s3):
    assert s3.release() > 0
    s3.wait_until(lambda: not s3.stats().in_flight)


@pytest.mark.parametrize("landed", [False, True], ids=["on its way", "its reply"])
@pytest.mark.parametrize("replaces", [False, True], ids=["new", "replaced"])
def test_a_held_copy_holds_no_run_up_and_makes_one_version(s3, landed, replaces):
    if replaces:
        s3.seed(s3.R, {"slow": 7})
    s3.fault("stall", operation="CopyObject", key="run1/slow", times=1, landed=landed)
    result = publish(s3.W, s3.R, max_attempts=1)
    let_losers_land(s3)
    assert counts(result) == (42, 0, 0)
    assert s3.compare(s3.W, s3.R).identical
    assert set(s3.writes(s3.R).values()) == {1}
    row, there = rows(result)["slow"], s3.objects(s3.R)["slow"]
    assert (row.attempts, row.target_etag, row.target_version) == (1, there.etag, there.version)


@pytest.mark.parametrize("landed", [False, True], ids=["on its way", "its reply"])
def test_a_held_upload_holds_no_run_up_and_makes_one_version(s3, tmp_path, landed):
    files = {f"file{number}": b"%d" % number for number in range(9)}
    s3.fault("stall", operation="PutObject", times=1, landed=landed)
    result = publish(f"{plant(tmp_path / 'in', files)}/", s3.R, max_attempts=1)
    let_losers_land(s3)
    assert counts(result) == (9, 0, 0) and s3.read(s3.R) == files
    assert set(s3.writes(s3.R).values()) == {1}


def test_a_loser_undoes_no_later_run(s3):
    s3.fault("stall", operation="CopyObject", key="run1/slow", times=1)
    publish(s3.W, s3.R)
    s3.seed(f"{s3.work}/later/", {"slow": 200})
    publish(f"s3://{s3.work}/later/", s3.R)
    let_losers_land(s3)
    assert s3.objects(s3.R)["slow"].size == 200


@pytest.mark.parametrize("operation", ["HeadBucket", "ListObjectsV2", "HeadObject", "UploadPartCopy"])
def test_a_held_look_listing_or_part_holds_no_run_up(s3, operation):
    s3.fault("stall", operation=operation, times=1)
    result = publish(s3.W, s3.R, max_attempts=1, **IN_PARTS)
    let_losers_land(s3)
    assert counts(result) == (42, 0, 0)
    assert s3.compare(s3.W, s3.R).identical
    assert not s3.uploads()


def unconditional(s3):
    return "CopyObject", "slow", {"overwrite": True}


def over_its_own_bytes(s3):
    s3.clone(s3.W, s3.R)
    return "CopyObject", "slow", {"tags": {"new": "tag"}}


def from_a_source_in_parts(s3):
    s3.seed(s3.W, {"slow": 100}, parts=2)
    publish(s3.W + "slow", s3.R)
    return "CopyObject", "slow", {"tags": {"new": "tag"}}


def a_part_under_kms(s3):
    s3.configure_bucket(s3.results, sse="aws:kms")
    return "UploadPartCopy", "big", IN_PARTS


def the_opening_of_an_upload(s3):
    return "CreateMultipartUpload", "big", IN_PARTS


@pytest.mark.parametrize(
    "case",
    [unconditional, over_its_own_bytes, from_a_source_in_parts, a_part_under_kms, the_opening_of_an_upload],
)
def test_what_could_land_twice_is_not_hedged(s3, case):
    operation, name, options = case(s3)
    s3.configure(log=True)
    s3.fault("stall", operation=operation, key=f"run1/{name}", times=1)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(publish, s3.W, s3.R, **options)
        s3.wait_until(lambda: s3.stats().stalled)
        with pytest.raises(TimeoutError):
            running.result(1.5)
        let_losers_land(s3)
        assert running.result().failed == 0
    sent = [each.query.get("partNumber") for each in s3.log(operation) if each.key == f"run1/{name}"]
    assert len(sent) == len(set(sent))


def test_jobs_with_one_slow_file_each_keep_no_others_waiting(s3):
    jobs = 3 * JOBS_PER_WORKER
    s3.seed(f"{s3.work}/many/", {f"{job:02}/{file}": 1 for job in range(jobs) for file in range(10)})
    s3.fault("stall", operation="CopyObject", regex="/0$")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(publish, f"s3://{s3.work}/many/", s3.R, overwrite=True, batch_size=10)
        try:
            s3.wait_until(lambda: len(s3.keys(s3.R)) == 9 * jobs)
        finally:
            s3.clear_faults()
            s3.release()
        assert running.result().copied == 10 * jobs
