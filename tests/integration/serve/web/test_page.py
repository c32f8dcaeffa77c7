import re
import shlex
import time

import pytest
from playwright.sync_api import expect

import outhaul
from outhaul.demo.servers import run_redis
from outhaul.serve.web import page, recent
from outhaul.state import record
from tests.support.browser import MARKUP, browser
from tests.support.cluster import in_background
from tests.support.waiting import until

__all__ = ["browser"]
DENIED = {"code": "AccessDenied", "status": 403, "operation": "CopyObject"}
PASSWORD = "hunter2hunter2"


def published(team, **options):
    return outhaul.publish(team.W, team.R, state_url=team.state, fail_on_error=False, **options).run


def test_a_browser_follows_a_run_from_the_queue_to_its_report(team, serve, browser, cli):
    team.seed(team.W, {"good": 1, "slow": 1, MARKUP.replace("/", ""): 1})
    team.fault("error", regex="script", message=MARKUP, **DENIED)
    team.stall(key="run1/slow")
    process, url = serve("--max-runs", "1")
    tab, events, requests = browser.new_page(viewport={"width": 400, "height": 700}), [], []
    tab.clock.install()
    tab.on("console", lambda message: events.append(message.text))
    tab.on("pageerror", events.append)
    tab.on("request", lambda request: requests.append(request.url))

    def sees(selector, words):
        until(
            lambda: (
                tab.clock.run_for(2000)
                or time.sleep(0.2)
                or words in "".join(tab.locator(selector).all_inner_texts())
            )
        )

    def is_plain_and_fits():
        return not tab.locator("img").count() and tab.evaluate("document.documentElement.scrollWidth") == 400

    tab.goto(url)
    tab.evaluate("getSelection().selectAllChildren(document.querySelector('#answer code'))")
    run = team.detach(run_name=MARKUP, labels=["<img>"], batch_size=1)
    sees(f"#running-{run}", "2 of 3")
    waiting = team.detach(team.W + "good", team.R + "again/", run_name="x" * 200)
    sees(f"#queued-{waiting}", "a head")
    for words in MARKUP, "<img>", "Last progress", "(this serve)":
        expect(tab.locator("#running")).to_contain_text(words)
    assert is_plain_and_fits()

    team.release()
    sees(f"#failed-{run}", "2 copied, 0 skipped, 1 failed")
    sees(f"#recent-{waiting}", "succeeded")
    expect(tab.locator("#failures .causes")).to_contain_text(f"AccessDenied ({MARKUP})")
    expect(tab.locator("#running article, #queued")).to_have_count(0)
    assert is_plain_and_fits() and tab.evaluate("getSelection().toString()") == team.state
    tab.emulate_media(color_scheme="dark")
    expect(tab.locator("body")).to_have_css("background-color", "rgb(14, 19, 25)")
    step = tab.locator("#failures .command").first.inner_text()

    tab.click("#failures a")
    expect(tab.locator("#found")).to_have_text("1–3 of 3")
    assert not events and set(requests) == {url, f"{url}runs/{run}"}

    tab.goto(url)
    process.kill()
    sees("#offline:visible", "serve does not answer")
    tab.close()
    team.clear_faults()
    assert cli(*shlex.split(step)[1:]).code == 0
    assert team.compare(team.W, team.R).missing == []


def test_the_next_step_is_a_resume_only_where_that_would_help(team, site):
    team.seed(team.W, {"a": 1, "b": 1})
    site = site()
    rule = team.fault("error", key="run1/a", **DENIED)
    denied = published(team)
    site.shows("failures", f"Next outhaul resume {denied} --state-url {team.state}")
    team.clear_faults(rule)
    site.shows("failures", f"Next nothing, since run {published(team)} has published the same")
    team.detach(team.W + "absent", team.R)
    assert "outhaul resume" not in site.shows("failures", "Next put that right, and publish again")


def test_a_run_whose_head_has_gone_silent_is_queued(team, site, monkeypatch):
    team.seed(team.W, {"a": 1})
    run = team.detach()
    team.rewrite(run, status=team.status(run) | {"state": "running"})
    monkeypatch.setattr(record, "LOST_AFTER_S", -1)
    site = site(most_runs=0)
    assert run in site.shows("queued", "a new head") and run not in site.text("running")
    assert (site.metrics()["runs queued"], site.metrics()["runs running"]) == (1, 0)


def test_many_runs_and_viewers_cost_few_requests(team, site, monkeypatch):
    team.seed(team.W, {"a": 1})
    model = team.stored(f"{(first := published(team))}.status.json")
    runs = [f"20200101-000000-{number:04}" for number in range(500)]
    team.seed(
        team.state, {f"{run}.status.json": model.replace(first.encode(), run.encode()) for run in runs}, 60
    )
    team.configure(log=True)
    site = site()

    def asked(operation):
        return [
            each
            for each in team.log()
            if each.operation == operation and each.query.get("prefix") != "runs/open/"
        ]

    assert site.shows("recent", "The last 50 of 501").index(first) < site.text("recent").index(runs[-1])
    team.rewrite(runs[0], warnings=["the oldest has changed"])
    monkeypatch.setattr(recent, "LIST_EVERY_S", 600)
    site.shows("recent", "the oldest has changed")
    assert len(asked("GetObject")) == 50 + 2  # one of which is the test's own

    team.stall()
    run = team.detach(team.W, team.R + "again/")
    site.shows("running", run)
    team.carry_on(drop=False)
    team.ended(run)
    listings = len(asked("ListObjectsV2"))
    site.shows("recent", run)
    assert len(asked("ListObjectsV2")) == listings


