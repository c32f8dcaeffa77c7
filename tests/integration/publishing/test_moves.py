"""A source goes only once its target is known to hold it."""

import shutil

import pytest

from tests.support.scene import (
    IN_PARTS,
    MIB,
    WRITES,
    counts,
    errors,
    manifest,
    named,
    publish,
    resume,
    rows,
    stream,
)

DELETES = ["DeleteObject", "DeleteObjects"]


def statuses(result):
    return {name: row.status for name, row in rows(result).items()}


def test_every_copy_comes_before_one_batched_delete(s3):
    s3.configure(log=True)
    s3.seed(s3.W, {"x/one": 0, "x/two": 0, "x/big": 11 * MIB})
    result = publish(s3.W + "x", s3.R, mode="move", **IN_PARTS)
    assert statuses(result) == dict.fromkeys(("one", "two", "big"), "moved")
    assert (s3.keys(s3.W), s3.keys(s3.R)) == ([], ["x/big", "x/one", "x/two"])
    assert s3.log()[-1].operation == "DeleteObjects" and s3.count(DELETES) == 1


def test_a_source_stays_if_its_copy_fails_or_is_skipped(s3):
    s3.seed(s3.W, dict.fromkeys(("fails", "skipped", "fine"), b"new"))
    s3.seed(s3.R, {"skipped": b"old"})
    s3.fault("error", operation="CopyObject", key="run1/fails")
    result = publish(s3.W, s3.R, mode="move", overwrite="lenient")
    assert statuses(result) == {"fails": "failed", "skipped": "skipped", "fine": "moved"}
    assert s3.keys(s3.W) == ["fails", "skipped"]


@pytest.mark.parametrize("older", [b"old", b"older"])
def test_a_move_replaces_other_content_only_when_told_to(s3, older):
    s3.seed(s3.W, {"a": b"new"})
    s3.seed(s3.R, {"a": older})
    assert "--overwrite true" in errors(publish(s3.W, s3.R, mode="move"))
    assert counts(resume()) == (0, 0, 1)
    assert (s3.read(s3.W), s3.read(s3.R)) == ({"a": b"new"}, {"a": older})
    publish(s3.W, s3.R, mode="move", overwrite="standard")
    assert (s3.read(s3.W), s3.read(s3.R)) == ({}, {"a": b"new"})


@pytest.mark.parametrize("has_record", [True, False])
def test_a_move_after_a_copy_only_deletes(s3, has_record):
    s3.seed(s3.W, {"a": b"a", "big": 11 * MIB})
    publish(s3.W, s3.R, **IN_PARTS)
    if not has_record:
        shutil.rmtree(".outhaul")
    s3.clear_counts()
    assert statuses(publish(s3.W, s3.R, mode="move", **IN_PARTS)) == {"a": "moved", "big": "moved"}
    assert not s3.writes(s3.R) and not s3.keys(s3.W)


@pytest.mark.parametrize("source", ["x", "x/", "x/a"])
def test_a_finished_move_asked_for_again_is_done_while_its_target_is_right(s3, source):
    s3.seed(s3.W, {"x/a": b"a"})
    publish(s3.W + source, s3.R, mode="move")
    s3.clear_counts()
    assert statuses(publish(s3.W + source, s3.R, mode="move")) == {"a": "moved"}
    assert s3.count(WRITES) == 0
    s3.seed(s3.R, dict.fromkeys(s3.keys(s3.R), b"b"))
    assert counts(publish(s3.W + source, s3.R, mode="move")) == (0, 0, 1)


def test_a_denied_delete_reads_as_copied_and_resume_finishes_it(s3):
    s3.seed(s3.W, {"a": 1, "b": 1})
    s3.fault("error", status=403, operation=DELETES, key="ab/12cd/a")
    result = publish(s3.W, s3.R, mode="move")
    assert statuses(result) == {"a": "copied", "b": "moved"}
    assert "source left behind" in errors(result) and "source left behind" in result.warnings[0]
    s3.clear_faults()
    assert statuses(resume()) == {"a": "moved", "b": "moved"}
    assert not s3.keys(s3.W)


def test_resume_looks_at_a_target_again_before_it_deletes_the_source(s3):
    s3.seed(s3.W, {"a": b"a"})
    s3.fault("error", status=403, operation=DELETES)
    publish(s3.W, s3.R, mode="move")
    s3.clear_faults()
    s3.client.delete_object(**named(s3.R + "a"))
    assert counts(resume()) == (0, 0, 1) and s3.keys(s3.W) == ["a"]
    assert statuses(resume()) == {"a": "moved"} and s3.read(s3.R) == {"a": b"a"}


@pytest.mark.parametrize("second", ["move", "copy"])
def test_a_source_waits_for_every_transfer_of_it(s3, second):
    s3.seed(s3.W, {"a": b"a"})
    s3.fault("error", operation="CopyObject", key="run1/two")
    requests = (s3.W + "a", s3.R + "one", {"mode": "move"}), (s3.W + "a", s3.R + "two", {"mode": second})
    assert statuses(publish(manifest=manifest(*requests))) == {"one": "copied", "two": "failed"}
    assert s3.keys(s3.W) == ["a"]
    s3.clear_faults()
    resume()
    assert (s3.read(s3.W), s3.read(s3.R)) == ({}, {"one": b"a", "two": b"a"})


def test_a_source_waits_for_a_directory_above_it_that_could_not_be_listed(s3):
    s3.seed(s3.W, {"d/a": b"a"})
    s3.fault("error", operation="ListObjectsV2", prefix="run1/all/")
    publish(manifest=manifest((s3.W + "d/a", s3.R + "one", {"mode": "move"}), (s3.W + "d/", s3.R + "all/")))
    assert s3.keys(s3.W) == ["d/a"]
    s3.clear_faults()
    resume()
    assert (s3.read(s3.W), s3.read(s3.R)) == ({}, {"one": b"a", "all/a": b"a"})


def test_deletes_wait_for_the_input_to_close_and_spare_what_changed_meanwhile(s3):
    s3.seed(s3.W, dict.fromkeys(("fine", "rewritten", "replaced"), b"1"))
    with stream(mode="move") as publisher:
        assert publisher.submit(s3.W, s3.R).result().copied == 3
        assert len(s3.keys(s3.W)) == 3
        s3.seed(s3.W, {"rewritten": b"2"})
        s3.seed(s3.R, {"replaced": b"3"})
    assert statuses(publisher.result) == {"fine": "moved", "rewritten": "copied", "replaced": "failed"}
    assert s3.read(s3.W) == {"rewritten": b"2", "replaced": b"1"}


def test_input_that_ends_in_an_error_deletes_nothing_even_on_resume(s3):
    s3.seed(s3.W, {"a": 1})
    with pytest.raises(KeyError), stream(mode="move") as publisher:
        publisher.submit(s3.W, s3.R).result()
        raise KeyError
    assert "input is incomplete" in resume().error
    assert s3.keys(s3.W) == s3.keys(s3.R) == ["a"]


def test_a_stream_cannot_move_a_file_there_and_back_into_nothing(s3):
    s3.seed(s3.W, {"a": b"a"})
    with stream(mode="move", overwrite=True) as publisher:
        publisher.submit(s3.W + "a", s3.R).result()
        assert publisher.submit(s3.R + "a", s3.W).result().failed == 1
    assert s3.read(s3.R) == {"a": b"a"}
