"""Following a trace or a lineage store publishes what Nextflow would, and says what it could not."""

import csv
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from outhaul_core.errors import RequestError, Shortfall
from outhaul_core.request import FileOptions
from outhaul_core.trace import Task
from outhaul_publisher.inputs.pipeline import follower
from outhaul_publisher.inputs.pipeline.rules import read_rules
from outhaul_publisher.ledger.rows import Problem
from outhaul_telemetry.nextflow.ingest import ingest
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS
from outhaul_telemetry.nextflow.tracefile.reading import read_trace
from tests.conftest import CHECKOUT
from tests.integration.pipeline.test_follow import ALL, Followed, both_routes, files, move_to_store
from tests.support.nextflow.trees import in_bucket, make, on_disk
from tests.support.replay import DEFAULT_FIELDS, Replay


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "POLL_S", 0)
    monkeypatch.chdir(tmp_path)
    return Replay(tmp_path)


@pytest.fixture
def publish(cli, run):
    """The command, by one rule that sends each process's outputs to a folder under `out`."""

    def publish(route, *flags, rule=""):
        Path("publish.toml").write_text(f'[[publish]]\npath = "out/{{process}}"\n{rule}')
        tasks = f"--from-{route}", getattr(run, route), "--work-dir", run.work_dir
        return cli("publish", *tasks, "--rules", "publish.toml", *flags)

    return publish


def rewrite(run, key, **changes):
    path = run.lineage / key / ".data.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"spec": record["spec"] | changes}))


def record_outputs(run, task, kind, *values):
    rewrite(
        run, f"{task.hash}#output", output=[{"type": kind, "name": None, "value": each} for each in values]
    )


def name_work_dir(run, task):
    """As Nextflow 26.04 does, in the record of the run."""
    key = json.loads((run.lineage / task.hash / ".data.json").read_text())["spec"]["workflowRun"]
    rewrite(run, key.removeprefix("lid://"), config={"workDir": "work"}, metadata={"workDir": run.work_dir})


def abridged(run, path):
    return path.replace(run.work_dir, "work")


@pytest.mark.parametrize(
    ("declared", "rule", "is_said"),
    [
        ("s1.bam", "", True),
        ("*.bam", "", True),
        ("qc/**", "", True),
        ("s1.bam", 'pattern = "*.{bam,log}"', True),
        ("s1.b*", 'pattern = ["*.bam", "*.log"]', True),
        ("*.{bam,cram}", 'pattern = "*.{bam,log}"', True),
        ("s1.bam", 'pattern = "*.log"', False),
        ("*.bam", 'pattern = "*.{log,txt}"', False),
        ("*.bam", 'exclude = "*.bam"', False),
    ],
)
def test_an_absent_output_is_a_shortfall_if_a_rule_could_take_it(run, declared, rule, is_said):
    run.task("ALIGN", files("s1.log"), tag="s1", declared=[declared, "s1.log"])
    followed = Followed(run, ALL + rule)
    assert list(followed.published) == ["s1.log"]
    assert [(type(each), f"{declared} of ALIGN (s1) is absent" in each) for each in followed.warnings] == [
        (Shortfall, True)
    ] * is_said


def test_absent_outputs_of_many_tasks_are_counted(run):
    for number in range(15):
        run.task("A", files(f"{number}.log"), tag=f"s{number}", declared=["*.log", "*.bam", f"{number}.bai"])
    warnings = Followed(run).warnings
    assert "*.bam of A (s0) and 14 more is absent" in warnings[0]
    assert (len(warnings), warnings[-1]) == (11, "6 more outputs of A are absent")


def test_in_a_lineage_store_an_output_that_is_lost_fails(run, publish):
    Path(run.task("A", files("s1.bam", "s1.log")) / "s1.bam").unlink()
    ran = publish("lineage")
    assert ran.code == 1 and "s1.bam does not exist" in ran.err


