"""Large objects, many objects, and what a run reports of them."""

import time

import pytest

import outhaul
from outhaul_publisher.scheduling.multipart import PartRule, cut
from tests.support.scene import GIB, MIB, counts, publish, rows, stream


@pytest.mark.parametrize("threshold", ["64 MB", "5 GB"])
def test_objects_around_5_gib_are_copied_on_the_server(s3, threshold):
    s3.seed(s3.W, {"at": 5 * GIB, "past": 5 * GIB + 1, "more": 6_300_000_000})
    receipt = rows(publish(s3.W, s3.R, multipart_threshold=threshold))
    assert s3.compare(s3.W, s3.R).identical and s3.count("GetObject") == 0
    assert "-" in receipt["past"].target_etag and ("-" in receipt["at"].target_etag) == (threshold == "64 MB")


@pytest.mark.parametrize("size", [2 << 40, 10_000 * 100 * MIB, 10_000 * 100 * MIB + 1, 10_000 * 5 * GIB])
@pytest.mark.parametrize("fixed", [None, 100 * MIB])
def test_parts_grow_so_that_there_are_at_most_ten_thousand(size, fixed):
    parts = cut(size, PartRule(fixed_size=fixed).part_size("s3://a/k", "s3://b/k", size, workers=4))
    assert len(parts) <= 10_000 and sum(part.size for part in parts) == size
    assert all(5 * MIB <= part.size <= 5 * GIB for part in parts[:-1])


def test_a_terabyte_is_aborted_when_it_gives_up_and_arrives_when_it_can(s3):
    s3.seed(s3.W, {"huge": 1_200_000_000_000})
    s3.fault("error", code="InvalidRequest", status=400, operation="UploadPartCopy", after=300)
    assert counts(publish(s3.W, s3.R)) == (0, 0, 1) and not s3.uploads()
    s3.clear_faults()
    assert counts(publish(s3.W, s3.R)) == (1, 0, 0) and s3.compare(s3.W, s3.R).identical
    assert s3.count("GetObject") == 0


def test_one_tasks_files_spread_over_many_jobs_within_the_pool(s3):
    s3.generate(s3.W + "t1/", 3250)
    s3.generate(s3.W + "t2/", 3250)
    s3.fault("delay", seconds=0.05, operation="CopyObject")
    result = publish([s3.W + "t1", s3.W + "t2"], s3.R, processes=1)
    assert len({row.job for row in result.receipt() if "/t1/" in row.source}) > 1
    assert s3.compare(s3.W, s3.R).identical and s3.stats().peak_in_flight <= 1024


def test_max_rate_holds_the_copies_of_all_jobs_together(s3):
    s3.generate(s3.W, 300)
    s3.configure(log=True)
    began = time.time()
    assert counts(publish(s3.W, s3.R, max_rate=500, batch_size=20)) == (300, 0, 0)
    arrivals = [copy.time - began for copy in s3.log("CopyObject")]
    # Only a floor, which a slow machine cannot break. Timers may be a millisecond early.
    assert all(arrival >= earlier / 500 - 0.01 for earlier, arrival in enumerate(arrivals))


def test_submitting_30_tb_waits_for_no_copy(s3):
    s3.seed(s3.W, {f"{n}.bam": 1 << 40 for n in range(30)})
    s3.fault("stall", operation="CreateMultipartUpload")
    with stream() as publisher:
        futures = [publisher.submit(s3.W + key, s3.R) for key in s3.keys(s3.W)]
        s3.wait_until(lambda: s3.stats().stalled)
        assert not any(future.done() for future in futures)
        s3.clear_faults()
        s3.fault("error", code="InvalidRequest", status=400, operation="CreateMultipartUpload")
        s3.release(drop=True)
    assert s3.count("GetObject") == 0 and not s3.uploads()


def test_a_part_filled_batch_is_sent_before_the_wait_returns(s3):
    s3.seed(s3.W, dict.fromkeys("abcdefg", 1))
    with stream(batch_size=50, batch_wait="1h") as publisher:
        futures = [publisher.submit(s3.W + key, s3.R) for key in "abcdefg"]
    assert s3.compare(s3.W, s3.R).identical
    assert [future.result(timeout=0).copied for future in futures] == [1] * 7


def test_counts_receipt_trace_and_status_agree(s3):
    s3.seed(s3.W, dict.fromkeys("abcdefghij", 10))
    s3.seed(s3.R, dict.fromkeys("ab", 1))
    s3.fault("error", operation="CopyObject", key="run1/j")
    with pytest.raises(outhaul.PublishError, match="12cd/j") as failure:
        publish(s3.W, s3.R, overwrite=False, fail_on_error=True)
    result = failure.value.result
    assert (result.state, counts(result), result.bytes) == ("failed", (7, 2, 1), 70)
    assert [row.status for row in rows(result).values()] == ["skipped"] * 2 + ["copied"] * 7 + ["failed"]
    assert rows(result)["j"].target_etag is None
    assert [sum(record.features[name] for record in result.trace()) for name in ("files", "failed")] == [8, 1]
