"""Ten times the size costs about ten times the work. benchmarks/proportion.py has more cases."""

import sys
from contextlib import closing

import pytest

from benchmarks.proportion import MOST, costs_of, counting_steps, failed_runs, on_disk, publishing
from outhaul.operations.predict import tasks_from
from outhaul.settings.load import load_settings
from outhaul_core.request import FileOptions, Request
from outhaul_core.trace import Task, TraceRecord
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.ledger.outputs import PRUNING, Debt, Outputs
from outhaul_publisher.ledger.plan import OptionTable, Plan
from outhaul_publisher.ledger.rows import PlannedRow, Status
from outhaul_publisher.naming import Namer
from outhaul_publisher.planning.planner import DIRECTORIES_AT_ONCE
from outhaul_telemetry.nextflow.folders import FolderReader
from tests.support.scene import manifest, named, publish, stream


def with_lines_run(work):
    """Its result, and how many lines of Python it ran in this thread."""
    lines, before = 0, sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        return work(), lines
    finally:
        sys.settrace(before)


def merged_and_moved_again(trial, size):
    trial.s3.seed(trial.work, {f"{number}/{number}": 1 for number in range(size)})
    command = publishing({"source": f"{trial.work}{n}/", "target": trial.out} for n in range(size))
    trial.run(*command, "--mode", "move")
    trial.measure("again", *command, "--mode", "move")


@pytest.mark.parametrize(("case", "size"), [(merged_and_moved_again, 15), (on_disk, 20), (failed_runs, 2)])
def test_the_ledgers_steps_and_the_requests_grow_in_proportion(standin, point_at, cli, case, size):
    point_at(standin)
    smaller, larger = (costs_of(case, each, standin) for each in (size, 10 * size))
    growth = {label: cost._replace(cpu_s=0).growth_from(smaller[label]) for label, cost in larger.items()}
    assert 0 < max(growth.values()) <= MOST, growth


def test_merged_directories_share_their_globs_when_stale_files_are_judged(s3, monkeypatch):
    s3.seed(s3.W, {f"{number}/{number}": 1 for number in range(30)})
    s3.seed(s3.R, {"stale": 1, "kept.tmp": 1}, age_s=60)
    asked, selects = [], Namer.selects
    monkeypatch.setattr(Namer, "selects", lambda namer, url: asked.append(url) or selects(namer, url))
    rows = [(f"{s3.W}{number}/", s3.R) for number in range(30)]
    assert publish(manifest=manifest(*rows), exclude="*.tmp", prune=True).pruned == 1
    assert asked.count(s3.R + "stale") == 1 and "kept.tmp" in s3.keys(s3.R)


def test_merged_directories_share_the_listing_of_their_target_but_not_with_a_later_request(s3):
    s3.seed(s3.W, {f"{number}/{number}": 1 for number in range(200)})
    assert publish(manifest=manifest(*((f"{s3.W}{number}/", s3.R) for number in range(200)))).copied == 200
    assert s3.count("ListObjectsV2", bucket=s3.results) <= DIRECTORIES_AT_ONCE
    with stream() as publisher:
        assert publisher.submit(s3.W + "0/", s3.R).result().skipped == 1
        s3.client.delete_object(**named(s3.R + "1"))
        assert publisher.submit(s3.W + "1/", s3.R).result().copied == 1


def test_nextflows_failures_are_not_each_held_against_every_output(tmp_path):
    def steps_for(size):
        with counting_steps() as steps, Ledger(tmp_path / str(size)) as ledger:
            plan = Plan(ledger, ledger.begin(new_run_id(), None, "publish", {}), OptionTable(""))
            outputs, debt = Outputs(plan), Debt(PRUNING, "now", None)
            requests = [Request(f"s3://a/{n}", f"s3://b/{n}", FileOptions()) for n in range(size)]
            outputs.add([(number, request, debt) for number, request in enumerate(requests)])
            plan.mark_planned(range(size), may_hold_stale_files=True)
            failed = [f"s3://b/{n}{'/file' * (n % 4 // 2)}" for n in range(0, size, 2)]
            plan.add([PlannedRow(0, "s3://a/x", target, 1, Status.FAILED) for target in failed])
            assert outputs.folders_to_prune() == {"now": {f"s3://b/{n}/" for n in range(1, size, 2)}}
            return steps()

    assert steps_for(1000) <= MOST * 10 * steps_for(100)


def test_training_reads_each_nextflow_runs_tasks_once(tmp_path):
    def lines_for(runs):
        with Ledger(tmp_path / str(runs)) as ledger:
            for number in range(runs):
                run = ledger.begin(new_run_id(), None, "publish", {"nextflow": {}})
                names = ["cached", *(f"{number}-{each}" for each in range(20))]
                ledger.add_tasks(run, [Task(record=TraceRecord(name=name)) for name in names])
                ledger.end(run, "succeeded", 1)
        settings = load_settings({"state_dir": str(ledger.folder)})
        records, lines = with_lines_run(lambda: tasks_from([], [], [], settings))
        assert len(records) == 1 + 20 * runs
        return lines

    assert lines_for(100) <= MOST * 10 * lines_for(10)


def test_a_tasks_listing_is_not_searched_whole_for_each_of_its_directories(s3):
    s3.seed(s3.W, {f"{number}/file": 1 for number in range(900)})
    with closing(FolderReader()) as folders:
        folders.tree(s3.W[:-1])
        tree, lines = with_lines_run(lambda: folders.tree(s3.W + "45"))
    assert list(tree) == ["file"] and lines < 450 and s3.count("ListObjectsV2") == 1