def test_a_store_dir_is_read_though_the_tasks_folder_holds_an_output_too(run, tmp_path):
    task = run.lay_out("FETCH", files("a.db"), declared=["a.db", "*.log"], scratch=files("left.log"))
    move_to_store(run, task, tmp_path / "store", f'nxf_fs_move "$name" {tmp_path}/store')
    assert Followed(run, ALL + 'pattern = "*.db"').published == {"a.db": f"{tmp_path}/store/a.db"}
    [ingested] = ingest(run.trace, work_dir=run.work_dir)
    assert [output.path for output in ingested.meta.outputs] == [f"{tmp_path}/store/a.db"]


def test_a_task_that_its_store_dir_skips_has_no_row_and_its_rule_says_so(run, tmp_path):
    make(tmp_path, {"store/a.db": "from an earlier run"})
    run.task("B", files("b"))
    followed = Followed(run, ALL + 'process = "FETCH"')
    assert not followed.published
    assert [(type(each), "matched no task" in each) for each in followed.warnings] == [(Shortfall, True)]


@pytest.fixture
def passing_on(run, tmp_path):
    """A task whose outputs are its log, an input, a file added to an input, and a folder with an input."""
    given = make(tmp_path / "given", {"s1.bam": "reads", "ref/old.fa": "ref", "ref/new.fai": "data"})
    inputs = dict.fromkeys(("s1.bam", "other.bai", "both/in.bam"), f"{given}/s1.bam")
    declared = [".command.log", "s1.bam", "*.bai", "ref/*.fai", "both"]
    task = run.task(
        "A", files("s1.bai", "both/made"), declared=declared, inputs=inputs | {"ref": f"{given}/ref"}
    )
    names = [".command.log", "s1.bam", "s1.bai", "ref/new.fai", "both"]
    for name in names:
        run.record(f"{task.hash}/{name}", "FileOutput", {"path": task / name})
    record_outputs(run, task, "path", *(f"lid://{task.hash}/{name}" for name in names))
    return task


PASSED_ON = {
    "A/.command.log": "",
    "A/s1.bam": "reads",
    "A/s1.bai": "data",
    "A/ref/new.fai": "data",
    "A/both/in.bam": "reads",
    "A/both/made": "data",
}


@both_routes
def test_a_log_or_an_input_that_is_declared_is_published(passing_on, publish, route):
    ran = publish(route)
    assert (ran.code, on_disk("out")) == (0, PASSED_ON) and "warning" not in ran.err


@both_routes
def test_a_move_leaves_inputs_and_nextflows_files_and_can_be_repeated(passing_on, publish, route):
    before = on_disk("given")
    for _ in range(2):
        ran = publish(route, "--mode", "move")
        assert (ran.code, on_disk("out"), on_disk("given")) == (0, PASSED_ON, before), ran.err
        assert ran.err.count("warning") == 1 and "copied and not moved" in ran.err
    assert Path(passing_on / ".command.log").exists() and not Path(passing_on / "s1.bai").exists()


def test_under_fusion_inputs_and_files_added_to_them_are_found_behind_their_links(
    cli, tmp_path, standin, point_at
):
    run, results = (
        Replay(tmp_path, f"s3://{point_at(standin).bucket()}/work", standin.client),
        standin.bucket(),
    )
    maker = run.task("MAKE", files("s1.bam", "ref/old.fa", "ref/new.fai"), declared=["s1.bam", "ref"])
    inputs = {name: maker / name for name in ("s1.bam", "ref")}
    run.task("A", {}, declared=["s1.bam", "ref/*.fai"], inputs=inputs)
    make(tmp_path, {"rules.toml": f'[[publish]]\nprocess = "A"\npath = "s3://{results}"\nmode = "move"'})

    ran = cli("publish", "--from-trace", run.trace, "--work-dir", run.work_dir, "--rules", "rules.toml")

    assert (ran.code, in_bucket(standin, results)) == (0, {"s1.bam": "data", "ref/new.fai": "data"}), ran.err
    bucket, _, folder = maker.folder.removeprefix("s3://").partition("/")
    assert {"s1.bam", "ref/new.fai"} < in_bucket(standin, bucket, folder + "/").keys()


