"""Stale files: removed when asked, and otherwise mentioned."""

import pytest

from tests.support.scene import counts, manifest, plant, publish, resume, stream, tree


@pytest.fixture
def s3(s3):
    s3.seed(s3.W, {"qc/a": b"a", "qc/b.log": b"b"})
    s3.seed(s3.R, dict.fromkeys(("qc/a", "qc/old", "qc/deep/old.log", "qc2/x", "beside"), b"old"), age_s=60)
    return s3


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, ["a", "b.log"]),
        ({"overwrite": False}, ["a", "b.log"]),
        ({"mode": "move", "overwrite": True}, ["a", "b.log", "deep/old.log", "old"]),
        ({"exclude": "**.log"}, ["a", "deep/old.log"]),
        ({"pattern": "**.log"}, ["a", "b.log", "old"]),
    ],
)
def test_prune_removes_only_what_the_directory_lacks_and_the_filter_takes(s3, options, left):
    result = publish(s3.W + "qc", s3.R, prune=True, **options)
    assert s3.keys(s3.R) == ["beside", *(f"qc/{key}" for key in left), "qc2/x"]
    assert result.pruned == len({"old", "deep/old.log"} - set(left))


def test_prune_spares_other_targets_the_receipt_and_newer_keys(s3):
    s3.seed(s3.R, {"qc/receipt.csv": b"old"}, age_s=60)
    s3.seed(s3.R, {"qc/newer": b"n"}, age_s=-60)
    requests = (s3.W + "qc", s3.R, {"prune": True}), (s3.W + "qc/a", s3.R + "qc/also")
    assert publish(manifest=manifest(*requests), receipt=s3.R + "qc/receipt.csv").pruned == 2
    assert s3.keys(s3.R + "qc/") == ["a", "also", "b.log", "newer", "receipt.csv"]


def test_prune_waits_for_a_run_with_no_failure(s3):
    s3.fault("error", operation="CopyObject", key="run1/qc/b.log")
    result = publish(s3.W + "qc", s3.R, prune=True)
    assert result.pruned == 0 and "nothing was pruned" in result.warnings[0]
    s3.clear_faults()
    assert resume().pruned == 2
    assert s3.keys(s3.R + "qc/") == ["a", "b.log"]


@pytest.mark.parametrize("optional", [True, False])
def test_a_source_that_is_missing_prunes_nothing(s3, optional):
    assert publish(s3.W + "typo/", s3.R, prune=True, optional=optional).pruned == 0
    assert len(s3.keys(s3.R)) == 5


@pytest.mark.parametrize("mode", ["move", "copy"])
def test_repeating_a_half_finished_move_does_not_prune_the_half_that_moved(s3, mode):
    s3.fault("error", operation="CopyObject", key="run1/qc/b.log")
    assert counts(publish(s3.W + "qc", s3.R, prune=True, mode="move", overwrite=True)) == (1, 0, 1)
    s3.clear_faults()
    result = publish(s3.W + "qc", s3.R, prune=True, mode=mode, overwrite=True)
    assert result.pruned == (2 if mode == "copy" else 0) and s3.R + "qc/a" not in "".join(result.warnings)
    assert s3.read(s3.R + "qc/").items() >= {"a": b"a", "b.log": b"b"}.items()


def test_a_stream_does_not_prune_a_folder_that_holds_a_source(s3):
    with stream() as publisher:
        publisher.submit(s3.W + "qc", s3.R, prune=True)
        publisher.submit(s3.R + "qc/old", s3.R + "saved")
    assert publisher.result.pruned == 0 and "holds the source" in publisher.result.warnings[0]


def test_a_denied_prune_is_told(s3):
    s3.fault("error", status=403, operation="DeleteObjects")
    result = publish(s3.W + "qc", s3.R, prune=True)
    assert result.pruned == 0 and "not wholly pruned" in result.warnings[0]


@pytest.mark.parametrize("options", [{}, {"overwrite": True}])
@pytest.mark.parametrize("page_entries", [1000, 2])
def test_without_prune_stale_files_stay_and_are_mentioned(s3, options, page_entries):
    s3.configure(page_entries=page_entries)
    [warning] = publish(s3.W + "qc", s3.R, **options).warnings
    assert "2 stale files" in warning and "--prune" in warning
    assert "qc/old" in s3.keys(s3.R)


def test_a_first_publish_beside_other_files_mentions_none(s3):
    assert publish(s3.W + "qc/", s3.R).warnings == ()


def test_a_local_prune_removes_links_but_not_one_that_a_target_lies_behind(tmp_path):
    plant(tmp_path / "work", {"bams/a": b"new"})
    disk = plant(tmp_path / "disk", {"a": b"older", "precious": b"p"})
    out = plant(tmp_path / "out", {"bams": "../disk", "stale": "../disk", "old": b"old"})
    assert counts(publish("work/", "out/", prune=True, state_dir="out/.state")) == (1, 0, 0)
    assert sorted(path.name for path in out.iterdir()) == [".state", "bams"]
    assert tree(disk) == {"a": b"new", "precious": b"p"}


def test_a_prune_through_a_link_spares_the_ledger(tmp_path):
    plant(tmp_path, {"work/a": b"a", "disk/old": b"old", "out": "disk"})
    for pruned in 1, 0:
        assert publish("work/", "out", prune=True, state_dir="disk/state").pruned == pruned
