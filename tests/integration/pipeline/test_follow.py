import shutil
from pathlib import Path

import pytest

from outhaul_core.errors import RequestError, Warnings, warnings_to
from outhaul_core.request import FileOptions, Request
from outhaul_core.storage.store import Connection
from outhaul_core.trace import Task
from outhaul_publisher.inputs.pipeline import follower
from outhaul_publisher.inputs.pipeline.rules import read_rules
from outhaul_publisher.ledger.rows import Problem
from outhaul_telemetry.nextflow.command_run import store_dir
from tests.support.replay import DEFAULT_FIELDS, Replay

ALL = '[[publish]]\npath = "s3://r/"\n'
both_routes = pytest.mark.parametrize("route", ["trace", "lineage"])


class Followed:
    """What following gave. Each of `steps` runs before one poll, and `seen[n]` is what came before step n."""

    def __init__(self, run, rules=ALL, route="trace", steps=(), **keywords):
        (path := run.trace.with_name("publish.toml")).write_text(rules)
        self.events, self.warnings, self.seen = [], [], []
        steps = list(steps)

        def keep_going():
            self.seen.append(list(self.published))
            if steps:
                steps.pop(0)()
                return True
            return False

        keywords = {route: str(getattr(run, route)), "work_dir": run.work_dir} | keywords
        rules = read_rules(path, FileOptions())
        with warnings_to(Warnings(self.warnings.append)):
            for event in follower.follow(rules, keep_going=keep_going, **keywords):
                self.events.append(event)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def published(self):
        targets = [(request.target.removeprefix("s3://r/"), request.source) for request in self.of(Request)]
        assert len(dict(targets)) == len(targets)
        return dict(sorted(targets))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "POLL_S", 0)
    return Replay(tmp_path)


def files(*names):
    return dict.fromkeys(names, b"data")


@both_routes
@pytest.mark.parametrize("store", ["local", "s3"])
def test_only_declared_outputs_of_tasks_that_succeeded_are_published(request, run, tmp_path, route, store):
    connection = None
    if store == "s3":
        server = request.getfixturevalue("point_at")(request.getfixturevalue("moto"))
        run = Replay(tmp_path, f"s3://{server.bucket()}/work", server.client)
        connection = Connection(endpoint_url=server.url)
    index = run.task("INDEX", files("idx/x/y.bin", "ref.bam"), declared=["idx", "ref.bam"])
    run.task("RNA:ALIGN", files("s1.bam"), tag="s1", status="FAILED")
    align = run.task(
        "RNA:ALIGN",
        files("s1.bam", "qc/a b.html"),
        tag="s1",
        declared=["*.bam", "qc/*.html"],
        inputs={"ref.bam": index / "ref.bam"},
        scratch=files("tmp.sam", ".hidden.bam"),
    )
    rules = f'{ALL}process = "INDEX"\npattern = "idx"\nsave_as = "ref/v2"\n'
    rules += '[[publish]]\nprocess = "ALIGN"\npath = "s3://r/{tag}"\ntags.kind = "bam"'
    followed = Followed(run, rules, route, connection=connection)

    assert followed.published == {
        "ref/v2": index / "idx",
        "s1/qc/a b.html": align / "qc/a b.html",
        "s1/s1.bam": align / "s1.bam",
    }
    assert (
        Request(align / "s1.bam", "s3://r/s1/s1.bam", FileOptions(tags="kind=bam"), align.hash)
        in followed.events
    )
    tasks = {task.full_hash: task for task in followed.of(Task)}
    assert len(tasks) == (3 if route == "trace" else 2)
    assert [staged.predecessor for staged in tasks[align.hash].meta.inputs] == [index.hash]
    assert followed.of(Problem) == followed.warnings == []