@pytest.mark.parametrize("knows_work_dir", ["store", "flag", "path"])
def test_a_typed_process_is_published_with_its_topics(run, knows_work_dir):
    names = ["a.txt", "b.dat", "sub/c.txt", "versions.yml"]
    task = run.task("TYPED", files(*names), declared=[*names, "optional.txt"])
    nested = [["s1", {"file": task / "sub/c.txt"}]] if knows_work_dir == "path" else []
    record_outputs(run, task, "ProcessOutput", abridged(run, task / "a.txt"), *nested, None, "file:///in/put")
    if knows_work_dir == "store":
        name_work_dir(run, task)
    followed = Followed(run, route="lineage", work_dir=run.work_dir if knows_work_dir == "flag" else None)
    assert followed.published == {name: task / name for name in names}
    assert followed.of(Problem) == followed.warnings == []


def test_a_typed_process_whose_folder_nothing_names_is_refused(run):
    task = run.task("TYPED", files("a"))
    record_outputs(run, task, "ProcessOutput", abridged(run, task / "a"))
    with pytest.raises(RequestError, match="--work-dir"):
        Followed(run, route="lineage", work_dir=None)


def test_typed_processes_with_a_store_dir_or_no_launcher_or_only_topics_are_published(run, tmp_path):
    stored = run.lay_out("STORED", files("a.db"))
    move_to_store(run, stored, tmp_path / "store", f'nxf_fs_move "$name" {tmp_path}/store')
    record_outputs(run, stored, "ProcessOutput", f"file://{tmp_path}/store/a.db")
    native = run.task("NATIVE", files("b"))
    Path(native / ".command.run").unlink()
    rewrite(run, native.hash, script=None)
    record_outputs(run, native, "ProcessOutput", abridged(run, native / "b"))
    record_outputs(run, topical := run.task("TOPICAL", files("c")), "ProcessOutput")
    followed = Followed(run, route="lineage")
    assert followed.published == {"a.db": f"{tmp_path}/store/a.db", "b": native / "b", "c": topical / "c"}
    assert followed.of(Problem) == []


def test_a_typed_process_links_its_inputs_to_their_makers(run):
    maker, user = run.task("MAKE", files("a")), run.task("USE", files("b"))
    name_work_dir(run, maker)
    record_outputs(run, maker, "ProcessOutput", abridged(run, maker / "a"))
    rewrite(run, user.hash, input=[{"type": "ProcessInput", "name": "in", "value": ["s1", maker / "a"]}])
    metas = {task.full_hash: task.meta for task in ingest(run.lineage)}
    assert [output.path for output in metas[maker.hash].outputs] == [maker / "a"]
    assert [(each.path, each.predecessor) for each in metas[user.hash].inputs] == [(maker / "a", maker.hash)]


def test_a_task_with_a_null_path_failed_but_one_with_an_empty_list_did_not(run):
    for name, second in ("failed", None), ("whole", []):
        task = run.task("A", files(name), tag=name, declared=[name, "second"])
        record_outputs(run, task, "path", f"lid://{task.hash}/{name}", second)
    followed = Followed(run, route="lineage")
    assert list(followed.published) == ["whole"] and followed.of(Problem) == followed.warnings == []
    statuses = {task.record.name: task.record.status for task in followed.of(Task)}
    assert statuses == {"A (failed)": "FAILED", "A (whole)": "COMPLETED"}


def test_a_typed_task_that_failed_is_not_published_and_one_in_doubt_is_a_problem(run):
    exited = run.task("EXITED", files("half"))
    Path(exited / ".exitcode").write_text("3")
    record_outputs(run, exited, "ProcessOutput")
    record_outputs(run, run.task("FIRST", files("b"), declared=["a", "b"]), "ProcessOutput")
    doubtful = run.task("SECOND", files("c"), declared=["c", "d"])
    record_outputs(run, doubtful, "ProcessOutput", abridged(run, doubtful / "c"))
    followed = Followed(run, route="lineage")
    assert not followed.published
    assert [(each.source, "lacks d" in each.message) for each in followed.of(Problem)] == [
        (doubtful.folder, True)
    ]


