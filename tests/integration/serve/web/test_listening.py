import socket
import sys

import pytest
import urllib3

from outhaul.demo.servers import HOST
from outhaul.serve.service import Service
from outhaul.serve.web import routes
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("flag", "value", "why"),
    [
        *(("--listen", each, "is not HOST:PORT") for each in ("", "8765", ":8765", "127.0.0.1", "::1:80")),
        *(("--listen", each, "is not HOST:PORT") for each in ("127.0.0.1:65536", "http://127.0.0.1:80")),
        ("--listen", "a..b:0", "cannot listen on a..b:0"),
        ("--allow-host", "outhaul.test:443", "with no port"),
    ],
)
def test_a_bad_address_is_refused(team, cli, flag, value, why):
    ran = cli("serve", "--state-url", team.state, "--listen", f"{HOST}:0", flag, value)
    assert ran.code == 2 and why in ran.err


def test_a_taken_port_is_refused_before_any_run_is_adopted(team, cli):
    team.seed(team.W, {"a": 1})
    run = team.detach()
    with socket.create_server((HOST, 0)) as taken:
        ran = cli("serve", "--state-url", team.state, "--listen", f"{HOST}:{taken.getsockname()[1]}")
    assert ran.code == 2 and "the port is taken; give --listen another" in ran.err
    assert team.record(run)["head"] == ""


def test_without_the_extra_it_drives_runs_unless_it_is_told_to_listen(team, cli, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "outhaul.serve.web.server", raising=False)
    monkeypatch.setitem(sys.modules, "waitress.server", None)
    team.seed(team.W, {"a": 1})
    run = team.detach()
    ran = cli("serve", "--state-url", team.state, "--listen", f"{HOST}:0")
    assert ran.code == 2 and "pip install '.[serve]'" in ran.err

    def stop_once_it_has_ended(service, real=Service.run):
        service.on_change = lambda _, after: after.is_open or service.stop()
        real(service)

    monkeypatch.setattr(Service, "run", stop_once_it_has_ended)
    assert cli("serve", "--state-url", team.state).code == 0
    assert team.status(run)["state"] == "succeeded"
    [warning] = (each for each in caplog.records if each.message == "page not served")
    assert "pip install '.[serve]'" in warning.error


def test_the_command_answers_to_its_names_and_stops_with_a_viewer_connected(serve):
    process, url = serve("--allow-host", "outhaul.test")
    with urllib3.PoolManager(retries=False) as viewer:
        until(lambda: viewer.request("GET", f"{url}healthz").status == 200)
        for host, status in ("outhaul.test", 200), ("other.test", 403):
            assert viewer.request("GET", url, headers={"Host": host}).status == status
        process.terminate()
        assert process.wait(30) == 0


def test_data_is_only_for_those_who_ask_by_a_name_of_ours(site):
    site = site(names=["Outhaul.test"])
    ours = (
        "localhost",
        "LOCALHOST.:80",
        "a.localhost",
        "127.0.0.1:1",
        "[::1]:8765",
        "192.0.2.1",
        "outhaul.test:443",
    )
    others = (
        "other.test",
        "localhost.other.test",
        "127.0.0.1.other.test",
        "a.outhaul.test",
        "[",
        "notlocalhost",
    )
    for host in *ours, *others:
        paths = "/", "/metrics", "/runs/20260101-none", "/healthz"
        statuses = [site.get(path, headers={"Host": host}).status_code for path in paths]
        assert statuses == ([200, 200, 404, 200] if host in ours else [403, 403, 403, 200]), host


def test_it_is_read_only(site):
    site = site()
    for path in "/", "/metrics", "/healthz", "/runs/20260101-none":
        for method in "POST", "PUT", "DELETE", "PATCH", "OPTIONS":
            assert site.client.open(path, method=method).status_code == 405
    head = site.client.head("/")
    assert head.status_code == 200 and "default-src 'none'" in head.headers["Content-Security-Policy"]


def test_health_follows_the_polling_loop(team, site, monkeypatch):
    monkeypatch.setattr(routes, "UNHEALTHY_AFTER_S", 0.5)
    site = site()
    team.stall("ListObjectsV2")
    until(lambda: site.get("/healthz").status_code == 503)
    team.carry_on(drop=False)
    until(lambda: site.get("/healthz").status_code == 200)