@both_routes
@pytest.mark.parametrize(
    ("pattern", "targets"), [("**", ["s1"]), ("s1/species.txt", ["s1/species.txt"]), ("**.bin", [])]
)
def test_an_output_inside_another_goes_alone_only_if_the_outer_does_not_match(run, route, pattern, targets):
    run.task("A", files("s1/species.txt", "s1/x.bin"), declared=["s1", "s1/species.txt"])
    followed = Followed(run, f'{ALL}pattern = "{pattern}"', route)
    assert list(followed.published) == targets
    assert ["rule 1 matched no output" in warning for warning in followed.warnings] == [True] * (not targets)


@both_routes
def test_a_directory_goes_without_its_excluded_files(run, route):
    outputs = files("out/a", "out/keep/b", "out/x/c", "out/x/d.tmp")
    run.task("A", outputs, declared=["out"], inputs={"out/in.fq": "/data/in.fq"})
    assert list(Followed(run, f'{ALL}exclude = "**.tmp"', route).published) == [
        "out/a",
        "out/in.fq",
        "out/keep",
        "out/x/c",
    ]


def test_a_move_never_reaches_through_a_link_to_a_directory(run, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "ref.fa").write_text("ACGT")
    task = run.task("A", files("own"), declared=["own", "link/*.fa"])
    Path(task / "link").symlink_to(tmp_path / "shared")
    requests = Followed(run, f'{ALL}mode = "move"').of(Request)
    assert {request.target: request.options.mode for request in requests} == {
        "s3://r/link/ref.fa": "copy",
        "s3://r/own": "move",
    }


@both_routes
def test_each_task_is_published_as_it_ends_though_nothing_exists_at_first(run, route):
    run.trace.unlink()
    shutil.rmtree(run.lineage)
    steps = [lambda: None, run.resume, lambda: run.task("A", files("a")), lambda: run.task("B", files("b"))]
    assert Followed(run, route=route, steps=steps).seen == [[], [], [], ["a"], ["a", "b"]]


def test_a_half_written_line_waits_for_its_end(run):
    line = run.line(run.lay_out("A", files("a")))
    with run.trace.open("a", buffering=1) as trace:
        steps = [
            lambda half=half: print(half, end="", file=trace, flush=True) for half in (line[:-3], line[-3:])
        ]
        assert Followed(run, steps=steps).seen == [[], [], ["a"]]


def test_a_resumed_pipeline_repeats_nothing_and_loses_nothing(run):
    first = run.task("A", files("a"))
    run.task("B", files("b"))

    def resume_and_outgrow_the_old_trace():
        run.resume(without=[first])
        for name in "cd":
            run.task("C", files(name), tag=name)

    followed = Followed(run, steps=[lambda: None, resume_and_outgrow_the_old_trace])
    assert list(followed.published) == ["a", "b", "c", "d"]
    assert len(followed.of(Task)) == 4


def test_cached_tasks_are_published_from_the_folder_that_the_trace_names(tmp_path):
    run = Replay(tmp_path, fields=(*DEFAULT_FIELDS, "workdir"))
    task = run.task("A", files("a"))
    run.resume()
    assert Followed(run, work_dir=None).published == {"a": task / "a"}


def test_in_a_lineage_store_a_later_run_wins_but_two_tasks_of_one_run_both_ask(run):
    old = run.task("A", files("a", "only-old"))
    run.resume(without=[old])
    new, rival = run.task("A", files("a")), run.task("B", files("a"))
    followed = Followed(run, route="lineage")
    assert {request.source for request in followed.of(Request)} == {new / "a", rival / "a", old / "only-old"}
    assert ["those made last are published" in warning for warning in followed.warnings] == [True]


@pytest.mark.parametrize(
    "damage", [shutil.rmtree, lambda folder: Path(folder, ".command.run").write_text("#!")]
)
def test_an_unreadable_folder_is_a_problem_if_a_rule_wants_it(run, damage):
    for process in ("A", "UNWANTED"):
        damage(run.task(process, files("a")).folder)
    run.task("B", files("b"))
    followed = Followed(run, f'{ALL}process = "A|B"', steps=[lambda: None])
    assert [problem.message[:28] for problem in followed.of(Problem)] == ["the outputs of A are unknown"]
    assert list(followed.published) == ["b"]
    assert len(followed.of(Task)) == 3


