"""`verify` counts a run's sources anew, and knows what later runs have done to its targets."""

import os
import shlex
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import outhaul
from outhaul_publisher.ledger.database import FILE_NAME

RUN, OUT = "s3://work/run/", "s3://results/out/"
AN_HOUR = 3600


@pytest.fixture
def s3(standin, point_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    standin.configure_bucket("results")
    return point_at(standin)


def in_ledger(sql, *values):
    with closing(sqlite3.connect(f".outhaul/{FILE_NAME}", isolation_level=None)) as ledger:
        ledger.execute(sql, values)


def forget(ending):
    """As if the planner had never seen these files."""
    in_ledger("DELETE FROM transfers WHERE target LIKE '%' || ?", ending)


def left_out(ran):
    problems = [each for each in ran.json["problems"] if each["verdict"] == "left_out"]
    assert ran.json["left_out"] == len(problems) and ran.code == bool(ran.json["problems"])
    return sorted(each["target"].rpartition("/out/")[2] for each in problems)


def plant(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))


def steps(ran):
    return [line.removeprefix("next: ") for line in ran.err.splitlines() if line.startswith("next: ")]


def test_files_that_the_plan_lacks_fail_until_they_are_published(s3, cli):
    s3.seed(RUN, {f"qc/{number:02}": 1 for number in range(30)}, age_s=AN_HOUR)
    outhaul.publish(RUN, OUT)
    forget("7")
    s3.configure(page_entries=4, log=True)
    assert left_out(cli("verify", "--json")) == ["qc/07", "qc/17", "qc/27"]
    of_source = [each.query for each in s3.log("ListObjectsV2") if each.bucket == "work"]
    assert len(of_source) >= 8 and not any({"start-after", "delimiter"} & each.keys() for each in of_source)

    ran = cli("verify")
    assert ran.code == 1 and "27 verified, 3 left out" in ran.err and f"{RUN}qc/17" in ran.out
    assert steps(ran)[0].startswith("publish again")
    outhaul.publish(RUN, OUT)
    assert cli("verify").code == 0


@pytest.mark.parametrize("source", [RUN, RUN[:-1], RUN + "a"])
def test_nothing_verified_does_not_pass_while_the_source_has_files(s3, cli, source):
    s3.seed(RUN, {"a": 1})
    outhaul.publish(source, OUT)
    forget("")
    ran = cli("verify", "--json")
    assert (ran.code, ran.json["verified"], ran.json["left_out"]) == (1, 0, 1)


def test_an_optional_source_that_was_there_all_along_is_left_out(s3, cli):
    s3.configure_bucket("work")
    outhaul.publish([RUN + "a", RUN + "b"], OUT, optional=True)
    assert cli("verify").code == 0
    s3.seed(RUN, {"a": 1}, age_s=AN_HOUR)
    assert left_out(cli("verify", "--json")) == ["a"]


def test_only_what_the_request_selects_is_counted(s3, cli):
    names = "s1/a.bam", "s1/b.bam", "s1/a.log", "s1/tmp/c.bam", "s1/.fusion/d.bam", "s1/.fusion.e.bam"
    s3.seed(RUN, dict.fromkeys(names, 1) | {"s1/empty.bam/": 0}, age_s=AN_HOUR)
    outhaul.publish(RUN + "s1", OUT, base=RUN, pattern="s1/**.bam", exclude="s1/tmp")
    assert left_out(cli("verify", "--json")) == []
    forget("b.bam")
    assert left_out(cli("verify", "--json")) == ["s1/b.bam"]


