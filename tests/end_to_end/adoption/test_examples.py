"""Everything under examples/."""

import csv
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import outhaul
from tests.conftest import CHECKOUT
from tests.support.replay import Replay

EXAMPLES = CHECKOUT / "examples"
AWKWARD_NAMES = [
    "$(touch ran) `touch ran` $HOME.bam",
    'it\'s "quoted"; touch ran #.bam',
    "a\nEND_OF_MANIFEST\ntouch ran",
    "back\\slash * 样本 ${args}.bam",
]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return done.stdout


def contents(server, bucket):
    keys = [each["Key"] for each in server.client.list_objects_v2(Bucket=bucket).get("Contents", [])]
    return {key: server.client.get_object(Bucket=bucket, Key=key)["Body"].read().decode() for key in keys}


def tags(server, bucket, key):
    return {
        tag["Key"]: tag["Value"] for tag in server.client.get_object_tagging(Bucket=bucket, Key=key)["TagSet"]
    }


def receipt(folder):
    with (folder / "receipt.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_snakemake_workflow_publishes_its_results(moto, point_at, tmp_path, monkeypatch):
    results = point_at(moto).bucket()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    snakefile, target = EXAMPLES / "snakemake/Snakefile", f"target=s3://{results}/run 1/"
    run("snakemake", "--snakefile", snakefile, "--cores", "2", "--config", target, cwd=tmp_path)

    counts = {f"run 1/counts/{sample}.txt": f"{sample} 42\n" for sample in ("s1", "s2", "s3")}
    assert contents(moto, results) == counts | {"run 1/summary.txt": "".join(counts.values())}
    assert tags(moto, results, "run 1/counts/s1.txt") == {"pipeline": "counts"}
    assert [row["status"] for row in receipt(tmp_path)] == ["copied"] * 4


def test_the_python_pipeline_hears_of_each_sample(moto, point_at, tmp_path):
    work, results = point_at(moto).bucket(), moto.bucket()
    said = run(
        sys.executable, EXAMPLES / "python/pipeline.py", f"s3://{work}/a", f"s3://{results}/b", cwd=tmp_path
    )

    samples = "s1", "s2", "s3"
    assert sorted(said.splitlines()) == [f"{sample}: 2 files published" for sample in samples]
    assert contents(moto, results) == {
        f"b/{sample}/{name}": f"{name} of {sample}"
        for sample in samples
        for name in ("reads.bam", "reads.bam.bai")
    }
    assert tags(moto, results, "b/s2/reads.bam") == {"sample": "s2"}


def run_batch_task(rows, folder, args=""):
    """As Nextflow runs the module's process: fill the string in, strip its indent, and give it to Bash."""
    module = (EXAMPLES / "nextflow/outhaul.nf").read_text()
    [script] = re.findall(r'"""(.*?)"""', module, re.DOTALL)
    assert "def manifest = groovy.json.JsonOutput.toJson(rows)" in module
    assert not re.search(r"\\|\$(?!\{\w+\})", script), "Groovy would read more in it than this does"
    values = {"manifest": json.dumps(rows, separators=(",", ":")), "args": args}
    filled = re.sub(r"\$\{(\w+)\}", lambda found: values[found[1]], script)
    (folder / ".command.sh").write_text(f"#!/bin/bash -ue\n{textwrap.dedent(filled).strip()}\n")
    return subprocess.run(["bash", "-ue", ".command.sh"], cwd=folder, capture_output=True, text=True)


def test_the_nextflow_module_publishes_a_batch_whatever_its_names(standin, point_at, tmp_path):
    work, results = point_at(standin).bucket(), standin.bucket()  # moto cannot hold a newline in a key
    standin.seed(f"{work}/ab/", dict.fromkeys([*AWKWARD_NAMES, "qc/index.html"], 10))
    rows = [
        {"source": f"s3://{work}/ab/{name}", "target": f"s3://{results}/out/"}
        for name in [*AWKWARD_NAMES, "qc"]
    ]
    task = run_batch_task(rows, tmp_path, "--storage-class STANDARD_IA")

    assert task.returncode == 0, task.stderr
    assert standin.compare(f"{work}/ab/", f"{results}/out/").identical
    assert {each.storage_class for each in standin.objects(results).values()} == {"STANDARD_IA"}
    assert len(receipt(tmp_path)) == 5 and not (tmp_path / "ran").exists()


def test_the_nextflow_modules_task_fails_when_a_file_does(moto, point_at, tmp_path):
    bucket = point_at(moto).bucket()
    task = run_batch_task([{"source": f"s3://{bucket}/gone.bam", "target": f"s3://{bucket}/out/"}], tmp_path)
    assert task.returncode == 1 and "gone.bam" in task.stderr


def test_the_follow_routes_config_and_rules_are_enough(moto, point_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work, results = point_at(moto).bucket(), moto.bucket()
    config = dict(re.findall(r"(\w+) = '(.*)'", (EXAMPLES / "nextflow/outhaul.config").read_text()))
    rules = (EXAMPLES / "nextflow/publish.toml").read_text()
    Path("publish.toml").write_text(rules.replace("s3://results/", f"s3://{results}/"))
    pipeline = Replay(tmp_path, f"s3://{work}/run1", moto.client, config["fields"].split(","))
    pipeline.task("RNA:ALIGN", {"s1.bam": b"reads", "s1.log": b"chatter"}, tag="s1")
    pipeline.task("RNA:MULTIQC", {"report.html": b"plots"})
    for sample in "s1", "s2":
        pipeline.task("RNA:FASTQC", {f"{sample}.html": b"qc", "versions.yml": b"0.12"}, tag=sample)

    result = outhaul.publish(from_trace=config["file"], rules="publish.toml")

    assert contents(moto, results) == {
        "run1/bams/s1/s1.bam": "reads",
        "run1/multiqc/report.html": "plots",
        "run1/fastqc/s1.html": "qc",
        "run1/fastqc/s2.html": "qc",
    }
    assert not result.warnings
