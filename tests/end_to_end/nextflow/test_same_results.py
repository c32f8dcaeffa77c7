"""A pipeline leaves the same files with outhaul as without. Nextflow itself is the reference."""

import json
import re
import subprocess

import pytest

from tests.support.nextflow.runs import ALONE, PIPELINES, WITH_OUTHAUL, s3_config
from tests.support.nextflow.trees import in_bucket, make, on_disk, staged_sizes

CORE = PIPELINES / "core"
SAMPLES = "s1", "it's (样本) 2", "s3"
# Nextflow's threads race for a target that several tasks share, and the loser may fail the run.
NO_RACES = "threadPool.PublishDir.minThreads = 1\nthreadPool.PublishDir.maxThreads = 1\n"
WAYS = {"alone": ALONE, "outhaul": WITH_OUTHAUL}


@pytest.fixture
def reads(tmp_path):
    return make(tmp_path / "reads", {"ref.fa": "ACGT"} | {f"{sample}.fq": sample for sample in SAMPLES})


@pytest.fixture
def both(start, reads, tmp_path):
    """Runs the pipeline both ways at once, each into `outdir` with its way's name for `{}`."""

    def run_both(release, outdir, *arguments, env=None, config=""):
        runs = [
            start(
                [*words, "run", CORE, "--reads", reads, "--outdir", outdir.format(way), *arguments],
                tmp_path / way,
                release.env | (env or {}),
                NO_RACES + config,
            )
            for way, words in WAYS.items()
        ]
        theirs, ours = (run.ends_with(0) for run in runs)
        assert heard_by(ours, outdir.format("outhaul")) == heard_by(theirs, outdir.format("alone"))
        assert all(event["exists"] for event in ours.heard[:-1]) and ours.heard[-1] == {"event": "complete"}
        return ours

    return run_both


def heard_by(run, outdir):
    return sorted(event["target"].partition(outdir)[2] for event in run.heard if event["event"] == "file")


def summary_of(run):
    [summary] = re.findall(r"^outhaul: (\d+ (?:copied|moved).*)", run.said, re.MULTILINE)
    return summary


def test_to_a_local_folder_over_links_then_changed_and_resumed(both, release, reads, tmp_path, cli):
    folders = [tmp_path / way / "results" for way in WAYS]

    def results():
        theirs, ours = map(on_disk, folders)
        assert ours == theirs
        return ours

    def tasks_of(run):
        rows = cli("trace", "--format", "jsonl", "--state-dir", run.folder / ".outhaul").rows
        tasks = [row for row in rows if row["process"] != "OUTHAUL"]
        assert [task["features"] for task in tasks] == [staged_sizes(task["workdir"]) for task in tasks]
        return tasks

    older = make(tmp_path / "older", {"index/stale": "older", "s1.bam": "older"}, age_s=3600)
    for folder in folders:
        make(folder, {"first/s1.bam": "first", "deep/s1.bam": "s10\n", "qc/s1_qc/stale": "old"}, age_s=3600)
        for link, to in ("index/index", "index"), ("align/s1/s1.bam", "s1.bam"):
            (folder / link).parent.mkdir(parents=True)
            (folder / link).symlink_to(older / to)

    run = both(release, "results")
    first = results()
    assert len(first) == 40 and (first["index/index/genome.fa"], first["qc/tmp"]) == ("ACGT", None)
    assert on_disk(older) == {"index/stale": "older", "s1.bam": "older"}
    assert "left to Nextflow" not in summary_of(run)
    assert re.findall(r"WARN.*outhaul: (\d+ targets) had more than one source", run.said) == ["2 targets"]
    why = cli("why", folders[1] / "align/s1/s1.bam", "--state-dir", run.folder / ".outhaul").out
    assert "ALIGN (s1)" in why and "INDEX" in why and f"{reads}/ref.fa" in why

    [task] = [row for row in tasks_of(run) if row["name"] == "INDEX"]
    assert (task["status"], task["exit"]) == ("COMPLETED", 0) and task["workdir"].startswith(str(run.folder))
    if release.version >= "26.04":
        assert (task["numSpotInterruptions"], task["gpuMetrics"]) == (2, {"name": "A10G", "pct": 71})

    for folder in folders:  # of QC, which stays cached
        (folder / "qc/s1_qc/report.html").unlink()
        (folder / "qc/s1_qc").rmdir()
        (folder / "summary.html").write_text("edited")
    run = both(release, "results", "-resume", "--edition", "2", "--last_mode", "copyNoFollow")
    second = results()
    assert {task["status"] for task in tasks_of(run)} == {"CACHED", "COMPLETED"}
    assert second.keys() ^ first.keys() == {f"index/index/of-edition-{number}" for number in "12"}
    assert (second["align/s1/s1.bam"], second["summary.html"]) == ("s12\n", "edited")
    assert "1 left to Nextflow" in summary_of(run) and "/results/summary.html;" in run.said


