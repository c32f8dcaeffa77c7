import json
import signal
import time
from pathlib import Path

import pytest

from outhaul.operations import ingest
from outhaul_batch import spot
from outhaul_core.fleet import History, Stint
from outhaul_publisher.ledger.ledger import Ledger


def jsonl(cli):
    return cli("trace", "--format", "jsonl").rows


@pytest.mark.parametrize("on_s3", [False, True])
def test_folders_give_features_and_under_fusion_gpu_metrics(cli, replay, gpu, standin, point_at, on_s3):
    pipeline = replay(point_at(standin) if on_s3 else None)
    plain = cli("ingest", pipeline.trace, "--work-dir", pipeline.work_dir, "--json")
    assert (plain.code, plain.json["statuses"]) == (0, {"COMPLETED": 2, "FAILED": 1})
    assert "warning" not in plain.err
    assert [(row["features"], row["gpuMetrics"]) for row in jsonl(cli)] == [
        (None, None),
        *[({"reads": 7, "input_bytes": 5, "largest_input_bytes": 5}, None)] * 2,
    ]
    cli("ingest", pipeline.trace, "--work-dir", pipeline.work_dir, "--fusion")
    assert [row["gpuMetrics"] for row in jsonl(cli)] == [None, gpu, gpu]
    assert "Tesla" not in cli("trace").out
    assert cli("trace", "--fields", "name,gpuMetrics").code == 2


def test_spot_interruptions_are_kept_and_are_never_a_column(cli, replay, monkeypatch):
    reclaimed = History([Stint(1, 2, reclaimed=True), Stint(3, 4, reclaimed=False)], finished=True)
    monkeypatch.setattr(spot, "_open_lookup", lambda *_: lambda ids: {"4003": reclaimed})
    cli("ingest", replay().trace, "--cloud", "aws")
    assert [row["numSpotInterruptions"] for row in jsonl(cli)] == [None, None, 1]
    assert cli("trace", "--fields", "numSpotInterruptions").code == 2


def test_a_spot_lookup_that_fails_costs_no_task(cli, replay, monkeypatch):
    monkeypatch.setattr(spot, "_open_lookup", lambda *_: lambda ids: 1 / 0)
    assert cli("ingest", replay().trace, "--cloud", "aws").err.count("stay unknown") == 1
    assert [row["numSpotInterruptions"] for row in jsonl(cli)] == [None] * 3


@pytest.mark.parametrize("on_s3", [False, True])
def test_meta_files_name_each_inputs_maker(cli, replay, standin, point_at, on_s3):
    pipeline = replay(point_at(standin) if on_s3 else None)
    index, _, align = pipeline.tasks
    cli("ingest", pipeline.trace, "--work-dir", pipeline.work_dir, "--write-meta")
    url = align / ".command.meta.json"
    if on_s3:
        bucket, _, key = url.removeprefix("s3://").partition("/")
        meta = json.load(standin.client.get_object(Bucket=bucket, Key=key)["Body"])
    else:
        meta = json.loads(Path(url).read_text())
    assert (meta["hash"], meta["inputs"][0]["predecessor"]) == (align.hash, index.hash)
    assert [(each["name"], each["size"], each["checksum"]) for each in meta["outputs"]] == [
        ("s1.bam", 5, "0fb9cf5f04f61bb6f1151da57ceb1ca1")
    ]


def test_status_and_runs_tell_of_tasks(cli, replay):
    cli("ingest", replay().lineage, "--run-name", "rnaseq")
    assert "2 tasks" in cli("status", "rnaseq").out
    assert "2 tasks" in cli("runs").out
    assert cli("status", "--json").json["tasks"] == 2
    assert cli("resume", "rnaseq").code == 2
    assert (cli("clean", "--before", "0s").code, cli("runs", "--json").json) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["missing.txt"], "missing.txt"),
        (["header.txt"], "no task"),
        (["spoilt.txt"], "spoilt.txt"),
        (["trace.txt", "--work-dir", "elsewhere"], "elsewhere"),
        (["trace.txt", "--cloud", "nimbus"], "nimbus"),
        (["trace.txt", "--with-tower"], "TOWER_ACCESS_TOKEN"),
    ],
)
def test_a_failed_ingest_leaves_no_run(cli, replay, monkeypatch, arguments, reason):
    monkeypatch.setattr(ingest, "_TASKS_A_TRANSACTION", 1)
    header, row, *_ = replay().trace.read_text().splitlines(keepends=True)
    Path("header.txt").write_text(header)
    Path("spoilt.txt").write_text(header + row * 3000 + row.replace("5.5 MB", "heaps") + row)
    ran = cli("ingest", *arguments)
    assert (ran.code, reason in ran.err) == (2, True), ran.err
    with Ledger(Path(".outhaul")) as ledger:
        assert (ledger.runs(), ledger.db.value("SELECT count(*) FROM traces")) == ([], 0)


@pytest.mark.parametrize(("how", "left"), [(signal.SIGTERM, []), (signal.SIGKILL, ["interrupted"])])
def test_an_ingest_holds_its_run_and_one_that_is_stopped_is_undone(command, cli, replay, how, left):
    def states():
        return [run["state"] for run in cli("runs", "--json").json]

    process = command.start("ingest", "-")
    while states() != ["running"]:
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(how)
    process.wait()
    assert states() == left
    cli("ingest", replay().trace)
    assert states() == ["succeeded"]


def test_platform_gets_every_task_and_its_gpu_metrics(cli, replay, tower, gpu):
    pipeline = replay()
    cli("ingest", pipeline.trace, "--work-dir", "work", "--fusion", "--with-tower", "--run-name", "rnaseq")
    bodies = {step: body for step, body, *_ in tower.seen}
    assert list(bodies) == ["create", "begin", "progress", "complete"]
    assert bodies["begin"]["processNames"] == ["INDEX", "ALIGN"]
    assert [task["gpuMetrics"] for task in bodies["progress"]["tasks"]] == [None, gpu, gpu]
    workflow = bodies["complete"]["workflow"]
    assert (workflow["runName"], workflow["success"]) == ("rnaseq", True)  # the retry made up for the failure


def test_a_platform_that_refuses_costs_only_a_warning(cli, replay, tower):
    tower.statuses = [401]
    ran = cli("ingest", replay().trace, "--with-tower")
    assert (ran.code, len(jsonl(cli))) == (0, 3)
    assert "warning: reporting to Seqera Platform has stopped" in ran.err
