import re
from importlib.resources import files

import urllib3
import yaml

from outhaul.demo.servers import HOST, ServerProcess, free_port
from outhaul.serve.web.metrics import CAUSES
from tests.conftest import CHECKOUT
from tests.support.waiting import until

RULES = files("outhaul.serve").joinpath("alerts.yml").read_text()
ALERTS = set(re.findall(r"alert: (\w+)", RULES))


def counters(site):
    return {
        name: value for name, value in site.metrics().items() if "_total" in name and "process" not in name
    }


def counted(site):
    """Those above 0, once its runs have left."""
    until(lambda: not site.service.driving)
    return {name: value for name, value in counters(site).items() if value}


def test_counters_begin_at_0_and_sort_failures_by_a_code(team, site):
    codes = {"AccessDenied": 403, "InvalidObjectState": 403, "KMS.DisabledException": 400, "MadeUp": 400}
    team.seed(team.W, {"good": 700, "throttled": 50, **dict.fromkeys(codes, 1)})
    for code, status in codes.items():
        team.fault("error", code=code, status=status, operation="CopyObject", key=f"run1/{code}")
    team.fault("error", code="SlowDown", operation="CopyObject", key="run1/throttled", times=2)
    site = site()
    at_first = counters(site)
    assert set(at_first.values()) == {0}

    team.ended(team.detach([team.W, f"s3://{team.work}/absent"], team.R))
    assert counted(site) == {
        "files_total copied": 2,
        "files_total failed": 5,
        "copied_bytes_total": 750,
        **{
            f"failures_total {each}": 1
            for each in ("AccessDenied", "InvalidObjectState", "KMS", "NoSuchKey", "Other")
        },
        "throttles_total": 2,
        "runs_ended_total failed": 1,
    }
    assert counters(site).keys() == at_first.keys()


def test_counters_add_up_over_the_serves_that_share_a_run(team, site):
    team.seed(team.W, {"a": 100, "b": 20, "slow": 3})
    team.stall(key="run1/slow")
    first, run = site(), team.detach(batch_size=1)
    until(lambda: team.status(run)["copied"] == 2)
    team.stop_serving()
    team.carry_on()
    second = site()
    team.ended(run)
    assert counted(second) == {
        "files_total copied": 1,
        "copied_bytes_total": 3,
        "runs_ended_total succeeded": 1,
    }
    assert {name: value for name, value in counters(first).items() if value} == {
        "files_total copied": 2,
        "copied_bytes_total": 120,
    }


def test_what_an_earlier_head_did_beyond_its_checkpoint_takes_nothing_away(team, site):
    team.seed(team.W, {"a": 1})
    team.stall()
    run = team.detach()
    failures = [{"cause": "AccessDenied", "files": 9, "example": ""}]
    team.rewrite(run, status=team.status(run) | {"copied": 9, "failed": 9, "bytes": 9}, failures=failures)
    site = site(most_runs=0)  # until it is counting
    site.service.most_runs = 1
    until(lambda: site.metrics()["backlog_files"])
    team.carry_on(drop=False)
    team.ended(run)
    assert counted(site) == {
        "files_total copied": 1,
        "copied_bytes_total": 1,
        "runs_ended_total succeeded": 1,
    }


def test_gauges_are_of_every_open_run_and_a_runs_series_end_with_it(team, site):
    team.seed(team.W, {"a": 100, "b": 20})
    team.stall()
    driver, onlooker = site(most_runs=1), site(most_runs=0)
    running = team.detach()
    until(lambda: onlooker.metrics().get(f"run_progress_age_seconds {running}", 0) > 1.5)
    queued = team.detach(team.W, team.R + "again/")
    until(lambda: onlooker.metrics()["oldest_queued_age_seconds"])
    expected = {
        "runs running": 1,
        "runs queued": 1,
        "backlog_files": 2,
        "backlog_bytes": 120,
        "driven_runs": 0,
    }
    expected |= {f"run_backlog_files {running}": 2, f"run_workers {running}": 1}
    until(lambda: expected.items() <= onlooker.metrics().items())
    assert driver.metrics()["driven_runs"] == 1

    team.carry_on(drop=False)
    team.ended(queued)
    until(lambda: not onlooker.service.open_runs)
    assert not counted(onlooker) and not [name for name in onlooker.metrics() if name.startswith("run_")]


def test_the_manual_names_every_metric_cause_and_alert(site, redis_server):
    manual = (CHECKOUT / "docs/reference/serve.md").read_text()
    site = site(broker=redis_server.url)
    until(lambda: site.metrics()["broker_up"])
    served = re.findall(r"# TYPE (outhaul_\w+)", site.get("/metrics").text)
    assert set(re.findall(r"`(outhaul_\w+)", manual)) == set(served)
    assert set(re.findall(r"`(Outhaul\w+)`", manual)) == ALERTS
    assert all(f"`{cause}`" in manual for cause in CAUSES)


def test_prometheus_scrapes_it_and_fires_every_alert(team, serve, programs, tmp_path):
    """With each rule's minutes of patience cut to a second."""
    process, url = serve("--max-runs", "1")
    (tmp_path / "alerts.yml").write_text(re.sub(r"> \d\d+", "> 1", re.sub(r"for: \w+", "for: 0s", RULES)))
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "outhaul", "static_configs": [{"targets": [url.split("/")[2]]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address, log = f"{HOST}:{free_port()}", tmp_path / "prometheus.log"
    command = [programs("prometheus"), f"--web.listen-address={address}"]

    def ask(path, **fields):
        return urllib3.request("GET", f"http://{address}/api/v1/{path}", fields=fields).json()["data"]

    def fires(*names):
        def firing():
            return {
                each["labels"]["alertname"]: each["annotations"]["summary"]
                for each in ask("alerts")["alerts"]
            }

        return until(
            lambda: (
                (found := firing()).keys() >= (wanted := {f"Outhaul{name}" for name in names})
                and {name: found[name] for name in wanted}
            )
        )

    with ServerProcess("Prometheus", command, log, lambda: "Server is ready" in log.read_text()).running():
        team.seed(team.W, {"a": 1, "b": 1})
        team.fault("error", code="AccessDenied", status=403, operation="CopyObject", key="run1/a")
        team.stall(prefix="run1/slow/")
        until(lambda: ask("query", query="outhaul_runs_ended_total == 0")["result"])
        assert not ask("query", query='ALERTS{severity="warning"}')["result"]
        team.ended(team.detach())
        for number in 1, 2:
            team.detach(team.W, f"{team.R}slow/{number}/")
        fired = fires("RunFailed", "FilesFailing", "RunStalled", "RunWaiting")
        team.stall("ListObjectsV2")
        fired |= fires("StateUrlUnread")
        process.kill()
        fired |= fires("ServeDown")
    assert fired.keys() == ALERTS and fired["OuthaulFilesFailing"] == "Files are failing with AccessDenied"
    assert re.fullmatch(r"Run \d{8}-\S+ has made no progress for [\d.]+s", fired["OuthaulRunStalled"])