def test_a_folder_that_lags_behind_the_trace_is_published_in_the_end(run):
    folder = Path(run.task("A", files("a")).folder)
    late = folder.rename(run.trace.with_name("late"))
    followed = Followed(run, steps=[lambda: None, lambda: late.rename(folder)])
    assert list(followed.published) == ["a"]
    assert followed.of(Problem) == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda line: line.replace("\t1.3s", "", 1), "line 3"),
        (lambda line: line.replace("COMPLETED", "DONE"), "DONE"),
    ],
)
def test_a_bad_row_is_a_problem_and_the_rest_go_on(run, damage, message):
    run.task("A", files("a"))
    run.trace.write_text(run.trace.read_text() + damage(run.line(run.lay_out("B", files("b")))))
    run.task("C", files("c"))
    followed = Followed(run)
    assert list(followed.published) == ["a", "c"]
    assert [message in problem.message for problem in followed.of(Problem)] == [True]


def test_a_trace_that_ends_inside_a_row_is_a_problem(run):
    run.task("A", files("a"))
    run.trace.write_text(run.trace.read_text() + run.line(run.lay_out("B", files("b")))[:20])
    followed = Followed(run)
    assert list(followed.published) == ["a"]
    assert ["ends inside a row" in problem.message for problem in followed.of(Problem)] == [True]


def test_a_damaged_lineage_record_is_a_problem(run):
    task = run.task("A", files("a", "b"))
    (run.lineage / task.hash / "a" / ".data.json").write_text("{")
    followed = Followed(run, route="lineage")
    assert list(followed.published) == ["b"]
    assert [problem.source for problem in followed.of(Problem)] == [str(run.lineage / task.hash)]


def test_an_output_with_no_valid_target_is_a_problem(run):
    untagged = run.task("A", files("a"))
    odd = run.task("A", files("b", "c\udce9"), tag="s1", declared=["*"])
    followed = Followed(run, f'{ALL}save_as = "{{tag}}/{{name}}"')
    assert list(followed.published) == ["s1/b"]
    assert [problem.source for problem in followed.of(Problem)] == [untagged / "a", odd / r"c\udce9"]


def test_an_old_nextflow_needs_a_pattern_in_place_of_declared_outputs(run):
    task = run.task("A", files("a.bam"), scratch=files("tmp"))
    Path(task / ".command.run").write_text("# NEXTFLOW TASK: A\nnxf_stage() {\n    true\n}\n")
    assert ["a pattern" in problem.message for problem in Followed(run).of(Problem)] == [True]
    assert list(Followed(run, f'{ALL}pattern = "*.bam"').published) == ["a.bam"]


def test_a_rule_for_no_process_is_warned_of(run):
    run.task("ALIGN", files("a"))
    [warning] = Followed(run, f'{ALL}{ALL}process = "ALGIN"').warnings
    assert warning.endswith("rule 2 matched no task; the processes that succeeded: ALIGN")


@pytest.mark.parametrize(
    ("fields", "message"), [(("hash", "name", "workdir"), "no status column"), (DEFAULT_FIELDS, "--work-dir")]
)
def test_a_trace_that_cannot_serve_is_refused_at_its_header(tmp_path, fields, message):
    with pytest.raises(RequestError, match=message):
        Followed(Replay(tmp_path, fields=fields), work_dir=None, steps=[lambda: None, pytest.fail])


@both_routes
def test_a_trace_or_store_that_never_appears_is_refused(run, route):
    with pytest.raises(RequestError, match="does not exist"):
        Followed(run, route=route, steps=[lambda: None], **{route: str(run.trace.with_name("gone"))})