@pytest.mark.parametrize("source", [RUN, RUN + "dir", RUN + "dir/"])
def test_fusions_links_are_followed(s3, cli, source):
    s3.seed("work/far/", {"x.bam": 1, "y.bam": 1, "z.log": 1}, age_s=AN_HOUR)
    links = {"dir": b"/fusion/s3/work/far", "-w.bam": b"../far/x.bam", "dangling": b"gone", "loop": b".."}
    s3.seed(RUN, links | {".fusion.symlinks": "\n".join(links).encode()}, age_s=AN_HOUR)
    outhaul.publish(source, OUT, pattern="**.bam")
    assert left_out(cli("verify", "--json")) == []
    forget("y.bam")
    forget("w.bam")
    wanted = {RUN: ["-w.bam", "dir/y.bam"], RUN + "dir": ["dir/y.bam"], RUN + "dir/": ["y.bam"]}
    assert left_out(cli("verify", "--json")) == wanted[source]


def test_an_empty_object_that_marks_a_folder_is_no_file_for_a_disk(s3, cli):
    s3.seed(RUN, {"qc": 0, "qc/a": 1, "empty": 0}, age_s=AN_HOUR)
    outhaul.publish(RUN, "out/")
    forget("empty")
    assert left_out(cli("verify", "--json")) == ["empty"]


def test_objects_that_came_later_are_said_and_do_not_fail(s3, cli):
    s3.seed(RUN, {"a": 1}, age_s=AN_HOUR)
    outhaul.publish(RUN, OUT)
    s3.seed(RUN, {"late": 1})
    ran = cli("verify", "--json")
    assert (ran.code, ran.json["newer"]) == (0, 1) and "1 new at the source" in ran.err


def test_a_streams_request_is_held_to_the_time_of_its_own_files(s3, cli):
    s3.seed(RUN, {"a": 1}, age_s=20)
    s3.seed(RUN, {"b": 1}, age_s=10)
    with outhaul.Publisher() as publisher:
        publisher.submit(RUN, OUT)
    in_ledger("UPDATE runs SET started = started - ?", AN_HOUR)
    forget("/a")
    s3.seed(RUN, {"late": 1})
    ran = cli("verify", "--json")
    assert (left_out(ran), ran.json["newer"]) == (["a"], 1)


def test_a_source_that_is_gone_is_no_failure_and_one_out_of_sight_is_said(s3, cli):
    s3.seed(RUN, {"a": 1})
    outhaul.publish(RUN, OUT, mode="move")
    ran = cli("verify", "--json")
    assert (ran.code, ran.json["uncounted"]) == (0, 0)
    s3.fault("error", status=403, bucket="work")
    ran = cli("verify", "--json")
    assert (ran.code, ran.json["state"], ran.json["uncounted"]) == (0, "passed", 1)
    assert f"warning: {RUN} was not recounted" in ran.err and "AccessDenied" in ran.json["warnings"][0]
    s3.clear_faults()
    s3.remove_bucket("work")
    ran = cli("verify")
    assert ran.code == 0 and "NoSuchBucket" in ran.err


def test_a_manifest_of_objects_costs_no_look_at_the_source_and_save_as_is_said(s3, cli):
    s3.seed(RUN, {"a": 1, "b": 1}, age_s=AN_HOUR)
    outhaul.publish([RUN + "a", RUN + "b"], OUT)
    s3.clear_counts()
    assert cli("verify").code == 0 and s3.count(bucket="work") == 0
    outhaul.publish(RUN, OUT, save_as=lambda name: "renamed" if name == "a" else None)
    ran = cli("verify")
    assert ran.code == 0 and "save_as" in ran.err


@pytest.mark.parametrize("mode", ["copy", "symlink", "copyNoFollow"])
def test_a_disk_is_walked_as_the_mode_walks_it(cli, mode):
    plant("src/a.bam", "src/a.log", "src/tmp/b.bam", "src/.fusion/c.bam", "far/d.bam", "far/e.bam")
    plant(f"src/.outhaul-{'0' * 16}-{'0' * 12}-{'0' * 12}.tmp")
    for name, end in {"dir": "../far", "f.bam": "a.bam", "dangling": "gone", "loop": "."}.items():
        Path("src", name).symlink_to(end)
    outhaul.publish("src/", "out/", mode=mode, pattern=["**.bam", "*.tmp"], exclude="tmp")
    assert left_out(cli("verify", "--json")) == []
    forget("e.bam")
    forget("f.bam")
    assert left_out(cli("verify", "--json")) == ["dir/e.bam", "f.bam"][mode == "copyNoFollow" :]


