"""Ledgers that releases wrote. Every later one must open them whole: add fixtures, never replace one."""

import gzip
import hashlib
import time
from pathlib import Path

import pytest

import outhaul
from outhaul_publisher.ledger.database import FORMAT
from outhaul_publisher.ledger.ledger import Ledger
from tests.support.nextflow.plugin import CACHED, Plugin

HERE = Path(__file__).parent
TASK = "s3://work/ab/" + "1" * 30
# One run in two formats: it moved `gone`, was denied the delete of `left`, and refused `second` its target.
CHECKPOINT_1, LEDGER_3 = "checkpoint-1.ledger.gz", "ledger-3.sqlite.gz"


def with_ledger(command, name):
    folder = command.folder / ".outhaul"
    folder.mkdir()
    packed = (HERE / name).read_bytes()
    (folder / "ledger.sqlite").write_bytes(gzip.decompress(packed))
    return command


@pytest.fixture
def ledger_1(command):
    return with_ledger(command, "ledger-1.sqlite.gz")


@pytest.fixture
def ledger_2(command):
    return with_ledger(command, "ledger-2.sqlite.gz")


def test_every_format_has_a_fixture():
    fixtures = {path.name for path in HERE.glob("ledger-*.gz")}
    assert fixtures == {f"ledger-{n + 1}.sqlite.gz" for n in range(FORMAT)}


def test_format_1_gives_its_runs_receipts_and_traces(ledger_1):
    runs = {run["name"]: run for run in ledger_1("runs", "--json").json}
    counted = "state", "copied", "failed", "pending", "pruned"
    assert {name: tuple(runs[name][key] for key in counted) for name in ("moved", "failed", "killed")} == {
        "moved": ("succeeded", 1, 0, 0, 1),
        "failed": ("failed", 2, 1, 0, 0),
        "killed": ("interrupted", 0, 0, 1, 0),
    }
    receipt = ledger_1("receipt", "failed").rows
    assert [(row["source"], row["status"], row["size"], row["labels"]) for row in receipt] == [
        (f"{TASK}/a.txt", "copied", 1, ["nightly"]),
        (f"{TASK}/denied.txt", "failed", 2, ["nightly"]),
        (f"{TASK}/é b.bam", "copied", 200 << 20, ["nightly"]),
    ]
    jobs = ledger_1("trace", "failed", "--format", "jsonl").rows
    assert sorted(job["features"]["step"] for job in jobs) == ["complete", "copy", "open", "parts"]
    [task] = ledger_1("trace", "tasks", "--format", "jsonl").rows
    assert (task["name"], task["realtime"]) == ("ALIGN (s1)", 1200)


def test_a_failed_run_of_format_1_resumes_with_its_options(ledger_1, standin, point_at):
    point_at(standin)
    standin.seed(f"{TASK}/", {"denied.txt": b"bb"})
    standin.configure_bucket("results")

    result = outhaul.resume("failed")

    assert (result.state, result.copied) == ("succeeded", 3)
    assert [each.tags for each in standin.objects("s3://results/").values()] == [{"project": "atlas"}]


def test_format_2_gives_a_nextflow_runs_receipt_and_tasks(ledger_2):
    assert [(row["source"], row["status"]) for row in ledger_2("receipt", "stopped").rows] == [
        (f"{TASK}/a.txt", "skipped"),
        (f"{TASK}/b.txt", "copied"),
        (f"{TASK}/qc/new.html", "pending"),
    ]
    why = ledger_2("why", "s3://results/one.txt").out
    assert "ALIGN (s1)" in why and "s3://reads/s1.fq" in why


def test_the_debts_of_format_2_are_paid(ledger_2, standin):
    standin.seed(f"{TASK}/", {"qc/new.html": b"new"})
    standin.seed("results/", {"qc/new.html": b"old", "qc/stale.html": b"old"}, age_s=time.time() - 1e9)

    resumed = Plugin(ledger_2, standin.env)
    resumed.copy(f"{TASK}/qc", "s3://results/qc", **CACHED)

    assert resumed.end().outcomes == ["done"]
    assert standin.compare(f"{TASK}/", "results/").identical


@pytest.mark.parametrize("fixture", [CHECKPOINT_1, LEDGER_3])
def test_a_source_that_was_left_and_a_refusal_read_alike_before_and_since_format_3(command, fixture):
    gone, left, second = with_ledger(command, fixture)("receipt").rows

    assert [row["status"] for row in (gone, left, second)] == ["moved", "copied", "failed"]
    assert [row["reason"] for row in (gone, left, second)] == [None] * 3 and gone["error"] is None
    assert left["error"].startswith("source left behind: ") and second["error"].startswith("refused: ")
    with Ledger(command.folder / ".outhaul") as ledger:
        facts = ledger.db.all("SELECT source_left, refused FROM transfers ORDER BY id")
    assert facts == [(0, 0), (1, 0), (0, 1)]


def test_a_checkpoint_of_format_1_is_resumed_and_its_move_finished(command, standin, point_at):
    point_at(standin)
    standin.seed("work/", {"left": b"left", "second": b"second"})
    standin.seed("results/", {"gone": b"gone", "left": b"left"})
    with Ledger(with_ledger(command, CHECKPOINT_1).folder / ".outhaul") as ledger:
        run = ledger.find(None).run
    standin.seed("state/", {f"{run}.ledger.gz": (HERE / CHECKPOINT_1).read_bytes()})

    gone, left, second = outhaul.resume(
        run, state_dir="elsewhere", state_url="s3://state/", fail_on_error=False
    ).receipt()

    assert [(row.status, row.error) for row in (gone, left)] == [("moved", None)] * 2
    assert second.error.startswith("refused: ") and standin.keys("work") == ["second"]


def test_format_4_gives_the_files_that_repeat_those_of_a_forgotten_run(command):
    receipt = with_ledger(command, "ledger-4.sqlite.gz")("receipt", "again").rows

    assert [(row["target"], row["status"], row["size"], row["reason"]) for row in receipt] == [
        ("s3://results/out/a", "skipped", 1, "already published"),
        ("s3://results/out/ab", "copied", 3, None),
        ("s3://results/out/b", "skipped", 2, "already published"),
    ]


def test_format_5_gives_a_deliverys_digests_and_its_undo(command):
    good, wrong, undo = with_ledger(command, "ledger-5.sqlite.gz")("runs", "--json").json

    assert (good["new"], wrong["replaced"], wrong["pruned"]) == (2, 1, 1)
    assert [(row["replaced"], row["sha256"]) for row in command("receipt", "wrong").rows] == [
        (True, hashlib.sha256(b"wrong").hexdigest()),
        (False, hashlib.sha256(b"stray").hexdigest()),
    ]
    assert {row["target"].rpartition("/")[2]: row["status"] for row in command("receipt").rows} == {
        **dict.fromkeys(("DONE", "SHA256SUMS", "a", "stale"), "copied"),
        "b": "removed",
    }
    assert f"run {undo['run']} undoes it" in command("resume", "wrong").err
