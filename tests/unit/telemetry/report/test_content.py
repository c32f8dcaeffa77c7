import html
import re

import pytest

from outhaul_core.trace import TraceRecord
from outhaul_telemetry.features.tables import read_table
from outhaul_telemetry.report import receipt, timeline
from outhaul_telemetry.report.page import write_report
from outhaul_telemetry.report.throughput import copy_charts
from outhaul_telemetry.report.time_axis import TimeAxis, spans_of
from tests.support.made_up_runs import copy_job, pipeline_tasks, row, summary_of


@pytest.fixture
def text_of(tmp_path):
    def render(records=(), rows=(), state_url=None, **summary):
        run = summary_of("run-1", **summary)
        write_report(tmp_path / "r.html", run, iter(records), iter(rows), state_url=state_url)
        body = (tmp_path / "r.html").read_text().partition("<main>")[2].partition("</main>")[0]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())

    return render


@pytest.mark.parametrize(
    ("summary", "headline"),
    [
        ({"copied": 1200}, "All 1,200 files arrived"),
        ({"copied": 1, "skipped": 2}, "All 3 files arrived or needed no copy"),
        ({"copied": 8, "failed": 2, "state": "failed"}, "2 of 10 files did not arrive"),
        ({"copied": 8, "pending": 2, "state": "interrupted"}, "2 of 10 files still to come"),
        ({"copied": 8, "state": "running"}, "The run has not finished"),
        ({"copied": 8, "state": "failed", "error": "input incomplete"}, "The run failed input incomplete"),
        ({}, "There was nothing to publish"),
    ],
)
def test_the_page_opens_on_the_answer(text_of, summary, headline):
    assert text_of(**summary).startswith(f"run-1 {summary.get('state', 'succeeded')} {headline}")


def test_a_failure_in_the_receipt_outranks_a_stale_summary(text_of):
    assert "1 of 2 files did not arrive" in text_of(rows=[row(0), row(1, "failed")], copied=1)


def test_a_skipped_file_shows_why(text_of):
    skipped = row(0, "skipped")._replace(reason="the target is this source")
    assert "part_0.bam the target is this source" in text_of(rows=[skipped], skipped=1)


def test_a_task_that_a_retry_completed_has_not_failed(text_of):
    tasks = list(pipeline_tasks())
    text = text_of(tasks)
    assert "All 24 tasks succeeded" in text
    assert "DEEPVARIANT NVIDIA A10G 6 62% / 98% 16.9 GB of 22.5 GB" in text
    assert "1 of 24 tasks failed" in text_of([task for task in tasks if task.attempt != 2])


def test_a_real_trace_with_default_columns_is_drawn(text_of, shared_data):
    text = text_of(read_table(shared_data / "traces/aws-batch-retries.human.txt"))
    assert "Task attempts 1,368 Failed attempts 516" in text
    assert "Tasks by process" in text


def attempt(process, held_gb, peak_gb, hours, code=0, **fields):
    sizes = {"memory": held_gb and held_gb << 30, "peak_rss": peak_gb and peak_gb << 30}
    return TraceRecord(process=process, exit=code, realtime=hours * 3_600_000, **sizes, **fields)


def test_requests_stand_beside_use_with_the_most_waste_first(text_of):
    asked = {"cpus": 4, "pcpu": 150, "time": 8 * 3_600_000}
    text = text_of(
        [
            attempt("SLOW", 2, 1, 7),
            attempt("SLOW", 2, 3, 1),  # more than it asked for makes up for nothing
            attempt("SLOW", 2, None, 50),  # its use is unknown, and so is its waste
            attempt("ALIGN", 8, None, 1, code=137, **asked),
            attempt("ALIGN", 16, 10, 3, **asked),
            copy_job(0, 1, cpus=64, pcpu=50),
        ]
    )
    assert "46% of the memory that tasks held went unused: 33 of 72 GB-hours" in text
    assert "failed attempts held 8." in text
    assert (
        "ALIGN 2 attempts · 1 failed 1 killed, exit 137 10 GB of 8 GB to 16 GB 2h / 3h of 8h 1.5 of 4"
        " 26 GB-hours 46% of what it held"
        " SLOW 3 attempts 2 GB / 3 GB of 2 GB 7h / 2d 2h – 7 GB-hours 44% of what it held"
        " copy jobs 1 attempt – 1s 0.5 – "
    ) in text
    assert "outhaul predict estimate run-1 --directives" in text
    assert "trace.fields" not in text


