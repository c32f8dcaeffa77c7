"""Publishing again: what it costs the ledger, and that a repeated file reads like one with its own row."""

import re
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import outhaul
from outhaul_publisher.ledger.earlier import EarlierRows
from outhaul_publisher.ledger.ledger import Ledger
from tests.support.nextflow.plugin import CACHED, Plugin
from tests.support.scene import IN_PARTS, MIB, counts, errors, manifest, plant, publish, resume, stream


@pytest.fixture
def sql_steps(monkeypatch):
    """`sql_steps(work)` is how many hundred instructions SQLite runs for it."""
    done, connect = Counter(), sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: done.update(["steps"]), 100)
        return connection

    def measure(work):
        done.clear()
        work()
        return done["steps"]

    monkeypatch.setattr(sqlite3, "connect", counting)
    return measure


def rows_in(table):
    with Ledger(Path(".outhaul")) as ledger:
        return ledger.db.value(f"SELECT count(*) FROM {table}")


def forget(name):
    with Ledger(Path(".outhaul")) as ledger:
        ledger.forget(ledger.find(name))


@pytest.mark.parametrize("overwrite", ["standard", "false"])
def test_a_late_run_costs_what_an_early_one_does_and_adds_no_row_for_a_file(s3, sql_steps, overwrite):
    s3.generate(s3.W, 250)
    for _ in range(2):
        publish(s3.W, s3.R, overwrite=overwrite)
    rows = rows_in("transfers")

    steps = [sql_steps(lambda: publish(s3.W, s3.R, overwrite=overwrite)) for _ in range(15)]

    assert steps[-1] < 1.1 * steps[0]
    assert rows_in("transfers") == rows <= (250 if overwrite == "standard" else 500)
    assert rows_in("repeats") <= 2 * 16


def test_a_resume_with_options_for_each_row_is_linear(s3, sql_steps):
    def cost(files):
        s3.seed(folder := f"{s3.W}{files}/", {str(n): 1 for n in range(files)})
        s3.fault("error", code="InvalidRequest", status=400, operation="CopyObject", after=1)
        publish(manifest=manifest(*((f"{folder}{n}", s3.R, {"tags": {"n": str(n)}}) for n in range(files))))
        s3.clear_faults()
        return sql_steps(resume)

    assert cost(400) < 6 * cost(80)
    assert all(each.tags == {"n": key.rpartition("/")[2]} for key, each in s3.objects(s3.R).items())


@pytest.mark.parametrize("overwrite", ["standard", "false"])
def test_every_command_reads_repeats_as_it_reads_rows(s3, cli, monkeypatch, overwrite):
    s3.seed(s3.W, {f"{n:03}": n for n in range(200)})
    publish(s3.W, s3.R, run_name="first")
    s3.seed(s3.W, {"007": b"other", "100a": b"new"})
    s3.client.delete_object(Bucket=s3.work, Key="ab/12cd/150")
    publish(s3.W, s3.R, run_name="changed")
    shutil.copytree(".outhaul", "before")
    turned = manifest(
        (s3.W + "199", s3.R, {"overwrite": "lenient"}), (s3.W + "005", s3.R), (s3.W + "006", s3.R)
    )

    def history():
        for name in "again", "last":
            assert counts(publish(s3.W, s3.R, run_name=name, overwrite=overwrite)) == (0, 200, 0)
        publish(manifest=turned, run_name="rows")
        told, names = [], ["first", "changed", "again", "last", "rows"]
        for forgotten in "changed", "first", "again", "rows", "last":
            commands = [(each, name) for name in names for each in ("receipt", "verify", "status")]
            ran = [cli(*command, *["--json"] * (command[0] != "receipt")) for command in commands]
            ran += [cli("why", s3.R + key) for key in ("005", "007", "008")]
            said = "\n".join(f"{each.code} {each.out}" for each in ran)
            for run in cli("runs", "--json").json:
                said = said.replace(run["run"], run["name"])
            told.append(re.sub(r'"(seconds|started|last_progress)": [^,}]+', "", said).splitlines())
            forget(forgotten)
            names.remove(forgotten)
        assert [rows_in(table) for table in ("transfers", "options", "repeats")] == [0, 0, 0]
        return told

    with_repeats = history()
    shutil.rmtree(".outhaul")
    shutil.copytree("before", ".outhaul")
    monkeypatch.setattr(EarlierRows, "add_ranges", lambda _, run, numbers, shifts: range(len(numbers)))

    assert with_repeats == history()


