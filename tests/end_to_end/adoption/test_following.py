"""The follow route through the real command, beside a replayed pipeline."""

import json
import subprocess
import sys

import pytest

from tests.support.replay import Replay


@pytest.fixture
def results(standin, point_at, tmp_path):
    bucket = point_at(standin).bucket()
    (tmp_path / "publish.toml").write_text(f'[[publish]]\npath = "s3://{bucket}/{{process|lower}}"\n')
    return bucket


@pytest.fixture
def pipeline(standin, tmp_path):
    return Replay(tmp_path, f"s3://{standin.bucket()}/work", standin.client)


@pytest.fixture
def nextflow():
    """A process that stands for the pipeline's, and ends when its input is closed."""
    with subprocess.Popen([sys.executable, "-Sc", "open(0).read()"], stdin=subprocess.PIPE) as process:
        yield process


def following(pipeline, route):
    tasks = [f"--from-{route}", getattr(pipeline, route), "--work-dir", pipeline.work_dir]
    return ["publish", *tasks, "--rules", "publish.toml", "--json"]


def ending(process):
    output, messages = process.communicate(timeout=90)
    assert process.returncode == 0, messages
    return json.loads(output)


@pytest.mark.parametrize(("route", "until"), [("trace", "pid"), ("lineage", "file")])
def test_outputs_are_published_while_the_pipeline_runs_and_not_again_when_it_resumes(
    command, standin, results, pipeline, nextflow, route, until
):
    done = command.folder / "done"
    end = ["--until-pid", nextflow.pid] if until == "pid" else ["--until-file", done]
    head = command.start(*following(pipeline, route), "--follow", *end)

    index = pipeline.task("RNA:INDEX", {"ref.idx": b"index"}, scratch={"tmp.sam": b"scratch"})
    standin.wait_until(lambda: standin.keys(results) == ["index/ref.idx"] or head.poll() is not None, 60)
    assert head.poll() is None, head.stderr.read()
    staged = {"ref.idx": index / "ref.idx"}
    pipeline.task("RNA:ALIGN", {"s1.bam": b"half"}, tag="s1", inputs=staged, status="FAILED")
    align = pipeline.task("RNA:ALIGN", {"s1.bam": b"whole"}, tag="s1", inputs=staged)
    nextflow.stdin.close() if until == "pid" else done.touch()

    assert ending(head)["copied"] == 2
    assert standin.keys(results) == ["align/s1.bam", "index/ref.idx"]
    assert standin.client.get_object(Bucket=results, Key="align/s1.bam")["Body"].read() == b"whole"

    why = command("why", f"s3://{results}/align/s1.bam")
    assert why.code == 0, why.err
    assert all(part in why.out for part in (align / "s1.bam", "RNA:ALIGN (s1)", "ref.idx", "RNA:INDEX")), (
        why.out
    )
    assert command("report", "-o", "report.html").code == 0
    page = (command.folder / "report.html").read_text()
    assert all(part in page for part in ("RNA:INDEX", "RNA:ALIGN", "align/s1.bam"))

    pipeline.resume()
    standin.clear_counts()
    again = command(*following(pipeline, route)).json
    assert (again["state"], again["skipped"], standin.count("CopyObject")) == ("succeeded", 2, 0)


def test_a_pipeline_that_ends_with_no_trace_is_no_success(command, results, pipeline, nextflow):
    pipeline.trace.unlink()
    head = command.start(*following(pipeline, "trace"), "--follow", "--until-pid", nextflow.pid)
    nextflow.stdin.close()
    _, messages = head.communicate(timeout=90)
    assert head.returncode == 2 and "trace.txt" in messages and "Traceback" not in messages
