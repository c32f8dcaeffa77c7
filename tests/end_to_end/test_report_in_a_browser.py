import pytest
from playwright.sync_api import expect

from outhaul_core.trace import PublishedFile, Task, TraceRecord
from outhaul_telemetry.report import receipt
from outhaul_telemetry.report.overview import Overview
from outhaul_telemetry.report.page import write_report
from tests.support.browser import MARKUP, browser
from tests.support.made_up_runs import (
    START_MS,
    copy_job,
    copy_jobs,
    made,
    pipeline_tasks,
    row,
    summary_of,
    task,
)

__all__ = ["browser"]


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and fails the test on any console message, script error or request."""
    page, path, events = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))

    def open_report(summary, records, rows, graph=None):
        write_report(path, summary, records, rows, graph)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert events == [path.as_uri()]


def test_the_receipt_is_searched_filtered_and_paged(opened):
    rows = [*map(row, range(1200)), row(1200, "failed", "Café.bam", "archived")]
    page = opened(summary_of("r", copied=1200, failed=1), copy_jobs(), rows)
    found, lines = page.locator("#found"), page.locator("#rows tr")
    expect(found).to_have_text("1–50 of 1,201")
    expect(lines.first).to_contain_text("archived")
    page.click("#next")
    expect(found).to_have_text("51–100 of 1,201")
    page.fill("#search", "SAMPLE_0119 part_1199.")
    expect(lines).to_have_text([f"copied {rows[1199].target}{rows[1199].source}1.8 MB1native2"])
    page.select_option("#status", "failed")
    expect(found).to_have_text("No row matches")
    page.fill("#search", "cafe\u0301")
    expect(lines).to_have_count(1)


def test_markup_in_any_name_stays_text(opened):
    summary = summary_of(MARKUP, MARKUP, MARKUP, failed=1, error=MARKUP, labels=[MARKUP])
    record = TraceRecord(process=MARKUP, name=MARKUP, exit=1, start=START_MS, gpu_metrics={"name": MARKUP})
    graph = Overview([Task(record=record)], [PublishedFile("s3://w/a", f"s3://r/{MARKUP}", job=1)])
    records = [record, copy_job(0, 1, worker=MARKUP, name=MARKUP)]
    page = opened(summary, records, [row(0, "failed", MARKUP, "bad")._replace(error=MARKUP)], graph)
    page.fill("#search", "</script>")
    expect(page.locator("#found")).to_have_text("1–1 of 1")
    for section in (
        "#answer",
        "#causes",
        "#task-failures",
        "#timeline",
        ".usage",
        "#gpus",
        "#graph svg:visible",
        "#rows",
    ):
        expect(page.locator(section)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_a_long_receipt_keeps_its_last_failure_and_says_what_it_left_out(opened, monkeypatch):
    monkeypatch.setattr(receipt, "MAX_ROWS", 1200)
    rows = (row(n, "failed" if n == 4999 else "copied") for n in range(5000))
    page = opened(summary_of("r", copied=4999, failed=1), [], rows)
    page.fill("#search", "part_4999")
    expect(page.locator("#found")).to_have_text("1–1 of 1 (3,999 rows are not on this page)")
    expect(page.locator("#left-out")).to_contain_text("1,001 of 5,000 rows, among them every failed")


def test_the_graph_opens_on_the_whole_pipeline_legibly_on_any_screen(opened):
    tasks = [
        task(n, f"STEP_{n // 2} ({n})", n // 4 * 2 - 2 if n > 3 else f"s3://in/{n}/a") for n in range(120)
    ]
    files = [PublishedFile(made(n % 120), f"s3://r/sample_{n}/a", 1) for n in range(1200)]
    page = opened(summary_of("r", copied=1200), [], [], Overview(tasks, files))
    for width in 1280, 360:
        page.set_viewport_size({"width": width, "height": 700})
        page.click("nav a[href='#graph']")
        labels = page.locator("#graph svg:visible text:not(.detail)")
        expect(labels).to_have_count(60 + 4 + 1)
        expect(labels.filter(has_text="STEP_0")).to_be_in_viewport(ratio=1)
        card = page.locator("#graph figure").bounding_box()
        for box in labels.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())"):
            assert 0 <= box["left"] < box["right"] <= width
            assert card["y"] <= box["top"] < box["bottom"] <= card["y"] + card["height"]
            assert box["height"] >= 9


def test_it_follows_the_colour_scheme_and_fits_a_phone(opened):
    page = opened(summary_of("r", copied=1), [*pipeline_tasks(), *copy_jobs()], [row(0, name="x" * 300)])
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 19, 25)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".usage").bounding_box()["width"] <= 360