def test_from_a_local_disk_to_minio_with_a_move_and_cleanup(both, one_release, minio, tmp_path):
    bucket = minio.bucket()
    for way in WAYS:
        for key in "first/s1.bam", "align/s1/s1.bam", "qc/s1_qc/report.html", "qc/s1_qc/stale":
            minio.client.put_object(Bucket=bucket, Key=f"{way}/{key}", Body=b"old")

    config = s3_config(minio) + "cleanup = true\n"
    run = both(one_release, f"s3://{bucket}/{{}}", "--last_mode", "move", env=minio.env, config=config)

    ours = in_bucket(minio, bucket, "outhaul/")
    linked = {"index/index/genome.fa": "ACGT"}  # 26.04 uploads a directory without its links, in silence
    assert ours == linked | in_bucket(minio, bucket, "alone/") and len(ours) == 34
    assert "left to Nextflow" not in summary_of(run)
    assert not [path for path in (run.folder / "work").glob("??/*/*") if path.is_file()]


def test_from_minio_to_minio_through_redis_and_two_workers(
    both, start, one_release, reads, minio, redis_server, command, tmp_path
):
    # The local executor cannot work on S3. With its outputs in a storeDir there, a task only publishes.
    def storing(folder):
        return f"process.storeDir = {{ \"{folder}/${{task.process}}/${{task.tag ?: 'one'}}\" }}\n"

    work, results = minio.bucket(), minio.bucket()
    words = [*ALONE, "run", CORE, "--reads", reads, "--outdir", "unused"]
    start(words, tmp_path / "first", one_release.env, NO_RACES + storing(tmp_path / "store")).ends_with(0)
    for name, text in on_disk(tmp_path / "store").items():
        minio.client.put_object(Bucket=work, Key=name + "/" * (text is None), Body=(text or "").encode())
    workers = [
        command.start("worker", "--broker", redis_server.url, env=minio.env, stderr=subprocess.DEVNULL)
        for _ in range(2)
    ]

    config = s3_config(minio) + storing(f"s3://{work}")
    config += f"outhaul {{ broker = '{redis_server.url}'; batchSize = 1 }}\n"
    run = both(one_release, f"s3://{results}/{{}}", env=minio.env, config=config)

    ours = in_bucket(minio, results, "outhaul/")
    assert ours == in_bucket(minio, results, "alone/") and len(ours) == 34
    jobs = command("trace", "--format", "jsonl", "--state-dir", run.folder / ".outhaul").rows
    assert len({job["worker"] for job in jobs}) == len(workers)


OUTPUTS = """
{preview}
process MAKE {{
    input:
    val id

    output:
    tuple val(id), path('*.txt'), path('qc')

    script:
    "mkdir qc; echo $id | tee ${{id}}.txt > qc/a.html"
}}

workflow {{
    main:
    samples = MAKE(channel.of('s1'))

    publish:
    {publish}
}}

output {{
    samples {{
        path 'by/sample'
        index {{
            path 'samples.json'
        }}
    }}
}}
"""


@pytest.mark.every_release
def test_workflow_outputs_and_their_index_files(start, release, tmp_path):
    preview = "nextflow.preview.output = true" * (release.version < "25.10")
    publish = "samples >> 'samples'" if release.version < "25" else "samples = samples"
    (script := tmp_path / "main.nf").write_text(OUTPUTS.format(preview=preview, publish=publish))
    config = "workflow.output.mode = 'copy'\n"
    runs = [
        start([*words, "run", script], tmp_path / way, release.env, config) for way, words in WAYS.items()
    ]

    theirs, ours = (
        json.dumps(on_disk(run.ends_with(0).folder / "results"), sort_keys=True).replace(str(run.folder), "")
        for run in runs
    )
    assert ours == theirs and "/results/by/sample/s1.txt" in ours and "samples.json" in ours
    assert summary_of(runs[1]).startswith("2 copied")
