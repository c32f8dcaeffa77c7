import json

import pytest

import outhaul
from outhaul.run.hooks import checkpoints
from outhaul.serve import service
from outhaul.settings.load import load_settings
from outhaul.state import lease
from outhaul_core.errors import warnings_to
from tests.support.cluster import WorkerProcess, in_background
from tests.support.scene import Scene, named
from tests.support.waiting import until


class Team(Scene):
    """A scene with a state URL. Records are read with boto3 and json."""

    def __init__(self, server):
        super().__init__(server)
        self.state = f"s3://{server.bucket('state')}/runs/"
        self.serving = []

    def detach(self, *paths, **options):
        options = {"state_url": self.state, "retry_delay": 0.001} | options
        return outhaul.publish(*paths or (self.W, self.R), detach=True, **options).run

    def serve(self, may_delete=False, most_runs=16, **options):
        """In this process, until the test ends."""
        own = {"state_url": self.state, "state_dir": "serve"} | options
        serve = service.Service(load_settings(own), may_delete, most_runs)

        def run():
            with warnings_to(pytest.fail):
                serve.run()

        self.serving.append((serve, ended := in_background(run)))
        until(lambda: serve.polled_s or (ended.done() and ended.result()))
        return serve

    def stored(self, key):
        return self.client.get_object(**named(self.state + key))["Body"].read()

    def record(self, run):
        return json.loads(self.stored(f"{run}.status.json"))

    def rewrite(self, run, **changes):
        self.put(self.state, {f"{run}.status.json": json.dumps(self.record(run) | changes).encode()})

    def status(self, run):
        return self.record(run)["status"]

    def ended(self, run):
        until(lambda: self.status(run)["state"] not in ("queued", "running"))
        return self.status(run)

    def only_run(self):
        [flag] = until(lambda: self.keys(self.state + "open/"))
        return flag

    def stall(self, operation="CopyObject", **rule):
        return self.fault("stall", operation=operation, **rule)

    def carry_on(self, drop=True):
        self.clear_faults()
        self.release(drop=drop)

    def stop_serving(self):
        for serve, ended in self.serving:
            serve.stop()
            ended.result(30)


@pytest.fixture
def team(standin, point_at, tmp_path, monkeypatch):
    """With a lease that runs some ten times as fast."""
    monkeypatch.chdir(tmp_path)
    for name, seconds in {"RENEW_S": 0.1, "HELD_S": 1.5, "FREE_AFTER_S": 2, "LOOK_EVERY_S": 0.02}.items():
        monkeypatch.setattr(lease, name, seconds)
    monkeypatch.setattr(checkpoints, "INTERVAL_S", 0.05)
    monkeypatch.setattr(service, "POLL_S", 0.05)
    monkeypatch.setitem(service.READ_AGAIN_S, "running", 0.1)
    yield (team := Team(point_at(standin)))
    team.carry_on()
    team.stop_serving()


@pytest.fixture
def broker(team, redis_server, tmp_path):
    """Its URL. One worker listens there, which may touch every bucket."""
    worker = WorkerProcess("worker", tmp_path, [], {"OUTHAUL_BROKER": redis_server.url})
    until(worker.ready)
    yield redis_server.url
    team.stop_serving()
    worker.teardown()