def test_a_link_among_the_targets_folders_hides_no_row(cli):
    plant("src/latest/a", "out/v2/b")
    Path("out/latest").symlink_to("v2")
    outhaul.publish("src/", "out/")
    assert left_out(cli("verify", "--json")) == []


def test_the_ledger_and_the_receipt_are_not_sources(cli, tmp_path, monkeypatch):
    plant("src/a")
    monkeypatch.chdir("src")
    outhaul.publish("a", tmp_path / "first/")
    outhaul.publish("./", f"{tmp_path}/out/", receipt="receipt.csv")
    ran = cli("verify", "--json")
    assert (ran.code, ran.json["verified"], ran.json["newer"]) == (0, 1, 0)


def test_what_came_to_a_disk_later_is_told_by_its_change_time(cli):
    plant("src/a", "src/qc/b", "src/qc/c", "far/moved/d", "far/linked/e", "far/f")
    outhaul.publish("src/", "out/")
    forget("qc/c")
    time.sleep(0.02)  # a file's dates move in ticks
    plant("src/qc/dated back")
    os.utime("src/qc/dated back", (0, 0))
    os.rename("far/moved", "src/moved")
    os.rename("far/f", "src/f")
    Path("src/linked").symlink_to("../far/linked")
    ran = cli("verify", "--json")
    assert (left_out(ran), ran.json["newer"]) == (["qc/c"], 4)

    os.rename("src", "old")
    assert cli("verify").code == 0
    os.rename("old", "src")  # for all that its dates tell, another folder
    assert cli("verify").code == 0


@pytest.mark.parametrize("how", ["replaced", "pruned", "moved"])
def test_a_run_that_a_later_one_has_replaced_names_it_and_advises_no_rollback(s3, cli, how):
    s3.seed(RUN, {"a": 1, "b": 1}, age_s=AN_HOUR)
    first = outhaul.publish(RUN, OUT, state_dir="my state").run
    s3.seed("work/next/", {"a": 2} if how == "replaced" else {"c": 1})
    route = (OUT + "a", "s3://results/archive/") if how == "moved" else ("s3://work/next/", OUT)
    options = {"replaced": {}, "pruned": {"prune": True}, "moved": {"mode": "move"}}[how]
    later = outhaul.publish(*route, state_dir="my state", **options).run
    ran = cli("verify", first, "--state-dir", "my state", "--json")
    assert (ran.code, ran.json["replaced_by"]) == (1, [later])
    assert ran.json["problems"][0]["detail"] == f"run {later} has {how} it since"
    [step] = steps(ran)
    assert later in step and cli(*shlex.split(step)[1:]).code == 0


def test_damage_beside_a_later_runs_work_is_set_apart(s3, cli):
    s3.seed(RUN, {"a": 1, "b": 1})
    first = outhaul.publish(RUN, OUT).run
    s3.seed("work/next/", {"a": 2})
    outhaul.publish("s3://work/next/", OUT)
    s3.client.delete_object(Bucket="results", Key="out/b")
    ran = cli("verify", first)
    assert ["since" in line for line in ran.out.splitlines()] == [True, False]
    assert "only the files above that name no later run" in ran.err and "--overwrite" not in ran.err


def test_a_lost_file_of_a_move_is_not_to_be_published_again(s3, cli):
    s3.seed(RUN, {"a": 1})
    outhaul.publish(RUN, OUT, mode="move")
    s3.client.delete_object(Bucket="results", Key="out/a")
    [step] = steps(cli("verify"))
    assert step.startswith("restore")
