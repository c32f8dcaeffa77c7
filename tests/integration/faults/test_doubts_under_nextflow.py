"""What a Nextflow run leaves alone, where publishDir's rules would have it replace or prune."""

import shutil

import pytest

from tests.support.nextflow.plugin import CACHED, Plugin
from tests.support.nextflow.trees import in_bucket, make, on_disk

HOUR_S = 3600


@pytest.mark.parametrize(("first", "second"), [("file", "dir"), ("dir", "file")])
def test_a_file_and_a_folder_of_one_run_never_remove_each_other(command, standin, tmp_path, first, second):
    work = make(tmp_path / "work", {"file": "a file", "dir/a": "in a folder"})
    run = Plugin(command, standin.env)
    run.answer(run.copy(work / first, tmp_path / "out/x"))
    published = on_disk(tmp_path / "out")
    run.copy(work / second, tmp_path / "out/x")

    assert run.end().outcomes == ["done", "failed"]
    assert "both a file and a folder" in run.answers[2]["error"] and on_disk(tmp_path / "out") == published


def test_a_folder_that_has_since_become_a_link_is_not_pruned_through(command, standin, tmp_path):
    work = make(tmp_path / "work", {"1/qc/a": "new", "2/qc/only": "the task's own"}, HOUR_S)
    out = make(tmp_path / "out", {"qc/stale": "old"}, HOUR_S)
    before = on_disk(work)
    run = Plugin(command, standin.env, began="9999-01-01T00:00:00")  # so that no file is spared for its date
    run.answer(run.copy(work / "1/qc", out / "qc"))
    shutil.rmtree(out / "qc")
    (out / "qc").symlink_to(work / "2/qc")

    assert run.end().outcomes == ["done"] and on_disk(work) == before


def test_a_folder_that_could_not_be_pruned_is_pruned_by_the_next_run(command, standin):
    standin.seed("work/", {"dir/a": b"new"})
    standin.seed("results/", {"dir/a": b"old", "dir/stale": b"old"}, HOUR_S)
    standin.fault("error", status=403, operation=["DeleteObject", "DeleteObjects"])
    denied = Plugin(command, standin.env)
    denied.copy("s3://work/dir", "s3://results/dir")
    assert "was not wholly pruned" in denied.end().warnings[0] and "dir/stale" in standin.keys("results")

    standin.clear_faults()
    resumed = Plugin(command, standin.env)
    resumed.copy("s3://work/dir", "s3://results/dir", **CACHED)

    assert resumed.end().outcomes == ["done"] and in_bucket(standin, "results") == {"dir/a": "new"}
