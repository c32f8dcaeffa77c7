import csv
from pathlib import Path

import pytest


@pytest.fixture
def history(cli):
    """Tasks that take a second for each thousand reads, but for the last. Reads are in another table."""
    tasks, samples = ["task_id\thash\tname\ttag\tstatus\texit\trealtime\tpeak_rss"], ["tag,reads"]
    for n in range(1, 41):
        realtime = (1000 + n % 3 * 10) * n * (9 if n == 40 else 1)
        tasks.append(f"{n}\tab/{n:06}\tALIGN (s{n})\ts{n}\tCOMPLETED\t0\t{realtime}\t{(100 + n) << 20}")
        samples.append(f"s{n},{1000 * n}")
    Path("trace.txt").write_text("\n".join(tasks) + "\n")
    Path("usual.txt").write_text("\n".join(tasks[:-1]) + "\n")
    Path("samples.csv").write_text("\n".join(samples) + "\n")


def test_a_model_of_runs_estimates_flags_and_suggests(cli, history):
    join = "--join", "tag=samples.csv"
    cli("ingest", "usual.txt")
    trained = cli("predict", "train", *join, "--json").json
    assert [(each["target"], each["features"]) for each in trained["predictors"]] == [
        ("realtime", ["reads"]),
        ("peak_rss", ["reads"]),
    ]
    Path("next.csv").write_text("reads\n25500\n")
    [guess] = cli("predict", "estimate", "next.csv", "--target", "runtime", "--json").json["estimates"]
    assert guess["low"] <= guess["estimate"] == pytest.approx(25_750, rel=0.03)
    assert "time = '1m'" in cli("predict", "estimate", "next.csv", "--directives").out

    cli("ingest", "trace.txt", "--run-name", "today")
    table = cli("predict", "estimate", "today", *join, "--outliers", "--target", "realtime").out
    assert [line.split()[1] for line in table.splitlines() if "above" in line][-1] == "(s40)"
    assert len(table.splitlines()) < 6


def test_estimate_can_learn_from_the_rows_that_have_a_result(cli):
    Path("runs.csv").write_text("size,hours\n" + "".join(f"{n},{2 * n}\n" for n in range(1, 25)) + "10.5,\n")
    ran = cli("predict", "estimate", "runs.csv", "--target", "hours", "--features", "size", "--json")
    last = ran.json["estimates"][-1]
    assert (last["actual"], last["estimate"]) == (None, pytest.approx(21, rel=0.02))


def test_evaluate_reads_a_real_table(cli, shared_data):
    table = shared_data / "tesseract/hemelb.hemelb.trace.txt"
    ran = cli(
        "predict",
        "evaluate",
        table,
        "--target",
        "realtime",
        "--features",
        "n_sites,np,hardware_type",
        "--json",
    )
    assert (ran.json["rows"], ran.err) == (320, "")
    assert ran.json["median_ape"] < ran.json["mape"] < 12.7
    assert ran.json["coverage"] >= 0.9


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["train"], "too little history"),
        (["train", "tarce.txt"], "neither a file nor a run"),
        (["train", "trace.txt", "--join", "samples.csv"], "--join sample=table.csv"),
        (
            ["evaluate", "trace.txt", "--join", "tag=samples.csv", "--features", "raeds"],
            "did you mean 'reads'",
        ),
        (["estimate", "trace.txt"], "outhaul predict train"),
        (["estimate", "trace.txt", "--model", "samples.csv"], "not an outhaul model"),
    ],
)
def test_a_wrong_request_says_why(cli, history, arguments, reason):
    ran = cli("predict", *arguments)
    assert (ran.code, ran.out, reason in ran.err) == (2, "", True), ran.err


def test_a_scripts_features_stay_on_the_run_and_are_exported_with_a_nodes(cli, replay):
    cli("ingest", replay().trace, "--work-dir", "work")
    Path("size.sh").write_text('echo size,node_type; echo "$(wc -c < "$1"),small"')
    assert cli("features", "add", "--script", "sh size.sh", "--process", "ALIGN").code == 0
    assert cli("features", "add", "--script", "false").code == 2
    rows = cli("trace", "--format", "jsonl").rows
    ingested = {"reads": 7, "input_bytes": 5, "largest_input_bytes": 5}
    assert [row["features"] for row in rows] == [None, *[ingested | {"size": 5, "node_type": "small"}] * 2]

    Path("nodes.tsv").write_text(
        cli("features", "benchmark", "--node-type", "small", "--duration", "50ms").out
    )
    ran = cli("features", "export", "-o", "tables", "--pipeline", "rna", "--benchmarks", "nodes.tsv")
    assert ran.out.split() == ["tables/rna.ALIGN.trace.txt", "tables/rna.INDEX.trace.txt"]
    row = next(csv.DictReader(Path(ran.out.split()[0]).read_text().splitlines(), delimiter="\t"))
    assert (row["size"], row["realtime"]) == ("5", "900")
    assert float(row["cpu_flops"]) > 0
