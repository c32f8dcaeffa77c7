import json
from pathlib import Path

import pytest

import outhaul
from outhaul.demo.servers import free_port
from outhaul_telemetry.nextflow.command_trace import parse_command_trace

MAKER = "ab" + "1" * 30
FOLDER = f"s3://work/ab/{MAKER[2:]}/"


@pytest.fixture
def s3(standin, point_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    standin.seed("work", {f"ab/{MAKER[2:]}/{name}": size for name, size in (("a", 10), ("b", 20), ("c", 30))})
    standin.seed("results", {})
    return point_at(standin)


def metas():
    return [json.loads(path.read_text()) for path in Path("jobs").glob("*/*/.command.meta.json")]


def test_a_jobs_folder_claims_only_what_arrived(s3):
    s3.fault("error", operation="CopyObject", key="b", code="AccessDenied")
    result = outhaul.publish(FOLDER, "s3://results/", job_dir="jobs", batch_size=3, fail_on_error=False)
    [meta], [record] = metas(), result.trace()
    assert meta["hash"].startswith(record.hash.replace("/", ""))
    assert [(each["name"], each["predecessor"]) for each in meta["inputs"]] == [
        (name, MAKER) for name in "abc"
    ]
    assert [(each["path"], each["size"], bool(each["checksum"])) for each in meta["outputs"]] == [
        ("s3://results/a", 10, True),
        ("s3://results/c", 30, True),
    ]
    [trace] = Path("jobs").glob("*/*/.command.trace")
    assert parse_command_trace(trace.read_bytes())["realtime"] == record.realtime


def test_a_large_file_is_the_output_of_one_job(s3):
    s3.seed("work", {"large": 200 << 20})
    result = outhaul.publish("s3://work/large", "s3://results/", job_dir="jobs")
    assert len(metas()) == result.jobs > 1
    assert [each["size"] for meta in metas() for each in meta["outputs"]] == [200 << 20]
    assert all([each["path"] for each in meta["inputs"]] == ["s3://work/large"] for meta in metas())


def test_a_predecessor_is_a_full_hash_where_the_path_gives_one(s3):
    Path("files.csv").write_text(f"source,target,task\n{FOLDER}a,s3://results/,ab/111111\n")
    outhaul.publish(manifest="files.csv", job_dir="jobs")
    assert metas()[0]["inputs"][0]["predecessor"] == MAKER


def test_a_job_dir_that_cannot_be_written_is_only_a_warning(s3):
    s3.fault("error", operation="PutObject", code="AccessDenied")
    result = outhaul.publish(FOLDER, "s3://results/out/", job_dir="s3://results/jobs/")
    assert (result.state, result.copied) == ("succeeded", 3)
    assert ["job folders" in warning for warning in result.warnings] == [True]


def test_a_copy_job_has_features_and_gpu_metrics_only_under_fusion(s3, cli, gpu, tower, monkeypatch):
    Path(".fusion").mkdir()
    Path(".fusion/trace.json").write_text(json.dumps({"gpu": gpu}))
    outhaul.publish(FOLDER, "s3://results/1/", batch_size=3)
    [row] = cli("trace", "--format", "jsonl").rows
    assert row["gpuMetrics"] is None
    assert (
        row["features"].items() >= {"files": 3, "bytes": 60, "largest_bytes": 30, "engine": "native"}.items()
    )
    assert 1 <= row["features"]["concurrency"] <= 3

    monkeypatch.setenv("FUSION_WORK", str(Path.cwd()))
    outhaul.publish(FOLDER, "s3://results/2/", batch_size=3, with_tower=True)
    assert cli("trace", "--format", "jsonl").rows[0]["gpuMetrics"] == gpu
    bodies = {step: body for step, body, *_ in tower.seen}
    assert list(bodies) == ["create", "begin", "progress", "complete"]
    assert [task["gpuMetrics"] for task in bodies["progress"]["tasks"]] == [gpu]
    assert bodies["complete"]["workflow"]["success"] is True


def test_a_hanging_platform_neither_fails_nor_holds_a_publish(s3, tower, command):
    tower.open.clear()
    ran = command("publish", FOLDER, "s3://results/", "--with-tower", "--json")
    assert (ran.code, ran.json["copied"]) == (0, 3)
    assert [step for step, *_ in tower.seen] == ["create"]  # which is still unanswered
    assert "Seqera Platform did not finish" in ran.err


def test_a_dead_platform_does_not_fail_a_publish(s3, tower, monkeypatch):
    monkeypatch.setenv("TOWER_API_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    result = outhaul.publish(FOLDER, "s3://results/", with_tower=True)
    assert (result.state, result.copied) == ("succeeded", 3)
    assert "Seqera Platform" in result.warnings[0]
