"""An ingested task has the sizes of its inputs, or nothing where one of them cannot be learnt."""

import json
import shutil
from pathlib import Path

import pytest

from outhaul_core.trace import TaskInput, TraceRecord
from outhaul_telemetry.nextflow import input_sizes, measuring
from outhaul_telemetry.nextflow.ingest import ingest
from tests.support.nextflow.trees import make
from tests.support.replay import Replay

INDEX = {"index/a": b"x" * 30, "index/deep/b": b"x" * 12}


def sizes(source, **options):
    features = {task.record.name: task.record.features or {} for task in ingest(source, **options)}
    return {
        name: (found.get("input_bytes"), found.get("largest_input_bytes")) for name, found in features.items()
    }


@pytest.fixture
def on_s3(tmp_path, point_at):
    def begin(server):
        bucket = point_at(server).bucket()
        return Replay(tmp_path, f"s3://{bucket}/work", server.client), bucket

    return begin


def test_on_a_disk_folders_are_summed_links_followed_and_a_gap_costs_both_features(tmp_path):
    data = make(tmp_path / "data", {"reads": "x" * 7, "empty": "", "db/1": "x" * 5, "holed/1": "x"})
    for link, to in {"db/reads": "reads", "db/loop": "db", "holed/gone": "gone"}.items():
        (data / link).symlink_to(data / to)
    run = Replay(tmp_path)
    index = run.task("INDEX", INDEX | {"holed/1": b"x"}, declared=["index", "holed"])
    Path(index / "holed/gone").symlink_to("gone too")
    inputs = {"in/index": index / "index", **{name: f"{data}/{name}" for name in ("reads", "empty", "db")}}
    run.task("FAILED", {}, inputs=inputs, status="FAILED")
    run.task("OWN", {}, inputs=inputs, scratch={".command.log": b"#TRACE input_bytes=3\n"})
    gaps = {"GONE": f"{data}/gone", "HOLED": f"{data}/holed", "MADE": index / "holed", "WEB": "http://x/y"}
    for name, path in gaps.items():
        run.task(name, {}, inputs=inputs | {"gap": path})

    found = sizes(run.trace, work_dir=run.work_dir)

    whole = {"INDEX": (0, 0), "FAILED": (42 + 7 + 12, 42), "OWN": (3, 42)}
    assert found == whole | dict.fromkeys(gaps, (None, None))
    assert set(sizes(run.trace).values()) == {(None, None)}


def test_recorded_sizes_outlive_a_moved_work_directory_and_cleaned_files(tmp_path):
    run = Replay(tmp_path)
    index = run.task("INDEX", INDEX | {"fai": b"12345"}, declared=["index", "fai"])
    run.task("ALIGN", {}, inputs={"index": index / "index", "fai": index / "fai"})
    assert sizes(run.lineage)["ALIGN"] == (47, 42)  # though the store has another size for the directory

    moved = shutil.move(run.work_dir, tmp_path / "moved")
    assert sizes(run.trace, work_dir=str(moved))["ALIGN"] == (47, 42)
    list(ingest(run.lineage, work_dir=str(moved), write_meta=True))
    [folder] = moved.glob("*/*/index")
    shutil.rmtree(folder)
    folder.with_name("fai").unlink()
    assert sizes(run.trace, work_dir=str(moved))["ALIGN"] == (47, 42)


def test_a_lineage_store_alone_gives_the_sizes_that_cannot_be_a_directorys(tmp_path):
    run, large = Replay(tmp_path), 2_000_000
    made = run.task("MAKE", {"large": bytes(large), "small": bytes(4096)})
    for name in "large", "small":
        run.task(name, {}, inputs={name: made / name})
    typed = {"name": "typed", "input": [{"type": "ProcessInput", "value": str(tmp_path)}]}
    run.record(run.task("typed", {}).hash, "TaskRun", typed)
    shutil.rmtree(run.work_dir)

    unknown = dict.fromkeys(["small", "typed"], (None, None))
    assert sizes(run.lineage) == {"MAKE": (0, 0), "large": (large, large)} | unknown


def test_a_folder_with_only_a_meta_file_has_its_inputs_measured(tmp_path):
    run = Replay(tmp_path)
    task = run.task("ALIGN", {})
    Path(task / ".command.run").unlink()
    inputs = [{"name": "trace", "path": str(run.trace)}]
    Path(task / ".command.meta.json").write_text(json.dumps({"hash": task.hash, "inputs": inputs}))
    assert sizes(run.trace, work_dir=run.work_dir) == {"ALIGN": (run.trace.stat().st_size,) * 2}


