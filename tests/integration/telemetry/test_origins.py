import json
import re
from pathlib import Path

import pytest

import outhaul

MARKUP = '<img src=x onerror=alert(1)>"].bam'


@pytest.fixture
def s3(standin, point_at):
    standin.seed("results", {})
    return point_at(standin)


def chain(step):
    return [
        (step["kind"], step["name"] or step["ref"]),
        *(chain(step["origins"][0]) if step["origins"] else ()),
    ]


def test_why_goes_through_every_run_to_the_pipelines_input(cli, replay, s3):
    pipeline = replay(s3)
    first = outhaul.publish(pipeline.tasks[2] / "s1.bam", "s3://results/bams/")
    cli("ingest", pipeline.trace, "--work-dir", pipeline.work_dir)
    outhaul.publish("s3://results/bams/", "s3://results/archive/")
    outhaul.publish(pipeline.tasks[2] / "s1.bam", "s3://results/bams/")  # skipped, and so not its origin
    step = cli("why", "s3://results/archive/s1.bam", "--json").json
    assert chain(step) == [
        ("published", "s3://results/archive/s1.bam"),
        ("published", "s3://results/bams/s1.bam"),
        ("task", "ALIGN (s1)"),
        ("task", "INDEX"),
        ("input", "/data/ref.fa"),
    ]
    assert step["origins"][0]["run"] == first.run
    assert cli("why", "s3://results/archive/s2.bam").code == 2


@pytest.mark.parametrize("spell", [str, str.upper, "[{}]".format])
@pytest.mark.parametrize("with_folders", [True, False])
def test_a_manifest_may_name_a_task_by_its_short_hash(cli, replay, spell, with_folders):
    pipeline = replay()
    cli("ingest", pipeline.trace, *["--work-dir", "work"] * with_folders)
    Path("moved.bam").write_text("reads")
    row = {"source": "moved.bam", "target": "out/", "task": spell(pipeline.tasks[2].row["hash"])}
    Path("files.jsonl").write_text(json.dumps(row))
    outhaul.publish(manifest="files.jsonl")
    assert chain(cli("why", "out/moved.bam", "--json").json)[1] == ("task", "ALIGN (s1)")
    assert "ALIGN (s1)" in cli("dag").out


def test_a_short_hash_that_two_tasks_share_names_neither(cli):
    rows = [f"ab/123456\t{name}\t/w/ab/123456{name * 24}\n" for name in "cd"]
    Path("trace.txt").write_text("hash\tname\tworkdir\n" + "".join(rows))
    cli("ingest", "trace.txt")
    Path("files.csv").write_text(
        f"source,target,task\ntrace.txt,a,ab/123456\ntrace.txt,b,ab123456{'d' * 24}\n"
    )
    outhaul.publish(manifest="files.csv")
    assert "(not ingested)" in cli("why", "a").out
    assert "[ab/123456] d" in cli("why", "b").out


def test_dag_and_report_show_a_publish_with_its_pipeline_and_markup_stays_text(cli, replay, s3):
    pipeline = replay(s3, MARKUP)
    for _ in range(2):
        cli("ingest", pipeline.trace, "--work-dir", pipeline.work_dir, "--fusion")
    outhaul.publish(pipeline.tasks[2] / MARKUP, "s3://results/")
    kinds = [node["kind"] for node in cli("dag", "--format", "json").json["nodes"]]
    assert sorted(kinds) == ["copy", "input", "published", "task", "task", "task"]
    assert "<img" not in cli("dag").out
    assert r"alert(1)>\"].bam" in cli("dag", "--format", "dot").out
    assert cli("report", "-o", "pages/run.html").code == 0
    page = Path("pages/run.html").read_text()
    assert "<img" not in page
    for text in "The one file arrived", "&lt;img src=x", "ALIGN", "Tesla T4":
        assert text in page
    advised = re.search(r"outhaul predict estimate (\S+) --directives", page)[1]
    assert "ALIGN" in cli("trace", advised).out  # the ingest, since the publish holds no tasks


def test_an_ingest_alone_has_a_report(cli, replay):
    cli("ingest", replay().trace)
    cli("report")
    assert "All 2 tasks succeeded" in Path("outhaul-report.html").read_text()


def test_a_file_that_failed_or_was_left_alone_has_no_origin(cli, s3):
    s3.seed("work", {"a": 1, "denied": 1, "kept": 1})
    s3.seed("results", {"kept": 2})
    s3.fault("error", operation="CopyObject", key="denied", code="AccessDenied")
    outhaul.publish("s3://work/", "s3://results/", overwrite="false", fail_on_error=False)
    nodes = cli("dag", "--format", "json").json["nodes"]
    assert [node["ref"] for node in nodes if node["kind"] == "published"] == ["s3://results/a"]
    assert [cli("why", f"s3://results/{key}").code for key in ("a", "denied", "kept")] == [0, 2, 2]
