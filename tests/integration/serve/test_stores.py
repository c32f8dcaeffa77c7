"""The state URL on each kind of store."""

import pytest

import outhaul
from tests.support.emulators import azurite, gcs
from tests.support.scene import Scene

__all__ = ["azurite", "gcs"]


@pytest.mark.parametrize(("server", "scheme"), [("moto", "s3"), ("gcs", "gs"), ("azurite", "az"), (None, "")])
def test_runs_are_detached_cancelled_driven_read_and_cleaned(team, cli, request, point_at, server, scheme):
    scene, team.state = team, "state/"
    if server:
        server = point_at(request.getfixturevalue(server))
        scene, team.state = Scene(server) if scheme == "s3" else team, f"{scheme}://{server.bucket()}/runs/"
    scene.put(scene.W, {"a": b"a", "b/c": b"c"})
    assert outhaul.cancel(team.detach(scene.W, scene.R)).state == "interrupted"
    run = team.detach(scene.W, scene.R, mode="move")
    team.serve(may_delete=True)
    assert outhaul.wait(run, timeout=60).copied == 2 and not scene.read(scene.W)
    team.stop_serving()
    there = "--state-url", team.state
    assert [row["status"] for row in cli("receipt", run, *there).rows] == ["moved"] * 2
    assert len(cli("clean", "--before", "0s", *there).out.split()) == 2 and not cli("runs", *there).out
