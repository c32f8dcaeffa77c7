"""What becomes of a target that is there already, or that several outputs want."""

import os
import random
import time

import pytest

from tests.support.nextflow.plugin import CACHED, Plugin
from tests.support.nextflow.trees import EMPTY_FOLDER, in_bucket, make, on_disk

HOUR_S = 3600


def next_second():
    """A run spares what changed in the second in which it began."""
    time.sleep(1.01 - time.time() % 1)


def test_the_output_handed_over_last_wins_even_if_an_earlier_one_is_slow(plugin, standin, command):
    standin.seed("work/", {"1": b"first", "2": b"second", "3": b"third"})
    standin.configure_bucket("results")
    standin.fault("stall", operation="CopyObject", source="1")
    run = plugin()
    run.copy("s3://work/1", "s3://results/versions.yml")
    standin.wait_until(lambda: standin.stats().stalled)
    run.copy("s3://work/2", "s3://results/versions.yml")
    run.copy("s3://work/3", "s3://results/versions.yml")
    assert run.answer(run.copy("s3://work/2", "s3://results/other")) == "done"
    assert run.outcomes[:3] == [None] * 3
    standin.release()

    assert run.end().outcomes == ["done"] * 4
    assert in_bucket(standin, "results") == {"versions.yml": "third", "other": "second"}
    assert [text.partition(",")[0] for text in run.warnings] == ["1 target had more than one source"]
    rivals = [row for row in command("receipt").rows if row["target"].endswith(".yml")]
    assert {row["source"]: row["status"] for row in rivals} == {
        "s3://work/1": "skipped",
        "s3://work/2": "skipped",
        "s3://work/3": "copied",
    }
    assert command("verify").code == 0


def test_one_output_handed_over_twice_is_copied_once_and_is_no_cause_for_a_warning(plugin, standin):
    standin.seed("work/", {"a": b"a"})
    standin.configure_bucket("results")
    run = plugin()
    for _ in range(3):
        run.copy("s3://work/a", "s3://results/a")

    assert (run.end().outcomes, run.warnings, standin.writes("results")) == (["done"] * 3, [], {"a": 1})


def test_a_rival_that_fails_is_told_so_and_leaves_the_other_in_place(plugin, standin):
    standin.seed("work/", {"a": b"a", "denied": b"d"})
    standin.configure_bucket("results")
    standin.fault("error", status=403, operation="CopyObject", source="denied")
    run = plugin()
    run.answer(run.copy("s3://work/denied", "s3://results/x"))
    run.answer(run.copy("s3://work/a", "s3://results/x", overwrite=False))
    run.answer(run.copy("s3://work/gone", "s3://results/x"))

    assert run.end().outcomes == ["failed", "done", "failed"]
    assert in_bucket(standin, "results") == {"x": "a"}


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_rivals_ends_as_if_each_were_copied_in_turn(plugin, standin, seed):
    chance, names = random.Random(seed), [f"d{n // 3}/f{n % 3}" for n in range(9)]
    expected = dict.fromkeys(chance.sample(names, 3), "old")
    standin.seed("results/", dict.fromkeys(expected, b"old"))
    standin.fault("delay", operation="CopyObject", seconds=0.05, probability=0.3, seed=seed)
    run = plugin(flags={"batch_size": "2"}).ready()
    for task in range(60):
        name, replaces = chance.choice(names), chance.random() < 0.6
        output = chance.choice([name, name[:2]])
        files = {each for each in [name, *chance.sample(names, 4)] if each.startswith(output)}
        standin.seed(f"work/{task}/", dict.fromkeys(files, str(task).encode()))
        number = run.copy(f"s3://work/{task}/{output}", f"s3://results/{output}", overwrite=replaces)
        made = dict.fromkeys(files, str(task))
        expected = expected | made if replaces else made | expected
        if chance.random() < 0.1:
            run.answer(number)

    assert set(run.end().outcomes) == {"done"}
    found = in_bucket(standin, "results")
    # An old file in a directory that was replaced may have been pruned.
    assert found | {name: text for name, text in expected.items() if text == "old"} == expected


