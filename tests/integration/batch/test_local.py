"""What only the local fleet does."""

import os
import signal

import pytest

from outhaul_batch import local
from outhaul_batch.autoscaler import Autoscaler
from outhaul_core.fleet import Demand
from tests.support.waiting import states, until


@pytest.fixture
def here(make_provider):
    return make_provider("local")


def test_a_worker_that_dies_is_replaced_as_often_as_replacements_reach_the_broker(here, warnings):
    fleet = here.open()
    scaler = Autoscaler(fleet, 2)
    for now_s in range(0, 50, 10):
        scaler.tick(Demand(1, live_workers=1), now_s)
        scaler.tick(Demand(1, live_workers=2), now_s + 1)
        victim, _ = (member for member in fleet.members() if member.is_alive)
        os.kill(int(victim.native_id), signal.SIGKILL)
        until(lambda: states(fleet).count("running") == 1)
    assert "signal 9" in warnings[0]


def test_a_worker_that_ignores_sigterm_is_killed(here, monkeypatch):
    monkeypatch.setattr(local, "GRACE_S", 0.2)
    monkeypatch.setattr(
        local, "COMMAND", ["/bin/sh", "-c", 'trap "" TERM; : > "$SEEN/1.seen"; exec sleep 60']
    )
    fleet = here.open()
    fleet.start(1)
    until(here.seen)
    fleet.stop()
    until(lambda: states(fleet) == ["done"])


def test_a_process_that_merely_has_a_former_workers_id_is_left_alone(here):
    owner = here.open()
    owner.start(1)
    [record] = here.folder.glob("*/*.pid")
    record.write_text("1.0 older.log")

    adopter = here.open()
    adopter.stop()

    assert (states(adopter), states(owner)) == (["done"], ["running"])