def test_after_a_resume_to_older_tasks_only_the_trace_is_right_and_the_store_claims_no_more(run):
    with_a = run.task("P", files("x"))
    run.resume(without=[with_a])
    with_b = run.task("P", files("x"))
    run.resume(without=[with_b])
    by_lineage = Followed(run, route="lineage")
    assert (Followed(run).published, by_lineage.published) == ({"x": with_a / "x"}, {"x": with_b / "x"})
    [warning] = by_lineage.warnings
    assert isinstance(warning, Shortfall) and "-resume" in warning and "trace" in warning


def test_the_manuals_command_for_a_lineage_store_works(run, cli):
    manual = (CHECKOUT / "docs/guide/rules.md").read_text()
    [command] = re.findall(r"^outhaul (publish --from-lineage .*)", manual, re.MULTILINE)
    Path("publish.toml").write_text('[[publish]]\npath = "out"')
    run.task("A", files("a"))
    no_such_process = str(2**22)
    assert (cli(*shlex.split(command.replace("$!", no_such_process))).code, on_disk("out")) == (
        0,
        {"a": "data"},
    )


@pytest.mark.parametrize(
    "rule", ['pattern = "*.none"', 'exclude = "qc/*.tmp"\nprune = true', 'pattern = ".*"\nmode = "move"']
)
def test_what_a_rule_asks_for_and_does_not_get_is_a_shortfall(run, rule):
    run.task("A", files("qc/a", "qc/b.tmp"), declared=["qc", ".command.log"])
    assert list(map(type, Followed(run, ALL.replace("r/", "r/out") + rule).warnings)) == [Shortfall]


def test_rules_that_are_all_off_and_a_damaged_lineage_record_are_shortfalls(run, warnings):
    Path("off.toml").write_text(ALL + "enabled = false")
    read_rules("off.toml", FileOptions())
    (run.lineage / run.task("A", files("a")).hash / "a/.data.json").write_text("{")
    list(ingest(run.lineage))
    assert list(map(type, warnings)) == [Shortfall, Shortfall]


@both_routes
@pytest.mark.parametrize("typed", ["wrok", "."])
def test_a_wrong_work_dir_begins_no_run_and_says_what_to_repeat(run, publish, route, typed):
    run.task("A", files("a"), status="FAILED")
    run.task("A", files("a"))
    ran = publish(route, "--work-dir", typed)
    assert ran.code == 2 and "--work-dir" in ran.err and "resume" not in ran.err
    assert not Path(".outhaul").exists() and publish(route).code == 0


def test_a_work_dir_may_appear_late_but_not_after_a_task_has_ended(run):
    steps = [lambda: None, lambda: run.task("A", files("a"))]
    assert list(Followed(run, steps=steps).published) == ["a"]
    with pytest.raises(RequestError, match="wrok does not exist"):
        Followed(run, steps=[lambda: None, pytest.fail], work_dir="wrok")


def test_a_trace_whose_work_dir_has_been_renamed_asks_for_the_new_name(tmp_path):
    run = Replay(tmp_path, fields=(*DEFAULT_FIELDS, "workdir"))
    run.task("A", files("a"))
    renamed = shutil.move(run.work_dir, f"{tmp_path}/kept")
    with pytest.raises(RequestError, match="--work-dir"):
        Followed(run, work_dir=None)
    assert list(Followed(run, work_dir=renamed).published) == ["a"]


def receipt_in(text):
    return sorted(
        (row["target"].partition("/out/")[2], row["status"]) for row in csv.DictReader(io.StringIO(text))
    )