def test_a_directory_replaces_an_earlier_one_but_for_what_this_run_put_there(plugin, tmp_path):
    old = {"qc/a": "old", "qc/stale": "old", "qc/gone/deep": "old", "qc/hollow": EMPTY_FOLDER, "qc2/x": "old"}
    out = make(tmp_path / "out", old | {"qc/kept": "old", "qc/index.csv": "old"}, HOUR_S)
    work = make(tmp_path / "work", {"1/qc/a": "1", "1/qc/empty": EMPTY_FOLDER, "2/qc/b": "2", "3/c": "3"})
    elsewhere = make(tmp_path / "elsewhere", {"moved": "by a script"}, HOUR_S)
    next_second()
    run = plugin()
    run.copy(work / "3/c", out / "qc/c")
    run.copy(work / "3/c", out / "qc/kept", **CACHED)
    run.send("published", target=str(out / "qc/index.csv"))
    make(out, {"qc/collected": "by collectFile"})
    (elsewhere / "moved").rename(out / "qc/moved")
    run.copy(work / "1/qc", out / "qc")
    run.copy(work / "2/qc", out / "qc")

    assert set(run.end().outcomes) == {"done"}
    assert on_disk(out) == {
        "qc/a": "1",
        "qc/b": "2",
        "qc/c": "3",
        "qc/empty": EMPTY_FOLDER,
        "qc2/x": "old",
        "qc/kept": "old",
        "qc/index.csv": "old",
        "qc/collected": "by collectFile",
        "qc/moved": "by a script",
    }


def test_on_s3_a_directory_is_replaced_where_a_key_collides_and_merged_elsewhere(plugin, standin):
    standin.seed("work/", {"a/new": b"new", "b/new": b"new"})
    standin.seed("results/", dict.fromkeys(["a/new", "a/stale", "a-sibling", "b/other"], b"old"), HOUR_S)
    run = plugin().ready()
    standin.seed("results/", {"a/meanwhile": b"by a script"})
    run.copy("s3://work/a", "s3://results/a")
    run.copy("s3://work/b/", "s3://results/b/")

    assert "1 pruned" in run.end().ending["summary"]
    assert standin.keys("results") == ["a-sibling", "a/meanwhile", "a/new", "b/new", "b/other"]


def test_an_empty_directory_is_published(plugin, standin, tmp_path):
    work = make(tmp_path / "work", {"empty": EMPTY_FOLDER})
    standin.seed("work/", {"empty/": b""})
    standin.configure_bucket("results")
    run = plugin()
    for name, source in ("up", work / "empty"), ("over", "s3://work/empty"):
        run.copy(source, f"s3://results/{name}")
        run.copy(source, tmp_path / "out" / name)

    assert run.end().outcomes == ["done"] * 4
    assert standin.keys("results") == ["over/", "up/"]
    assert on_disk(tmp_path / "out") == {"up": EMPTY_FOLDER, "over": EMPTY_FOLDER}


def test_a_link_at_a_target_is_replaced_and_never_written_or_pruned_through(plugin, tmp_path):
    before = {"a": "old", "dir/b": "old", "dir/stale": "old", "inner/c": "old", "inner/stale": "old"}
    older, out = make(tmp_path / "older", before, HOUR_S), make(tmp_path / "out", {"real": EMPTY_FOLDER})
    for link, to in {"a": "a", "dir": "dir", "real/inner": "inner", "dangling": "no", "kept": "dir"}.items():
        (out / link).symlink_to(older / to)
    work = make(tmp_path / "work", {"a": "new", "dir/b": "new", "real/inner/c": "new"})
    next_second()
    run = plugin()
    for name in "a", "dir", "real":
        run.copy(work / name, out / name)
    run.copy(work / "a", out / "dangling")
    run.copy(work / "dir", out / "kept", **CACHED)

    assert run.end().outcomes == ["done"] * 4 + ["left"]
    assert on_disk(out) == on_disk(work) | {"dangling": "new", "kept": f"-> {older / 'dir'}"}
    assert on_disk(older) == before


def test_a_file_replaces_a_folder_and_a_folder_a_file(plugin, tmp_path):
    out = make(tmp_path / "out", {"a/x": "old", "b": "old", "c/d/x": "old", "c/e": "old"}, HOUR_S)
    work = make(tmp_path / "work", {"a": "new", "b/x": "new", "c/d": "new", "c/e/x": "new"})
    run = plugin()
    for name in "abc":
        run.copy(work / name, out / name)

    assert run.end().outcomes == ["done"] * 3
    assert on_disk(out) == on_disk(work)