def test_a_task_on_s3_costs_two_requests_and_survives_a_passing_fault(tmp_path, standin, point_at):
    run = Replay(tmp_path, f"s3://{point_at(standin).bucket()}/work", standin.client)
    for name in "abc":
        run.task("A", files(name), tag=name)
    standin.fault("error", status=500, operation="GetObject", times=1)
    assert list(Followed(run).published) == ["a", "b", "c"]
    assert (standin.count("ListObjectsV2"), standin.count("GetObject")) == (3, 3 + 1)


def test_a_task_missing_from_s3_is_a_problem(tmp_path, standin, point_at):
    run = Replay(tmp_path, f"s3://{point_at(standin).bucket()}/work", standin.client)
    run.task("A", files("a"))
    run.task("B", files("b"))
    run.trace.write_text(run.trace.read_text().replace(run.tasks[1].row["hash"], "00/000000"))
    followed = Followed(run)
    assert ["check --work-dir" in problem.message for problem in followed.of(Problem)] == [True]


def move_to_store(run, task, store, command):
    """End a task as Nextflow does under `storeDir`."""
    launcher = Path(task / ".command.run")
    launcher.write_text(f"{launcher.read_text()}\nnxf_unstage() {{\n    {command}\n}}\n")
    for name in {file.partition("/")[0] for file in task.row["outputs"]}:
        store.mkdir(exist_ok=True)
        shutil.move(task / name, store / name)
    run.finish(task)


def test_outputs_are_copied_from_a_store_dir_even_by_a_rule_that_moves(run, tmp_path):
    store = tmp_path / "the store"
    task = run.lay_out("FETCH", files("a.db", "more/b.txt", "more/b.tmp"), declared=["*.db", "more"])
    move_to_store(run, task, store, f"nxf_fs_move \"$name\" '{store}' || true")
    (store / "another.txt").write_text("another task's")

    followed = Followed(run, ALL + 'mode = "move"\nexclude = "**.tmp"\n')

    assert followed.published == {"a.db": f"{store}/a.db", "more/b.txt": f"{store}/more/b.txt"}
    assert {request.options.mode for request in followed.of(Request)} == {"copy"}
    assert [output.path for output in followed.of(Task)[0].meta.outputs] == [f"{store}/a.db", f"{store}/more"]
    assert ["copied and not moved" in warning for warning in followed.warnings] == [True]


def test_a_lineage_store_names_the_store_dir_and_a_move_leaves_it_whole(run, tmp_path):
    task, store = run.task("FETCH", files("a.db")), tmp_path / "store"
    store.mkdir()
    Path(task / "a.db").rename(store / "a.db")
    record = run.lineage / task.hash / "a.db" / ".data.json"
    record.write_text(record.read_text().replace(task / "a.db", f"{store}/a.db"))

    followed = Followed(run, ALL + 'mode = "move"\n', route="lineage")

    assert followed.published == {"a.db": f"{store}/a.db"} and not followed.of(Problem)
    assert [request.options.mode for request in followed.of(Request)] == ["copy"]


def test_a_store_dir_that_was_never_made_is_a_warning(run, tmp_path):
    store = tmp_path / "store"
    move_to_store(run, run.lay_out("FETCH", {}, declared=["*.db"]), store, f'nxf_fs_move "$name" {store}')

    followed = Followed(run)

    assert not followed.published and not followed.of(Problem)
    assert "*.db of FETCH is absent" in followed.warnings[0]


@pytest.mark.parametrize(
    ("command", "store"),
    [
        ("""uploads+=("nxf_s3_upload '$name' s3://lab/the\\ store")""", "s3://lab/the store"),
        ('nxf_fs_move "$name" /fusion/s3/lab/store', "s3://lab/store"),
        ("""uploads+=("nxf_s3_upload '$name' s3://lab/work/ab/cdef")""", None),
        ('nxf_fs_copy "$name" /before/the/move/ab/cdef || true', None),
        ("nxf_s3_upload .command.out s3://lab/elsewhere || true", None),
    ],
)
def test_a_store_dir_is_told_from_the_tasks_own_folder(command, store):
    assert store_dir(f"nxf_unstage() {{\n    {command}\n}}\n", "s3://lab/work/ab/cdef") == store
