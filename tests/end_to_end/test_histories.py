"""A few generated histories, each chosen for what it holds, and proof that the judge can say no."""

import hashlib
import itertools
import socket

import pytest

from tests.support.histories import steps
from tests.support.histories.generator import FIRST_DELIVERY, generate
from tests.support.histories.player import play
from tests.support.histories.proxy import Proxy
from tests.support.histories.world import KILLED, World, on_s3

# Each of these has found a fault.
FINDERS = {
    "a short listing beside a sibling": 10846,
    "a move with prune, repeated after clean": 8980,
    "a target folder linked to its sibling": 3452,
    "a target folder linked into the source": 1190,
    "a linked source folder that goes away": 991,
    "other bytes with the same size and date": 1,
    "an empty folder at a link, and a finished resume": 141,
    "a link that comes back before a resume": 643,
}
KILLS = {
    "S3 to S3, while deleting": 2161,
    "disk to disk, while copying": 887,
}
# Each with the commands that it is there for, and how they must have ended.
DELIVERIES = {
    "a changed byte, a denied marker and two undos": (
        1001342,
        {(steps.VerifyFrom, 1), (steps.Publish, 1), (steps.Undo, 0)},
    ),
    "fresh heads, and an undo that is killed": (
        1002195,
        {(steps.Publish, KILLED), (steps.Undo, KILLED), (steps.ResumeUndo, 0)},
    ),
    "disk to disk, with no ledger": (1004990, {(steps.Publish, KILLED), (steps.Resume, 0)}),
    "a move that may not be undone": (1001932, {(steps.Undo, 2)}),
}
LIAR_SEED = 60  # a local publish with no obstacle, and then `verify`
LIES = {
    "exit 0": {"whole", "verify"},
    "exit 2": {"willing"},
    "touch ../written; exit 2": {"refusal"},
    "rm -r ../src; exit 1": {"kept"},
    "echo Traceback >&2; exit 1": {"civil"},
}


@pytest.mark.parametrize("seed", FINDERS.values(), ids=FINDERS)
def test_a_history_keeps_every_promise(minio, seed):
    outcome = play(seed, minio)
    assert not outcome.broken, str(outcome)


@pytest.mark.parametrize("seed", KILLS.values(), ids=KILLS)
def test_a_killed_move_keeps_every_promise(minio, seed):
    outcome = play(seed, minio)
    assert outcome.codes[KILLED] and not outcome.broken, str(outcome)


@pytest.mark.parametrize(("seed", "endings"), DELIVERIES.values(), ids=DELIVERIES)
def test_a_delivery_keeps_every_promise(minio, seed, endings):
    outcome = play(seed, minio)
    assert not outcome.broken, str(outcome)
    assert endings <= {(type(command), code) for command, code in outcome.commands}, str(outcome)
    requests = [command for command, _ in outcome.commands if isinstance(command, steps.Publish)]
    assert all(each.marker and each.sums and each.receipt for each in requests)


@pytest.mark.parametrize("script", LIES)
def test_the_judge_catches_a_command_that_lies(minio, tmp_path, script):
    liar = tmp_path / "outhaul"
    liar.write_text(f"#!/bin/sh\n{script}\n")
    liar.chmod(0o755)
    outcome = play(LIAR_SEED, minio, liar)
    assert outcome.broken.keys() >= LIES[script], str(outcome)
    assert f"seed {LIAR_SEED} broke" in str(outcome) and "outhaul publish ../src/" in str(outcome)


def test_a_request_of_a_command_that_has_ended_does_not_land_during_the_next(minio, tmp_path):
    world = World(tmp_path, minio.client, "bucket")
    with Proxy(minio, 3, world).running() as proxy, socket.create_connection(proxy.server_address) as late:
        proxy.shut()
        proxy.arm(None, None)
        late.sendall(b"PUT /bucket/a HTTP/1.1\r\nContent-Length: 0\r\n\r\n")
        assert late.recv(100) == b""


def test_the_chosen_seeds_still_give_the_histories_that_they_were_chosen_for():
    histories = [generate(seed, "/t", "b") for seed in [*FINDERS.values(), *KILLS.values()]]
    told = [(page, list(map(str, history))) for page, history in histories]
    digest = hashlib.md5(repr(told).encode()).hexdigest()
    assert digest == "378af23808fdf47300cccf5f3646e9ce", "the generator has changed: choose the seeds again"


def test_two_hundred_seeds_take_every_route_and_every_kind_of_step():
    seeds = [*range(100), *range(FIRST_DELIVERY, FIRST_DELIVERY + 100)]
    taken = [step for seed in seeds for step in generate(seed, "/t", "b")[1]]
    assert {type(step) for step in taken} == {*steps.Chore.__subclasses__(), *steps.Command.__subclasses__()}
    requests = [step for step in taken if isinstance(step, steps.Publish)]
    ways = {(on_s3(each.source), on_s3(each.target), each.is_move, each.prunes) for each in requests}
    assert ways == set(itertools.product([False, True], repeat=4))