def test_on_s3_too_a_file_replaces_a_folder_and_a_folder_a_file(plugin, standin, tmp_path):
    new = {"file": "new", "dir/x": "new"}
    make(tmp_path / "work", new)
    standin.seed("work/", dict.fromkeys(new, b"new"))
    for way in "up", "over", "kept":
        standin.seed(f"results/{way}/", dict.fromkeys(["file/x", "dir", "dir2", "file2/x"], b"old"), HOUR_S)
    run = plugin()
    for name in "file", "dir":
        run.copy(tmp_path / "work" / name, f"s3://results/up/{name}")
        run.copy(f"s3://work/{name}", f"s3://results/over/{name}")
        run.copy(f"s3://work/{name}", f"s3://results/kept/{name}", overwrite=False)

    assert run.end().outcomes == ["done"] * 6
    for way in "up", "over":
        assert in_bucket(standin, "results", f"{way}/") == new | {"dir2": "old", "file2/x": "old"}
    assert {"file/x", "dir"} < set(standin.keys("results/kept/"))


def test_a_directory_is_not_left_hidden_behind_an_old_file_on_minio(command, minio, tmp_path):
    bucket, work = minio.bucket(), make(tmp_path / "work", {"dir/x": "new"})
    minio.client.put_object(Bucket=bucket, Key="dir", Body=b"old")
    next_second()
    run = Plugin(command, minio.env)
    run.copy(work / "dir", f"s3://{bucket}/dir")

    assert (run.end().outcomes, in_bucket(minio, bucket)) == (["done"], {"dir/x": "new"})


def test_a_folder_that_holds_the_work_directory_is_never_removed(plugin, tmp_path):
    out = make(tmp_path / "out", {"work/ab/a": "only copy", "work/ab/dir/b": "b"}, HOUR_S)
    next_second()
    run = plugin()
    run.copy(out / "work/ab/a", out / "work")
    run.copy(out / "work/ab/dir", out)

    assert run.end().outcomes == ["failed", "done"]
    assert on_disk(out) == {"work/ab/a": "only copy", "work/ab/dir/b": "b", "b": "b"}


@pytest.mark.parametrize("stop", ["signal", "failed task", "bridge killed", "failed copy"])
def test_what_a_stopped_run_owed_is_done_when_its_task_is_cached(plugin, standin, stop):
    standin.seed("work/", {"a": b"new", "dir/b": b"new", "dir/c": b"new", "kept": b"new"})
    standin.seed("results/", dict.fromkeys(["a", "dir/b", "dir/c", "dir/stale", "kept"], b"old"), HOUR_S)
    fault = {"kind": "error", "status": 403} if "failed" in stop else {"kind": "stall"}
    rule = standin.fault(operation="CopyObject", regex="^(a|dir/c)$", **fault)
    stopped = plugin()
    for name in "a", "dir":
        stopped.copy(f"s3://work/{name}", f"s3://results/{name}")
    standin.wait_until(lambda: standin.hits(rule) >= 2)
    if stop == "bridge killed":
        stopped.kill_bridge()
    else:
        stopped.end({"signal": "stop", "failed task": "failed", "failed copy": "succeeded"}[stop])
    standin.clear_faults()
    standin.release(drop=True)
    assert "dir/stale" in standin.keys("results")
    plugin().end("failed")  # a run between them, which never gets to the task, forgives nothing

    resumed = plugin()
    for name in "a", "dir", "kept":
        resumed.copy(f"s3://work/{name}", f"s3://results/{name}", **CACHED)

    assert resumed.end().outcomes == ["done"] * 3
    assert in_bucket(standin, "results") == {"a": "new", "dir/b": "new", "dir/c": "new", "kept": "old"}


def test_a_debt_is_paid_once(plugin, standin):
    standin.seed("work/", {"dir/a": b"new"})
    standin.seed("results/", {"dir/a": b"old", "dir/stale": b"old"}, HOUR_S)
    failed = plugin()
    failed.copy("s3://work/dir", "s3://results/dir")
    failed.end("failed")
    assert in_bucket(standin, "results") == {"dir/a": "new", "dir/stale": "old"}

    for expected in {"dir/a": "new"}, {"dir/a": "edited", "dir/notes": "edited"}:
        resumed = plugin()
        resumed.copy("s3://work/dir", "s3://results/dir", **CACHED)
        resumed.end()
        assert in_bucket(standin, "results") == expected
        standin.seed("results/", {"dir/a": b"edited", "dir/notes": b"edited"}, HOUR_S)


