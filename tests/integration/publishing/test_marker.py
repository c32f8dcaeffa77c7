"""`--marker`: there only while the files that it vouches for are whole."""

import json

import pytest

import outhaul
from outhaul_core.errors import UnreachableError
from tests.support.scene import IN_PARTS, MIB, WRITES, counts, manifest, plant, publish, resume, stream, tree


@pytest.fixture
def marker(s3):
    """One that an earlier run left."""
    s3.seed(s3.W, {"a": b"a", "b": b"b"})
    s3.seed(s3.R, {"_DONE": b"earlier"})
    return s3.R + "_DONE"


def test_it_goes_before_the_first_write_and_comes_after_the_last(s3, marker):
    s3.seed(s3.W, {"big": 11 * MIB})
    s3.seed(s3.R, {"stale": b"s"}, age_s=100)
    s3.configure(log=True)
    result = publish(s3.W, s3.R, marker=marker, receipt=s3.R + "receipt.csv", prune=True, **IN_PARTS)

    writes = s3.log([*WRITES, "CompleteMultipartUpload"])
    assert writes[0].operation.startswith("Delete") and writes[0].status
    assert [(each.operation, each.key) for each in writes[-2:]] == [
        ("PutObject", "run1/receipt.csv"),
        ("PutObject", "run1/_DONE"),
    ]
    assert s3.keys(s3.R) == ["_DONE", "a", "b", "big", "receipt.csv"] and result.pruned == 1
    summary = json.loads(s3.read(s3.R)["_DONE"])
    assert (summary["run"], summary["state"], summary["copied"]) == (result.run, "succeeded", 3)


def test_a_failed_run_leaves_none_and_resume_writes_it(s3, marker):
    s3.fault("error", status=403, operation="CopyObject", key="run1/b", times=1)
    assert counts(publish(s3.W, s3.R, marker=marker)) == (1, 0, 1)
    assert s3.keys(s3.R) == ["a"]
    assert counts(resume()) == (2, 0, 0)
    assert json.loads(s3.read(s3.R)["_DONE"])["copied"] == 2


def test_a_run_that_fails_before_any_copy_leaves_none(s3, marker):
    with pytest.raises(outhaul.OuthaulError):
        publish("s3://no-such-bucket/run/", s3.R, marker=marker, fail_on_error=True)
    assert s3.keys(s3.R) == []


def test_a_killed_head_leaves_none_and_resume_writes_it(s3, marker, command):
    s3.fault("stall", operation="CopyObject", key="run1/b", times=1)
    head = command.start("publish", s3.W, s3.R, "--marker", marker)
    s3.wait_until(lambda: s3.stats().stalled)
    assert "_DONE" not in s3.keys(s3.R)
    head.kill()
    head.wait()
    s3.release()
    assert "_DONE" not in s3.keys(s3.R)
    assert command("resume").code == 0 and s3.keys(s3.R) == ["_DONE", "a", "b"]


def test_a_head_that_dies_between_success_and_the_marker_still_owes_it(s3, marker, command):
    s3.fault("stall", operation="PutObject", key="run1/receipt.csv", times=1)
    head = command.start("publish", s3.W, s3.R, "--marker", marker, "--receipt", s3.R + "receipt.csv")
    s3.wait_until(lambda: s3.stats().stalled)
    head.kill()
    head.wait()
    s3.release()
    assert "_DONE" not in s3.keys(s3.R)
    assert command("resume").code == 0 and "_DONE" in s3.keys(s3.R)


def test_resuming_a_finished_run_does_not_vouch_for_a_later_failure(s3, marker):
    first = publish(s3.W, s3.R, marker=marker)
    s3.seed(s3.W, {"a": b"A", "b": b"B"})
    s3.fault("error", status=403, operation="CopyObject", key="run1/b")
    assert publish(s3.W, s3.R, marker=marker).failed == 1
    assert outhaul.resume(first.run).state == "succeeded"
    assert "_DONE" not in s3.keys(s3.R)


def test_a_refused_run_and_a_dry_run_leave_it(s3, marker):
    colliding = manifest((s3.W + "a", s3.R + "one"), (s3.W + "b", s3.R + "one"))
    assert "would both be published" in s3.refuses(manifest=colliding, marker=marker)
    assert publish(s3.W, s3.R, marker=marker, dry_run=True).copied == 2
    assert s3.read(s3.R)["_DONE"] == b"earlier"


@pytest.mark.parametrize("source", ["", "_DONE"])
def test_a_source_may_not_land_on_it(s3, marker, source):
    s3.seed(s3.W, {"_DONE": b"theirs"})
    assert "is the run's --marker" in s3.refuses(s3.W + source, s3.R, marker=marker)


def test_it_may_not_be_a_source_or_a_folder(s3, marker):
    assert "would replace the source" in s3.refuses(s3.W, s3.R, marker=s3.W + "b")
    assert "is not a file" in s3.refuses(s3.W, s3.R, marker=s3.R)
    assert "one file" in s3.refuses(s3.W, s3.R, marker=marker, receipt=marker)


def test_nothing_is_written_while_it_cannot_be_removed(s3, marker):
    s3.fault("error", status=403, operation=["DeleteObject", "DeleteObjects"])
    with pytest.raises(UnreachableError, match="the marker could not be removed"):
        publish(s3.W, s3.R, marker=marker)
    assert s3.keys(s3.R) == ["_DONE"]


def test_a_receipt_that_cannot_be_stored_keeps_it_away(s3, marker):
    s3.fault("error", status=403, operation="PutObject", key="run1/receipt.csv")
    assert publish(s3.W, s3.R, marker=marker, receipt=s3.R + "receipt.csv").state == "failed"
    assert s3.keys(s3.R) == ["a", "b"]


def test_one_that_lands_unheard_in_a_failed_run_is_taken_back(s3, marker):
    s3.fault("lost_reply", operation="PutObject", key="run1/_DONE")
    assert publish(s3.W, s3.R, marker=marker).state == "failed"
    assert s3.keys(s3.R) == ["a", "b"]


def test_of_two_runs_at_once_the_last_to_end_writes_it(s3, marker):
    with stream(marker=marker) as slow:
        slow.submit(s3.W + "a", s3.R).result()
        quick = publish(s3.W + "b", s3.R, marker=marker)
        assert f"left to run {slow.run}" in quick.warnings[0] and s3.keys(s3.R) == ["a", "b"]
    assert json.loads(s3.read(s3.R)["_DONE"])["run"] == slow.run


def test_on_a_disk(tmp_path):
    source, target = plant(tmp_path / "in", {"a": b"a"}), plant(tmp_path / "out", {"_DONE": b"earlier"})
    result = publish(f"{source}/", target, marker=target / "_DONE", prune=True)
    assert json.loads(tree(target)["_DONE"])["run"] == result.run
    (source / "broken").symlink_to("nowhere")
    assert publish(f"{source}/", target, marker=target / "_DONE").failed == 1
    assert list(tree(target)) == ["a"]
