"""New and replaced files are told apart, before a run and after it."""

import json

import pytest

from tests.support.scene import IN_PARTS, MIB, publish, rows


@pytest.fixture(autouse=True)
def _files(s3):
    s3.seed(s3.W, {"new": b"n", "big": 11 * MIB, "other": b"right", "same": b"s"}, age_s=100)
    s3.seed(s3.R, {"big": b"old", "other": b"wrong", "same": b"s"})


@pytest.mark.parametrize(("options", "is_same_replaced"), [({}, False), ({"overwrite": True}, True)])
def test_a_dry_run_and_the_real_one_agree(s3, options, is_same_replaced):
    wanted = {"new": False, "big": True, "other": True, "same": is_same_replaced}
    for dry_run in True, False:
        result = publish(s3.W, s3.R, dry_run=dry_run, **IN_PARTS, **options)
        assert {name: row.replaced for name, row in rows(result).items()} == wanted
        assert (result.new, result.replaced) == (1, 2 + is_same_replaced)


def test_a_move_that_finds_its_file_in_place_neither_adds_nor_replaces_it(s3):
    moves = [publish(s3.W, s3.R, mode="move", overwrite="standard") for _ in range(2)]
    assert [(each.copied, each.new, each.replaced) for each in moves] == [(4, 1, 2), (4, 0, 0)]


def test_it_is_unknown_where_the_role_may_not_look(s3):
    s3.fault("error", status=403, operation=["ListObjectsV2", "HeadObject"], bucket=s3.results)
    result = publish(s3.W, s3.R)
    assert {row.replaced for row in result.receipt()} == {None} and (result.new, result.replaced) == (0, 0)


def test_the_command_says_so_in_each_of_its_forms(s3, cli):
    dry = cli("publish", s3.W, s3.R, "--dry-run")
    assert f"{s3.R}new  (new)" in dry.out and f"{s3.R}other  (replaces a file)" in dry.out
    assert "1 new, 2 replaced" in dry.err and "1 new, 2 replaced" in cli("publish", s3.W, s3.R).err
    assert cli("status", "--json").json["replaced"] == 2
    listed = map(json.loads, cli("receipt", "--fields", "replaced,size").out.splitlines())
    assert [*listed][:2] == [{"replaced": True, "size": 11 * MIB}, {"replaced": False, "size": 1}]