def test_a_cached_directory_is_filled_in_and_its_doubtful_files_are_named(plugin, tmp_path):
    work = make(tmp_path / "work", dict.fromkeys(["d/absent", "d/cut", "d/older", "d/fine"], "whole"), 60)
    out = make(tmp_path / "out", {"d/cut": "wh", "d/fine": "whole", "d/extra": "mine"})
    make(out, {"d/older": "older"}, HOUR_S)
    before = on_disk(out)
    run = plugin()
    run.copy(work / "d", out / "d", **CACHED)

    assert run.end().outcomes == ["done"]
    assert on_disk(out) == before | {"d/absent": "whole"}
    [warning] = run.warnings
    assert f": {out}/d/cut, {out}/d/older;" in warning


@pytest.mark.parametrize(
    ("overwrite", "replaced"),
    [
        (True, "same-size longer renamed"),
        (False, ""),
        ("standard", "same-size longer renamed"),
        ("false", "same-size longer renamed"),  # as text, Nextflow takes it for `standard`
        ("lenient", "longer renamed"),
        ("deep", "same-size longer renamed"),
        ("SHA256", "same-size longer renamed"),
    ],
)
def test_overwrite_means_what_it_does_to_nextflow(plugin, tmp_path, overwrite, replaced):
    out = make(tmp_path / "out", {"same-size": "old", "longer": "older", "renamed": "old"}, HOUR_S)
    work = make(tmp_path / "work", dict.fromkeys(["same-size", "longer", "other"], "new"))
    run = plugin()
    for source, target in ("same-size", "same-size"), ("longer", "longer"), ("other", "renamed"):
        run.copy(work / source, out / target, overwrite=overwrite)

    assert (run.end().outcomes, run.warnings) == (["done"] * 3, [])
    assert {name for name, text in on_disk(out).items() if text == "new"} == set(replaced.split())


def test_what_outhaul_does_not_do_is_left_to_nextflow_and_counted(plugin, tmp_path):
    work = make(tmp_path / "work", {"a": "a", "dir/b": "b"})
    out = make(tmp_path / "out", {"dir/mine": "mine"})
    run = plugin()
    run.copy(work / "a", out / "1", mode="COPY_NO_FOLLOW")
    run.copy(work / "a", out / "2", mode="MOVE")
    run.copy(work / "a", "gs://results/a")
    run.copy("az://work/a", out / "3")
    run.copy(work / "dir", out / "dir", overwrite=False)
    run.copy(work / "dir", "s3://results/dir", overwrite="lenient")
    run.copy(work / "a", work / "a")

    assert run.end().outcomes == ["left"] * 6 + ["done"]
    assert "6 left to Nextflow" in run.ending["summary"]
    assert (on_disk(out), os.listdir(work / "dir")) == ({"dir/mine": "mine"}, ["b"])


def test_a_directory_that_holds_no_ordinary_file_is_left_to_nextflow(plugin, tmp_path):
    work = make(tmp_path / "work", {"named/deep/\udce9": "a", "device/a": "a", "circle/a": "a"})
    (work / "device/null").symlink_to(os.devnull)
    (work / "circle/round").symlink_to(".")
    run = plugin()
    for name in "named", "device", "device/null", "circle":
        run.copy(work / name, tmp_path / "out" / name)

    assert run.end().outcomes == ["left", "left", "left", "failed"]
    assert "named/deep" in run.warnings[0]


def test_a_local_copy_obeys_the_umask(plugin, tmp_path):
    (make(tmp_path / "work", {"dir/tool": "a"}) / "dir/tool").chmod(0o777)
    before = os.umask(0o027)
    run = plugin()
    os.umask(before)
    run.copy(tmp_path / "work/dir", tmp_path / "out")

    assert run.end().outcomes == ["done"] and (tmp_path / "out/tool").stat().st_mode & 0o777 == 0o750
