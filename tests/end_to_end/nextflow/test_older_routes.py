"""The routes that need no plugin, and their examples, on a running Nextflow."""

import contextlib
import csv
import os
import re
import select
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.conftest import CHECKOUT
from tests.support.nextflow.runs import s3_config
from tests.support.nextflow.trees import EMPTY_FOLDER, in_bucket, make, staged_sizes

EXAMPLES = CHECKOUT / "examples" / "nextflow"
FOLLOWED = CHECKOUT / "tests/support/nextflow/rig" / "followed"
MANUAL = CHECKOUT / "docs/guide/rules.md"
SAMPLES = "s1", "it's (样本) 2"
AWKWARD_NAMES = [
    "$(touch ran) `touch ran` $HOME.txt",
    'it\'s "quoted"; #.txt',
    "back\\slash 样本 ${args}.txt",
]


def files_in(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def start_nextflow(release, folder, *arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = os.environ | release.env | {"LC_ALL": "C.UTF-8"}  # the JVM reads file names by the locale
    return subprocess.Popen(["nextflow", "run", *arguments], cwd=folder, env=env, text=True, **pipes)


def finish(nextflow):
    try:
        said, _ = nextflow.communicate(timeout=150)
    finally:
        nextflow.kill()
    assert nextflow.returncode == 0, said


def typed_into_a_shell(keys, folder, env):
    """The exit code of an interactive Bash, with job control, and all that its terminal showed."""
    keyboard, terminal = os.openpty()
    take_terminal = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
    shell = subprocess.Popen([sys.executable, "-Sc", take_terminal], stdin=terminal, cwd=folder, env=env)
    os.close(terminal)
    shown = b""
    try:
        os.write(keyboard, keys.encode())
        deadline_s = time.monotonic() + 150
        with contextlib.suppress(OSError):  # how Linux says that the shell has gone
            while (
                time.monotonic() < deadline_s
                and select.select([keyboard], [], [], 150)[0]
                and (more := os.read(keyboard, 65536))
            ):
                shown += more
    finally:
        os.close(keyboard)  # a hang-up, which the shell passes on to its jobs
    return shell.wait(30), shown.decode(errors="replace")


def only_warns_of_the_optional_log(said):
    return said.count("warning") == 1 and "the output *.log of RNA:ALIGN" in said


def test_following_a_run_publishes_what_nextflow_would(release, command, minio, point_at, tmp_path):
    results = point_at(minio).bucket()
    shutil.copytree(FOLLOWED, tmp_path, dirs_exist_ok=True)
    make(tmp_path, {"reads": EMPTY_FOLDER, "extra/reads/notes.txt": "notes"})
    for name in "ref.fa", *(f"reads/{sample}.fq" for sample in SAMPLES):
        (tmp_path / name).write_text(f"{name}\n")
    rules = (EXAMPLES / "publish.toml").read_text().replace("s3://results/", f"s3://{results}/")
    rules = rules.replace("STANDARD_IA", "REDUCED_REDUNDANCY")  # the only other class that MinIO has
    (tmp_path / "publish.toml").write_text(f'{rules}\n[[publish]]\npath = "{tmp_path}/ours/{{process}}"\n')

    def follow(nextflow, *arguments):
        return command.start(
            "publish",
            *arguments,
            "--rules",
            "publish.toml",
            "--follow",
            "--until-pid",
            nextflow.pid,
            "--json",
        )

    # With the example's config, outhaul alone publishes, and does so before the pipeline ends.
    nextflow = start_nextflow(release, tmp_path, "main.nf", "-c", EXAMPLES / "outhaul.config")
    follower = follow(nextflow, "--from-trace", "trace.txt")
    while not (tmp_path / "ours/MULTIQC/report.html").exists() and nextflow.poll() is None:
        time.sleep(0.05)
    (tmp_path / "go").write_text("last\n")
    finish(nextflow)
    _, said = follower.communicate(timeout=60)

    assert follower.returncode == 0 and only_warns_of_the_optional_log(said), said
    assert not any((tmp_path / name).exists() for name in ("own", "by-directive", "unused"))
    ours = files_in(tmp_path / "ours")
    assert ours["FASTQC/s1.html"] == "attempt 2\n" and ours["FETCH/genes.db"] == "genes\n"
    assert {"ANNOTATE/ref.fa", "ANNOTATE/reads/notes.txt", "ANNOTATE/.command.out"} < ours.keys()
    published = {
        **{f"bams/{s}/{s}.{end}": f"ALIGN/{s}.{end}" for s in SAMPLES for end in ("bam", "bai")},
        **{f"fastqc/{sample}.html": f"FASTQC/{sample}.html" for sample in SAMPLES},
        **{name.replace("MULTIQC", "multiqc"): name for name in ours if name.startswith("MULTIQC/")},
    }
    assert in_bucket(minio, results) == {f"run1/{key}": ours[name] for key, name in published.items()}
    bam = minio.client.head_object(Bucket=results, Key="run1/bams/s1/s1.bam")
    assert bam["StorageClass"] == "REDUCED_REDUNDANCY"

    origins = command("why", f"s3://{results}/run1/multiqc/report.html").out
    for sample in SAMPLES:
        assert f"RNA:FASTQC ({sample})" in origins and f"RNA:ALIGN ({sample})" in origins
        assert f"input {tmp_path}/reads/{sample}.fq" in origins
    assert "RNA:INDEX" in origins and f"input {tmp_path}/ref.fa" in origins
    assert "] FETCH" in command("why", tmp_path / "ours/FETCH/genes.db").out

    # Resumed with its own publishing and the default trace, Nextflow leaves the same files.
    before = {name: (tmp_path / "ours" / name).stat().st_mtime_ns for name in ours}
    nextflow = start_nextflow(release, tmp_path, "main.nf", "-resume", "-with-trace", "default.txt")
    follower = follow(nextflow, "--from-trace", "default.txt", "--work-dir", "work")
    finish(nextflow)
    _, said = follower.communicate(timeout=60)

    assert follower.returncode == 0 and only_warns_of_the_optional_log(said), said
    assert files_in(tmp_path / "own") == ours == files_in(tmp_path / "ours")
    assert {name: (tmp_path / "ours" / name).stat().st_mtime_ns for name in ours} == before

    # An ingest into a ledger that knows nothing gives Nextflow's trace back, with what the folders add.
    fresh = {"OUTHAUL_STATE_DIR": str(tmp_path / "fresh")}
    ingest = command("ingest", "default.txt", "--work-dir", "work", "--json", env=fresh)
    assert ingest.json["statuses"] == {"CACHED": 8, "FAILED": 1} and "warning" not in ingest.err
    assert command("trace", env=fresh).out == (tmp_path / "default.txt").read_text()
    rows = command("trace", "--format", "jsonl", env=fresh).rows
    assert [row["features"].pop("reads") for row in rows if row["process"] == "RNA:ALIGN"] == [42] * 2
    staged = {row["name"]: staged_sizes(row["workdir"]) for row in rows}
    # These two leave no links: one has its input copied, and the other works in a scratch folder.
    reports = [len(text) for name, text in ours.items() if name.startswith("FASTQC/")]
    for name, sizes in ("RNA:INDEX", [len("ref.fa\n")]), ("RNA:MULTIQC", reports):
        staged[name] = {"input_bytes": sum(sizes), "largest_input_bytes": max(sizes)}
    assert {row["name"]: row["features"] for row in rows} == staged
    [report] = tmp_path.glob("work/*/*/plots/b.svg")
    assert command("publish", report, "again/", env=fresh).code == 0
    assert f"input {tmp_path}/ref.fa" in command("why", "again/b.svg", env=fresh).out


def test_the_manuals_recipe_works_in_a_terminal(one_release, moto, point_at, tmp_path):
    results = point_at(moto).bucket()
    blocks = re.findall(r"^ +```\w+\n(.*?)^ +```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    config, rules, recipe = map(textwrap.dedent, blocks)
    assert rules in (EXAMPLES / "publish.toml").read_text()
    module = """
        process FASTQC {
            publishDir 'own'
            input: val sample
            output: tuple path("${sample}.html"), path('versions.yml')
            script: "echo qc > ${sample}.html; echo 0.12 > versions.yml"
        }
    """
    pipeline = """
        include { FASTQC; FASTQC as QC_RAW } from './module.nf'
        process BROKEN {
            input: val reports
            script: 'exit 3'
        }
        workflow {
            BROKEN(FASTQC(channel.of('s1', 's2')).mix(QC_RAW('raw')).collect())
        }
    """
    rules = rules.replace("s3://results/", f"s3://{results}/")
    make(
        tmp_path, {"outhaul.config": config, "publish.toml": rules, "module.nf": module, "main.nf": pipeline}
    )
    env = os.environ | one_release.env | {"TERM": "xterm", "HISTFILE": os.devnull}
    del env["NXF_ANSI_LOG"]

    code, shown = typed_into_a_shell(f"stty tostop\n{recipe}exit\n", tmp_path, env)

    # The alias is not matched, and the pipeline's failure is the recipe's, though outhaul succeeded.
    assert in_bucket(moto, results) == {"run1/fastqc/s1.html": "qc\n", "run1/fastqc/s2.html": "qc\n"}, shown
    assert code == 1 and "succeeded:" in shown and "Stopped" not in shown
    assert "exit status (3)" in (tmp_path / "nextflow.out").read_text() and not (tmp_path / "own").exists()


def test_following_a_lineage_store_publishes_what_nextflow_does(one_release, command, tmp_path):
    if one_release.version < "25.10":
        pytest.skip("the releases on Maven Central have no lineage: set OUTHAUL_TEST_NEXTFLOW")
    shutil.copytree(FOLLOWED, tmp_path, dirs_exist_ok=True)
    make(
        tmp_path, {"ref.fa": "ref", "reads/s1.fq": "s1", "go": "last", "on.config": "lineage.enabled = true"}
    )
    make(
        tmp_path,
        {
            "extra/reads/notes.txt": "notes",
            "publish.toml": f'[[publish]]\npath = "{tmp_path}/ours/{{process}}"\n',
        },
    )

    nextflow = start_nextflow(one_release, tmp_path, "main.nf", "-c", "on.config")
    words = "--from-lineage", ".lineage", "--rules", "publish.toml", "--follow", "--until-pid", nextflow.pid
    follower = command.start("publish", *words)
    finish(nextflow)
    _, said = follower.communicate(timeout=60)

    assert follower.returncode == 0 and "warning" not in said, said
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "own") and (tmp_path / "ours/FETCH").exists()


def test_the_module_publishes_from_tasks_whatever_the_names(release, minio, point_at, tmp_path):
    results = point_at(minio).bucket()
    for name in "batches.nf", "outhaul.nf":
        shutil.copy(EXAMPLES / name, tmp_path)
    (tmp_path / "odd").mkdir()
    for name in AWKWARD_NAMES:
        (tmp_path / "odd" / name).write_text(name)
    (tmp_path / "main.nf").write_text(
        """
        include { OUTHAUL } from './outhaul.nf'
        include { EXAMPLE } from './batches.nf'

        workflow {
            EXAMPLE()
            def odd = file('odd')
            OUTHAUL(channel.of(
                [odd, "${params.outdir}/directory"],
                [odd.listFiles().toList(), "${params.outdir}/list/"],
                [odd, file("${params.outdir}/path")],
                [odd, 'relative'],
            ), 2)
        }
        """
    )
    example = (tmp_path / "batches.nf").read_text()
    (tmp_path / "batches.nf").write_text(example.replace("workflow {", "workflow EXAMPLE {"))
    (tmp_path / "nextflow.config").write_text(
        s3_config(minio) + "process { withName: 'EXAMPLE:.*_BATCH' { ext.args = '--tag route=module' } }\n"
    )

    finish(start_nextflow(release, tmp_path, "main.nf", "--outdir", f"s3://{results}/run 1"))

    odd = {name: name for name in AWKWARD_NAMES}
    assert in_bucket(minio, results) == {
        **{f"run 1/bams/{sample}/{sample}.bam": "reads\n" for sample in ("s1", "s2", "s3")},
        **{f"run 1/{folder}/{name}": name for folder in ("directory", "list", "path") for name in odd},
    }
    assert files_in(tmp_path / "relative") == odd
    tagging = minio.client.get_object_tagging(Bucket=results, Key="run 1/bams/s1/s1.bam")
    assert tagging["TagSet"] == [{"Key": "route", "Value": "module"}]
    receipts = [path.read_text().splitlines() for path in tmp_path.glob("work/*/*/receipt.csv")]
    assert [row["status"] for lines in receipts for row in csv.DictReader(lines)] == ["copied"] * 15
    assert not list(tmp_path.rglob("ran"))
