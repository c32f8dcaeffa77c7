import csv
from pathlib import Path

import pytest

from benchmarks import advice as judge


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
    assert "time = { [30.min, 1.h" in cli("predict", "estimate", "next.csv", "--directives").out

    cli("ingest", "trace.txt", "--run-name", "today")
    table = cli("predict", "estimate", "today", *join, "--outliers", "--target", "realtime").out
    assert [line.split()[1] for line in table.splitlines() if "above" in line][-1] == "(s40)"
    assert len(table.splitlines()) < 6


def test_one_command_advises_from_every_run_and_sums_its_warnings_up(cli, history):
    Path("other.txt").write_text(
        "task_id\tname\texit\trealtime\tpeak_rss\n1\tQC\t0\t1s\t1 GB\n2\tLS\t0\t1s\t-\n"
    )
    cli("ingest", "usual.txt")
    cli("ingest", "other.txt")

    ran, found = (
        cli("predict", "estimate", "--directives"),
        cli("predict", "estimate", "--directives", "--json").json,
    )

    assert {process: list(each) for process, each in found["advice"].items()} == {
        "ALIGN": ["memory", "time"],
        "QC": ["memory", "time"],
        "LS": ["time"],
    }
    assert (found["directives"], found["savings"]["tasks"], found["savings"]["requested"]) == (
        ran.out,
        39,
        None,
    )
    [warning] = [line for line in ran.err.splitlines() if line.startswith("warning:")]
    assert all(part in warning for part in ("LS: no peak_rss", "QC: only one", "ALIGN and 1 more: the last"))
    assert "39 held-out tasks" in ran.err and "39 held-out tasks" in ran.out
    assert (
        "memory"
        not in cli("predict", "estimate", "--directives", "--target", "runtime").out.partition("{")[2]
    )


def test_a_model_of_one_task_gives_advice_but_no_estimates(cli):
    Path("one.csv").write_text("process,peak_rss,memory\nQC,1 GB,6 GB\n")
    Path("next.csv").write_text("sample\na\n")
    assert cli("predict", "train", "one.csv").code == 0
    advice = cli("predict", "estimate", "next.csv", "--directives", "--json").json["advice"]
    assert advice["QC"]["memory"][-1] == 6 << 30
    assert "--directives" in cli("predict", "estimate", "next.csv").err


@pytest.mark.parametrize(
    "name",
    [
        "traces/aws-batch.human.txt",
        "traces/aws-batch-retries.human.txt",
        "traces/rnaseq-22col.raw.txt",
        "tesseract/gemmaker.download_runs.trace.txt",
        "tesseract/gemmaker.fastq_dump.trace.txt",
        "tesseract/gemmaker.fastq_merge.trace.txt",
        "tesseract/hemelb.hemelb.trace.txt",
        "tesseract/kinc.import_emx.trace.txt",
        "tesseract/kinc.similarity_chunk.trace.txt",
    ],
)
def test_advice_wastes_no_more_than_the_plain_rule_on_real_traces(shared_data, name):
    rows = judge.read(shared_data / name)
    splits = [judge.measure(*judge.halves(rows, seed)) for seed in range(3)]
    assert sum(each["advice"] for each in splits) <= 1.1 * sum(each["plain"] for each in splits)


@pytest.mark.parametrize(
    ("name", "features", "share"),
    [
        ("hemelb.hemelb", "n_sites,np,hardware_type", 0.7),
        ("kinc.similarity_chunk", "dataset,hardware_type,chunks", 0.3),
    ],
)
def test_advice_wastes_clearly_less_where_inputs_explain_the_peak(shared_data, name, features, share):
    rows = judge.read(shared_data / f"tesseract/{name}.trace.txt")
    wasted = judge.measure(*judge.halves(rows, 0), features)
    assert wasted["advice"] < share * wasted["plain"]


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
        (["estimate", "samples.csv", "--directives"], "no pipeline task has a peak_rss"),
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
