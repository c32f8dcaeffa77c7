"""A whole checkpoint and its increments give back the head's ledger, at whichever moment it is lost."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

import outhaul
from outhaul.settings.load import load_settings
from outhaul.state import checkpoints
from outhaul.state.lease import Lease
from outhaul.state.url import StateUrl
from outhaul_publisher.ledger.checkpoints import Draft
from outhaul_publisher.ledger.ledger import TABLES, Ledger
from tests.support.cluster import in_background
from tests.support.scene import IN_PARTS, MIB, named, publish, resume, stream
from tests.support.waiting import until


def contents(folder, run):
    """By plain SQL, but for the files, of which the head's own ledger may only point at an earlier run's."""
    with contextlib.closing(sqlite3.connect(Path(folder, "ledger.sqlite"))) as db:
        facts = "state, input_closed, planning_ended, json_remove(settings, '$.chain')"
        number, *row = db.execute(f"SELECT id, {facts} FROM runs WHERE run = ?", [run]).fetchone()
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        assert {*names} - {*TABLES} == {"runs", "repeats", "sqlite_sequence"}
        tables = {
            name: db.execute(f"SELECT * FROM {name} WHERE run = ?", [number]).fetchall() for name in TABLES
        }
    with Ledger(Path(folder).absolute()) as ledger:
        tables["transfers"] = list(ledger.receipt(ledger.find(run)))
    return row, {
        name: sorted(map(repr, (row[name != "transfers" :] for row in rows))) for name, rows in tables.items()
    }


@pytest.fixture
def checked(team, monkeypatch, tmp_path):
    """Each checkpoint is read back once saved. This fills with the tables that increments have changed."""
    monkeypatch.setattr(checkpoints, "ROWS_TO_AN_INCREMENT", 0)
    frozen, last, changed, wrong = [], {}, set(), []
    freeze, drop_earlier, write = Draft.freeze, checkpoints.Chain.drop_earlier, Lease.write
    leases = {}

    def noting_freeze(draft, run):
        freeze(draft, run)
        frozen.append((run, contents(".outhaul", run)))

    def noting_write(lease, *arguments, **options):
        leases[lease.run] = lease
        write(lease, *arguments, **options)

    def compare(chain):  # which comes after the record has been written
        drop_earlier(chain)
        run, (row, tables) = frozen[-1]
        checkpoints.restore(leases[run].state, leases[run].record, folder := tmp_path / "restored")
        if (restored := contents(folder, run)) != (row, tables):
            wrong.append((restored, (row, tables)))
        shutil.rmtree(folder)
        folder.mkdir()
        changed.update(name for name in tables if chain.increments and tables[name] != last[name])
        last.update(tables)

    (tmp_path / "restored").mkdir()
    monkeypatch.setattr(Draft, "freeze", noting_freeze)
    monkeypatch.setattr(Lease, "write", noting_write)
    monkeypatch.setattr(checkpoints.Chain, "drop_earlier", compare)
    yield changed
    for restored, expected in wrong:
        assert restored == expected


def test_a_move_with_parts_and_failures_and_its_resume(team, checked):
    team.generate(team.W, 300)
    team.seed(team.W, {"large": 30 * MIB, "denied": 1})
    team.fault("error", status=403, operation="CopyObject", source=named(team.W + "denied")["Key"])
    team.stall("CompleteMultipartUpload")
    run = in_background(
        publish, team.W, team.R, mode="move", state_url=team.state, part_size=5 * MIB, **IN_PARTS
    )
    until(lambda: "parts" in checked)
    team.release()
    assert run.result().failed == 1
    team.clear_faults()
    assert resume().copied == 302
    assert checked >= {"transfers", "uploads", "parts", "traces"}


def test_a_delivery_that_repeats_an_earlier_run_and_prunes(team, checked):
    team.seed(team.W, {f"{number:03}": b"x" for number in range(300)})
    publish(team.W, team.R)
    team.seed(team.R, {"stale": b"old"})
    team.seed(team.W, {"150a": b"new"})
    own = {"sums": team.R + "SHA256SUMS", "marker": team.R + "DONE"}
    team.fault("delay", operation="ListObjectsV2", bucket=team.work, seconds=0.5, times=1)
    result = publish(team.W, team.R, prune=True, state_url=team.state, **own)
    assert (result.skipped, result.pruned) == (300, 1) and all(row.sha256 for row in result.receipt())
    assert checked >= {"transfers", "pruning", "pruned", "own_files"}


def test_a_stream(team, checked):
    team.seed(team.W, {"a": 1, "b": 2})
    with stream(state_url=team.state) as publisher:
        publisher.submit(team.W + "a", team.R).result()
        publisher.submit(team.W + "b", team.R, tags={"other": "options"}).result()
    assert checked >= {"options", "requests", "transfers"}


def test_an_increment_costs_what_has_changed_and_not_what_the_run_holds(team, monkeypatch):
    monkeypatch.setattr(checkpoints, "ROWS_TO_AN_INCREMENT", 1)  # so that no whole one falls due
    team.generate(team.W, 5000, shape="flat")
    team.seed(team.W, {"last": 1})
    team.stall(source=named(team.W + "last")["Key"])
    running = in_background(publish, team.W, team.R, state_url=team.state)
    run = team.only_run()
    until(lambda: team.status(run)["copied"] == 5000)
    with StateUrl(load_settings({"state_url": team.state})) as state:

        def is_saved():
            with checkpoints.viewed(state, state.find(run)) as ledger:
                return ledger.summary(ledger.find(run)).copied == 5000

        until(is_saved)
    before = team.objects(team.state)
    team.carry_on(drop=False)
    assert running.result().copied == 5001
    written = [each.size for key, each in team.objects(team.state).items() if each != before.get(key)]
    assert sum(written) < sum(each.size for each in before.values()) / 5


def test_checkpoints_go_on_while_a_move_deletes(team):
    team.generate(team.W, 1500, shape="flat")
    team.stall("DeleteObjects", bucket=team.work, after=1)
    running = in_background(publish, team.W, team.R, mode="move", state_url=team.state)
    run = team.only_run()
    with StateUrl(load_settings({"state_url": team.state})) as state:

        def has_moved_some():
            with checkpoints.viewed(state, state.find(run)) as ledger:
                return ledger.count_moved(ledger.find(run))

        assert until(has_moved_some) in (500, 1000)
    team.carry_on(drop=False)
    assert running.result().copied == 1500


def test_a_whole_checkpoint_replaces_a_long_chain_and_a_gap_in_one_is_noticed(team, monkeypatch):
    monkeypatch.setattr(checkpoints, "ROWS_TO_AN_INCREMENT", 4)
    team.seed(team.W, dict.fromkeys(map(str, range(30)), 1))
    chains, names = set(), map(str, range(30))
    with stream(state_url=team.state) as publisher:
        while len(chains) < 2 or not team.record(publisher.run)["increments"]:
            beat = team.record(team.only_run())["beat"]
            publisher.submit(team.W + next(names), team.R).result()
            until(lambda: team.record(publisher.run)["beat"] > beat + 1)  # noqa: B023
            if (record := team.record(publisher.run))["increments"]:
                chains.add(record["chain"])
        monkeypatch.setattr(checkpoints, "ROWS_TO_AN_INCREMENT", 0)
    record, changes = team.record(publisher.run), f"{team.state}{publisher.run}.changes/"
    assert {*team.keys(changes)} == {f"{record['chain']}-{n + 1}.gz" for n in range(record["increments"])}

    team.client.delete_object(**named(f"{changes}{record['chain']}-1.gz"))
    with pytest.raises(outhaul.UnreachableError, match="is damaged: all or a part of it is missing"):
        outhaul.resume(publisher.run, state_url=team.state, state_dir="elsewhere")


def test_a_checkpoint_that_fails_is_made_up_for(team, monkeypatch):
    monkeypatch.setattr(checkpoints, "ROWS_TO_AN_INCREMENT", 0)
    team.seed(team.W, {"a": 1, "b": 2})
    with stream(state_url=team.state) as publisher:
        publisher.submit(team.W + "a", team.R).result()
        rule = team.fault("error", status=403, operation="PutObject", regex=r"\.changes/", times=1)
        publisher.submit(team.W + "b", team.R).result()
        until(lambda: team.hits(rule))
    assert "a checkpoint could not be saved" in publisher.result.warnings[0]
    assert outhaul.resume(publisher.run, state_url=team.state, state_dir="elsewhere").copied == 2
    assert team.writes(team.R) == {"a": 1, "b": 1}