def test_proof_outlives_the_run_that_copied_for_as_long_as_another_repeats_it(s3, tmp_path):
    folder = plant(tmp_path / "in", {"a": b"a", "b": b"b"})
    publish(f"{folder}/", s3.R, run_name="first")
    (folder / "b").unlink()
    publish(f"{folder}/", s3.R)

    forget("first")

    assert rows_in("transfers") == 1 and counts(publish(f"{folder}/", s3.R)) == (0, 1, 0)


def test_rows_that_are_cleaned_away_while_a_run_plans_are_written_anew(s3, monkeypatch):
    s3.seed(s3.W, {"a": 1})
    first, read = publish(s3.W, s3.R), EarlierRows.proofs

    def then_cleaned(*arguments):
        if found := read(*arguments):
            forget(first.run)
        return found

    monkeypatch.setattr(EarlierRows, "proofs", then_cleaned)
    assert [row.status for row in publish(s3.W + "a", s3.R).receipt()] == ["skipped"]
    assert (rows_in("transfers"), rows_in("repeats")) == (1, 0)


@pytest.mark.parametrize("is_upload", [False, True])
def test_among_unchanged_files_each_kind_of_change_is_noticed_and_the_order_is_kept(s3, tmp_path, is_upload):
    names = ["a", "dated", "e", "new bytes", "o", "replaced", "s", "voided", "z"]
    source = f"{tmp_path}/in/" if is_upload else s3.W
    put = partial(plant, tmp_path / "in") if is_upload else partial(s3.seed, s3.W)
    put(dict.fromkeys(names, b"same"))
    order = [row.target for row in publish(source, s3.R).receipt()]
    put({"new bytes": b"else"})
    s3.seed(s3.R, {"replaced": b"else"})
    s3.seed(s3.R, {"dated": b"same"}, age_s=-60)
    s3.fault("error", code="InvalidRequest", status=400, operation=["CopyObject", "PutObject"])
    publish(source + "voided", s3.R, overwrite=True)
    s3.clear_faults()

    receipt = list(publish(source, s3.R).receipt())

    assert [row.target for row in receipt] == order
    assert {row.target for row in receipt if row.job} == {s3.R + name for name in names if len(name) > 1}
    assert counts(publish(source, s3.R, tags={"other": "options"})) == (len(names), 0, 0)


def test_a_repeated_file_owns_its_target(s3):
    s3.seed(s3.W, {"a": b"a", "b": b"b", "other/a": b"other"})
    publish([s3.W + "a", s3.W + "b"], s3.R)
    assert "would both be published" in s3.refuses([s3.W + "a", s3.W + "other/a"], s3.R)

    with stream() as publisher:
        for key in "b", "a", "a":
            [row] = publisher.submit(s3.W + key, s3.R).result().receipt()
            assert (row.source, row.status) == (s3.W + key, "skipped")
        publisher.submit(s3.W + "other/a", s3.R)

    assert counts(publisher.result) == (0, 2, 1) and "would both be published" in errors(publisher.result)
    assert s3.read(s3.R) == {"a": b"a", "b": b"b"} and rows_in("repeats") == 2


def test_pruning_spares_repeated_files_and_a_move_takes_their_sources(s3):
    s3.seed(s3.W, {"a": b"a", "b": b"b"})
    publish(s3.W, s3.R)
    s3.seed(s3.R, {"stale": 1}, age_s=3600)

    assert publish(s3.W, s3.R, prune=True).pruned == 1 and rows_in("repeats") == 1
    publish(s3.W, s3.R, mode="move")

    assert s3.read(s3.R) == {"a": b"a", "b": b"b"} and not s3.keys(s3.W)