def test_in_a_store_fusions_links_are_followed_and_markers_are_no_files(on_s3, moto):
    run, bucket = on_s3(moto)
    for key, size in {"ref": 900, "ref.fai": 1, "db": 0, "db/": 0, "db/1": 20, "empty": 0}.items():
        moto.client.put_object(Bucket=bucket, Key=key, Body=bytes(size))
    outside = {name: f"s3://{bucket}/{name}" for name in ("ref", "db", "empty")}
    links = {"index/ref": b"../ref", "index/db": b"../db", "index/.fusion.symlinks": b"db\nref\n"}
    index = run.task("INDEX", INDEX | links, declared=["index", "ref"], inputs=outside)
    loop = run.task("MAKE", {"loop": b"loop", ".fusion.symlinks": b"loop"}, declared=["loop"])
    run.task("ALIGN", {}, inputs={"index": index / "index", "ref": index / "ref"})
    run.task("LOOP", {}, inputs={"loop": loop / "loop"})
    run.task("GONE", {}, inputs={"gone": f"s3://{bucket}/re"})

    found = sizes(run.trace, work_dir=run.work_dir)

    assert (found["INDEX"], found["ALIGN"]) == ((920, 900), (42 + 920 + 900, 42 + 920))
    assert found["LOOP"] == found["GONE"] == (None, None)


def test_a_shared_input_is_asked_about_once_and_a_tasks_output_never(on_s3, standin, warnings):
    run, _ = on_s3(standin)
    refs, locked = standin.bucket(), standin.bucket()
    standin.seed(refs, {"ref": 900} | {f"db/{number}": 1 for number in range(1500)})
    standin.fault("error", code="AccessDenied", bucket=locked)
    index = run.task("INDEX", INDEX, declared=["index"])
    shared = {"ref": f"s3://{refs}/ref", "db": f"s3://{refs}/db", "index": index / "index"}
    for number in range(4):
        run.task("ALIGN", {}, tag=f"s{number}", inputs=shared)
        run.task("DENIED", {}, tag=f"s{number}", inputs={"ref": f"s3://{locked}/{number % 2}"})
    standin.clear_counts()

    found = sizes(run.trace, work_dir=run.work_dir)

    assert {found[f"ALIGN (s{number})"] for number in range(4)} == {(900 + 1500 + 42, 1500)}
    assert {found[f"DENIED (s{number})"] for number in range(4)} == {(None, None)}
    assert [standin.count(each, bucket=refs) for each in ("HeadObject", "ListObjectsV2")] == [2, 2]
    assert standin.count("HeadObject") == 2 + standin.count("HeadObject", bucket=locked) == 4
    assert len(warnings) == 1 and "no input_bytes" in warnings[0] and locked in warnings[0]


def test_only_a_bucket_out_of_reach_is_left_alone_for_a_while(standin, point_at, monkeypatch, warnings):
    def size_of(key):
        inputs = [TaskInput(name=key, path=f"s3://{key}")]
        return (measured.added_to(TraceRecord(), inputs).features or {}).get("input_bytes")

    point_at(standin)
    measured = input_sizes.InputSizes(schemes=["s3"])
    task = f"ab/{'c' * 30}"
    standin.seed("work", {f"{task}/a": b"/fusion/s3/late/a", f"{task}/.fusion.symlinks": b"a", "plain": 3})
    assert (size_of(f"work/{task}/a"), size_of("work/plain")) == (None, 3)
    standin.seed("late", {"a": 1, "b": 2})
    assert size_of("late/b") is None and len(warnings) == 1
    now_s = measuring.time.monotonic
    monkeypatch.setattr(measuring.time, "monotonic", lambda: now_s() + measuring.LEFT_ALONE_S)
    assert (size_of(f"work/{task}/a"), size_of("late/b")) == (1, 2)
    measured.close()


def test_only_the_sizes_used_last_are_remembered(monkeypatch):
    monkeypatch.setattr(input_sizes, "SIZES_REMEMBERED", 2)
    measured, inputs = input_sizes.InputSizes(), [TaskInput(name="ref", path="/gone/ref")]
    measured.note({"/gone/ref": 5, "/gone/first": 1})
    for number in range(3):
        assert measured.added_to(TraceRecord(), inputs).features["input_bytes"] == 5
        measured.note({f"/gone/{number}": 1})
    assert measured.added_to(TraceRecord(), [TaskInput(name="a", path="/gone/first")]).features is None
    measured.close()
