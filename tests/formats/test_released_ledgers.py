"""Ledgers that releases wrote. Every later one must open them whole: add fixtures, never replace one."""

import gzip
from pathlib import Path

import pytest

import outhaul
from publisher.ledger.database import FORMAT

HERE = Path(__file__).parent
TASK = "s3://work/ab/" + "1" * 30


@pytest.fixture
def ledger_1(command):
    folder = command.folder / ".outhaul"
    folder.mkdir()
    (folder / "ledger.sqlite").write_bytes(gzip.decompress((HERE / "ledger-1.sqlite.gz").read_bytes()))
    return command


def test_every_format_has_a_fixture():
    assert {path.name for path in HERE.glob("*.gz")} == {f"ledger-{n + 1}.sqlite.gz" for n in range(FORMAT)}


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