def test_a_checkpoint_carries_repeated_files_as_rows_of_its_own(s3):
    s3.seed(s3.W, {"a": 1, "c": 1})
    publish(s3.W, s3.R)
    s3.seed(s3.W, {"b": 1})
    s3.fault("error", code="InvalidRequest", status=400, operation="CopyObject")
    state = f"s3://{s3.bucket('state')}/"
    failed = publish(s3.W, s3.R, state_url=state)
    s3.clear_faults()

    for result in outhaul.resume(failed.run, state_dir="elsewhere", state_url=state), resume():
        assert [row.source[-1] for row in result.receipt()] == ["a", "c", "b"] and not result.failed


def test_status_names_a_later_run_that_has_only_repeated_what_is_at_the_target(s3, cli):
    s3.seed(s3.W, {"old/a": b"old", "new/a": b"new"})
    s3.fault("error", code="InvalidRequest", status=400, operation="CopyObject", times=1)
    failed = publish(s3.W + "old/", s3.R)
    publish(s3.W + "new/", s3.R, run_name="copied")
    later = publish(s3.W + "new/", s3.R)
    forget("copied")

    ran = cli("status", failed.run)

    assert later.run in ran.err + ran.out


def test_among_new_small_objects_a_large_and_an_archived_one_keep_their_places(s3):
    s3.seed(s3.W, {"a": 1, "large": 6 * MIB, "m": 2, "z": 3})
    s3.seed(s3.W, {"cold": 1}, storage_class="GLACIER")

    result = publish(s3.W, s3.R, exclude="m", **IN_PARTS)

    a, cold, large, z = result.receipt()
    assert [(row.status, row.size) for row in (a, z)] == [("copied", 1), ("copied", 3)]
    assert cold.status == "failed" and "-" in large.target_etag and result.bytes == 6 * MIB + 4


def test_a_resumed_pipeline_repeats_its_outputs_and_one_can_still_lose_its_target(s3, command):
    s3.seed(s3.W, {"qc/a": b"a", "qc/b": b"b", "other": b"other"})
    for rule in {}, CACHED, CACHED:
        plugin = Plugin(command, s3.env)
        assert plugin.answer(plugin.copy(s3.W + "qc", s3.R + "qc", **rule)) == "done"
        plugin.end()
    assert (rows_in("transfers"), rows_in("repeats")) == (2, 2)

    last = Plugin(command, s3.env)
    last.answer(last.copy(s3.W + "qc", s3.R + "qc", **CACHED))
    last.copy(s3.W + "other", s3.R + "qc/b")

    assert last.end().outcomes == ["done", "done"] and s3.read(s3.R) == {"qc/a": b"a", "qc/b": b"other"}
    assert [(row["status"], row["reason"]) for row in command("receipt").rows] == [
        ("skipped", "already published"),
        ("skipped", f"the target went to {s3.W}other"),
        ("copied", None),
    ]
    assert [row["reason"] for row in command("receipt", plugin.run).rows] == ["already published"] * 2


def test_each_page_of_the_target_is_asked_for_once_and_without_waiting_for_the_sources(s3):
    s3.generate(s3.W, 60)
    publish(s3.W, s3.R)
    s3.configure(page_entries=20)
    s3.clear_counts()
    s3.fault("delay", seconds=0.1, operation="ListObjectsV2", bucket=s3.work, times=1)
    s3.fault("stall", operation="ListObjectsV2", bucket=s3.work, after=1)

    with ThreadPoolExecutor(1) as thread:
        again = thread.submit(publish, s3.W, s3.R)
        s3.wait_until(lambda: s3.count("ListObjectsV2", bucket=s3.results) > 1)
        s3.clear_faults()
        s3.release()

    assert counts(again.result()) == (0, 60, 0)
    assert s3.count("ListObjectsV2", bucket=s3.results) == s3.count("ListObjectsV2", bucket=s3.work)