def test_missing_requests_are_named_once_and_get_no_column(text_of):
    text = text_of([attempt("A", None, 1, 1), attempt("B", None, 2, 1)])
    assert text.count("trace.fields") == 1 and "add memory,time,cpus to trace.fields" in text
    assert "Process Peak memory Time A 1 attempt 1 GB 1h B 1 attempt 2 GB 1h" in text
    assert "add time to trace.fields" in text_of([attempt("A", 2, 1, 1, cpus=1)])
    assert not re.search("trace.fields|predict", text_of([copy_job(0, 1)]))


def test_blank_and_odd_records_cost_only_their_detail(text_of):
    odd = TraceRecord(start=10**18, pcpu=1e300, gpu_metrics={"pct": "high", "name": [1], "mem": None})
    text = text_of([TraceRecord(), odd, copy_job(0, 0)], [row(0, name="caf\udce9")], copied=1)
    assert "caf\\udce9" in text
    assert "unnamed 2 attempts" in text


def test_failures_group_by_cause_whatever_file_and_request_they_name():
    denied = "copy {source} to {target}: 403 AccessDenied (request 4442587FB7D0A2F{number})"
    rows = [row(n, "failed", f"my file {n}", denied) for n in range(7)]
    causes = receipt.ReceiptSummary([row(9, "failed", error="copy {source}: 404 NoSuchKey"), *rows]).causes
    assert [(cause.text, cause.files) for cause in causes] == [
        ("copy … to …: 403 AccessDenied (request …)", 7),
        ("copy …: 404 NoSuchKey", 1),
    ]


def test_the_page_admits_to_failures_that_do_not_fit(text_of, monkeypatch):
    monkeypatch.setattr(receipt, "MAX_PACKED_BYTES", 10_000)
    text = text_of(rows=(row(n, "failed") for n in range(3000)), failed=3000)
    kept, left = re.search(r"searches (\S+) of 3,000 rows, failures first; (\S+) failed", text).groups()
    assert int(kept.replace(",", "")) + int(left.replace(",", "")) == 3000
    assert "outhaul receipt run-1 --format csv" in text


def test_throughput_counts_each_file_and_byte_once():
    spans = spans_of(
        [
            copy_job(0, 5, files=1000, size=10 << 20, status="FAILED"),
            copy_job(0, 10, files=1000, size=10 << 20, attempt=2),
            copy_job(5, 5, files=1, size=50 << 20, step="parts"),
        ]
    )
    files, data = copy_charts(TimeAxis(spans))
    assert (files.mean, files.peak, data.mean, data.peak) == ("100", "100", "6 MB", "11 MB")


def test_a_stored_runs_commands_name_its_state_url(text_of):
    text = text_of(pending=1, state="interrupted", state_url="s3://work/our runs/")
    assert "outhaul resume run-1 --state-url 's3://work/our runs/'" in text


def test_the_wait_before_a_resume_is_cut_from_the_axis():
    axis = TimeAxis(spans := spans_of([copy_job(0, 10), copy_job(86_410, 10)]))
    assert (axis.paused_ms, axis.share(spans[1].start_ms)) == (86_400_000, 0.5)


def test_a_crowded_timeline_keeps_every_troubled_attempt():
    jobs = [copy_job(n, 1, worker=f"w{n % 100}", attempt=2 if n % 500 == 99 else 1) for n in range(5000)]
    spans = spans_of(jobs)
    drawn = timeline.Timeline(TimeAxis(spans), lambda record: record.worker)
    assert (len(drawn.lanes), drawn.lanes[-1].name) == (timeline.MAX_LANES, "69 others")
    assert sum(bar.kind == "retry" for lane in drawn.lanes for bar in lane.bars) == 10
    assert (drawn.merged, drawn.merged_troubled) == (4990, 0)