def test_what_is_damaged_shows_as_such(team, site):
    team.seed(team.W, {"a": 1})
    odd, cut, huge = (published(team) for _ in range(3))
    status = team.status(odd) | {"state": "failed", "started": "", "bytes": 2**63 - 1, "seconds": 9e18}
    error = f"\u202e\x1b redis://:{PASSWORD}@queue " + "long " * 100_000
    team.rewrite(odd, status=status | {"error": error}, failures=[{"cause": "", "files": 0, "example": ""}])
    team.rewrite(huge, throttles=10**400)
    team.put(team.state, {f"{cut}.ledger.gz": b"\x1f\x8b", "20200101-newer.status.json": b'{"format": 2}'})
    site = site()
    text = site.shows("failures", r"\u202e\x1b redis://***@queue long")
    assert f"{huge}.status.json is damaged" in text and "is from a newer outhaul" in text and len(text) < 4000
    for run in cut, huge:
        answer = site.get(f"/runs/{run}")
        assert answer.status_code == 502 and "is damaged" in answer.text
    for run in "20200101-absent", "..%2F..", "%00":
        assert site.get(f"/runs/{run}").status_code == 404


@pytest.mark.parametrize("counts", [{"copied": 1, "pending": -1}, {"copied": 1, "failed": -1, "bytes": -1}])
def test_a_running_run_with_impossible_counts_spoils_nothing(team, site, counts):
    team.seed(team.W, {"a": 1})
    run = team.detach()
    odd = {"state": "running", "is_planned": True, "last_progress": "9999-12-31T00:00:00+00:00"}
    team.rewrite(run, status=team.status(run) | odd | counts)
    site = site(most_runs=0)
    site.shows("running", run)
    assert site.metrics()[f"run_progress_age_seconds {run}"] == 0


def test_a_record_that_was_denied_is_read_again(team, site):
    team.seed(team.W, {"a": 1})
    published(team)
    team.fault("error", code="AccessDenied", status=403, operation="GetObject")
    site = site()
    site.shows("failures", "AccessDenied")
    team.clear_faults()
    site.shows("recent", "succeeded")


def test_a_state_url_that_is_out_of_reach_shows_as_such(team, site, monkeypatch):
    monkeypatch.setattr(page, "LATE_AFTER_S", 0)
    team.seed(team.W, {"a": 1})
    run, site = published(team), site()
    site.shows("recent", run)
    team.fault("error", code="AccessDenied", status=403)
    site.shows("trouble", "AccessDenied")
    assert site.get(f"/runs/{run}").status_code == 502
    team.clear_faults()
    until(lambda: not site.service.trouble)
    team.stall(None)
    site.shows("trouble", "It was last read")
    assert run in site.text("recent")


def test_one_report_is_made_at_a_time_and_the_last_is_kept(team, site):
    team.seed(team.W, {"a": 1})
    run, site = published(team), site()
    team.stall("GetObject", regex="ledger.gz")
    first = in_background(site.client.application.test_client().get, f"/runs/{run}")
    until(lambda: team.stats().stalled)
    second = site.get(f"/runs/{run}")
    assert (second.status_code, second.headers["Refresh"]) == (503, "2")
    team.release()
    assert f"{team.R}a" in first.result(30).text == site.get(f"/runs/{run}").text


def test_a_report_that_a_stop_cuts_short_is_no_fault(team, site):
    team.seed(team.W, {"a": 1})
    run, site = published(team), site()
    team.stall("GetObject", regex="ledger.gz")
    asked = in_background(site.get, f"/runs/{run}")
    until(lambda: team.stats().stalled)
    team.stop_serving()
    assert (asked.result(30).status_code, asked.result().text) == (503, "serve is stopping\n")


def test_links_are_relative(team, site):
    team.seed(team.W, {"a": 1})
    run, site = published(team), site()
    site.shows("recent", run)
    links = re.findall(r'(?:href|src)="([^#].*?)"', site.get("/").text)
    assert set(links) == {"data:,", "metrics", f"runs/{run}"}


def test_the_brokers_workers_are_listed(site, broker, tmp_path):
    site = site(broker=broker)
    assert "1 listening on the queue default" in site.shows("workers", "listening")
    assert (site.metrics()["broker_up"], site.metrics()["broker_workers"]) == (1, 1)


def test_a_broker_that_refuses_is_named_without_its_password(site, programs):
    with run_redis(programs("redis-server")) as redis:
        site = site(broker=redis.url.replace("//", f"//nobody:{PASSWORD}@"))
        site.shows("workers", f"cannot reach the broker at {redis.url}")
        assert PASSWORD not in site.get("/").text + site.get("/metrics").text
        assert site.metrics()["broker_up"] == 0 and "broker_workers" not in site.metrics()