@both_routes
@pytest.mark.parametrize("rule", ["", 'exclude = "**.tmp"'])
def test_a_finished_move_is_repeated_as_done_and_keeps_its_receipt(run, publish, route, rule):
    run.task("A", files("a.bam", "b.bam", "a.log", "qc/x/y", "qc/z.tmp"), declared=["*.bam", "a.log", "qc"])
    names = ["a.bam", "a.log", "b.bam", "qc/x/y", *["qc/z.tmp"] * (not rule)]
    for _ in range(3):
        ran = publish(route, "--mode", "move", "--receipt", "receipt.csv", rule=rule)
        assert ran.code == 0 and "warning" not in ran.err, ran.err
        assert receipt_in(Path("receipt.csv").read_text()) == [(f"A/{name}", "moved") for name in names]


def test_a_move_beside_a_copy_is_repeated_as_done_from_a_ledger_kept_elsewhere(run, publish):
    run.task("A", files("a.bam", "qc/x"), declared=["*.bam", "qc"])
    rule = 'mode = "move"\n[[publish]]\npath = "out/copy"'
    for _ in range(3):
        ran = publish("trace", "--state-dir", "elsewhere", "--receipt", "receipt.csv", rule=rule)
        assert ran.code == 0 and "warning" not in ran.err, ran.err
        assert len(receipt_in(Path("receipt.csv").read_text())) == 4
    Path("out/copy/a.bam").unlink()
    assert publish("trace", "--state-dir", "elsewhere", rule=rule).code == 1


def test_a_finished_move_on_s3_is_repeated_as_done(cli, tmp_path, standin, point_at):
    run, results = (
        Replay(tmp_path, f"s3://{point_at(standin).bucket()}/work", standin.client),
        standin.bucket(),
    )
    run.task("A", files("a.bam", "qc/x"), declared=["*.bam", "qc"])
    make(tmp_path, {"rules.toml": f'[[publish]]\npath = "s3://{results}/out"\nmode = "move"'})
    for _ in range(2):
        ran = cli(
            *("publish", "--from-trace", run.trace, "--work-dir", run.work_dir, "--rules", "rules.toml"),
            *("--receipt", f"s3://{results}/receipt.csv"),
        )
        assert ran.code == 0 and "warning" not in ran.err, ran.err
        assert receipt_in(in_bucket(standin, results)["receipt.csv"]) == [
            ("a.bam", "moved"),
            ("qc/x", "moved"),
        ]


@pytest.mark.parametrize("lost", ["a.bam", "qc/empty"])
def test_a_repeated_move_fails_if_a_target_has_gone_since(run, publish, lost):
    run.task("A", {"a.bam": b"reads", "qc/empty": b""}, declared=["*.bam", "qc"])
    assert publish("trace", "--mode", "move").code == 0
    Path("out/A", lost).unlink()
    assert publish("trace", "--mode", "move").code == 1


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "script",
    [
        '\n\t\techo "#TRACE n=1"\n\t\trun \\\n\t\t\t--name "a"\n\t\t',
        '\nprintf "%s"\n9c/41d07b\t1\t2\t3\tCOMPLETED\t4\n9c/41d07b,1,2,3,COMPLETED,4\n',
        '"\n  echo ""a""\n  "',
    ],
)
def test_a_quoted_script_is_read_in_any_column_whatever_its_lines_look_like(script, separator):
    cells = {"hash": "9c/41d07b", "task_id": 1, "status": "COMPLETED", "exit": 0, "env": 'A="1"\nB=2\n'}
    cells["tag"] = "two\nlines"
    others = [name for name in COLUMNS if name != "script"]
    for at in range(0, len(others) + 1, 3):
        out = io.StringIO()
        table = csv.DictWriter(out, ["", *others[:at], "script", *others[at:]], delimiter=separator)
        table.writeheader()
        table.writerows(cells | {"": number, "script": script} for number in range(2))
        records = read_trace(io.BytesIO(out.getvalue().encode()), "trace.txt")
        assert [(each.script, each.env, each.exit) for each in records] == [(script, cells["env"], 0)] * 2
