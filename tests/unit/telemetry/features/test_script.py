import psutil
import pytest

from outhaul_core.errors import RequestError
from outhaul_core.trace import COPY_PROCESS, Task, TaskInput, TaskMeta, TraceRecord
from outhaul_telemetry.features.script import add_script_features


def task(name="ALIGN (a)", inputs=(), **fields):
    meta = TaskMeta(hash="ab" * 16, inputs=[TaskInput(name="in", path=path) for path in inputs])
    return Task(record=TraceRecord(name=name, **fields), meta=meta)


@pytest.fixture
def script(tmp_path):
    def write(body):
        path = tmp_path / "my features.sh"
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    return write


def test_inputs_and_names_reach_the_script_as_text(script):
    command = script(
        '''printf 'count\\tfirst\\tsecond\\twho\\n%s\\t%s\\t%s\\t%s\\n' $# "$1" "$2" "$OUTHAUL_TASK_NAME"'''
    )
    given = task("A ($(id))", ["s3://b/a b;`id`*", "-rf"], features={"old": 1})
    (found,) = add_script_features([given], command)
    assert found.record.features == {
        "old": 1,
        "count": 2,
        "first": "s3://b/a b;`id`*",
        "second": "./-rf",
        "who": "A ($(id))",
    }
    assert found.meta == given.meta


@pytest.mark.parametrize(
    "output",
    [
        "reads,gc\n1200,0.5\n",
        "\ufeffreads; gc\r\n\r\n1200; 0,5",
        "counting...\nreads, gc\n1200, 0.5\n",
        "Feature,Value\nreads,1200\ngc,0.5\n",
        "reads,1200\ngc,0.5\n",
        "file,reads,gc\na.fq,1000,0.5\nb.fq,200,NA\n",
    ],
)
def test_csv_is_read_as_people_write_it(script, output):
    (found,) = add_script_features([task()], script(f"printf %s '{output}'"))
    assert found.record.features == {"reads": 1200, "gc": 0.5}


def test_a_feature_cannot_pass_for_a_trace_field(script):
    (found,) = add_script_features([task()], script("echo memory; echo 5"))
    assert found.record.features == {"input_memory": 5}


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        ("echo n; echo 1; echo no such file >&2; exit 3", "exited with 3: 'no such file'"),
        ("echo 1,2", "numbers where the header should be"),
        ("echo reads,gc", "no row below its header"),
        ("yes", "printed over 1 MB"),
    ],
)
def test_a_failure_costs_that_tasks_features_and_is_said(script, failure, said, warnings):
    command = script(f'if [ "$OUTHAUL_TASK_TAG" = bad ]; then {failure}; else echo n; echo 1; fi')
    found = add_script_features([task("A (bad)", tag="bad"), task()], command)
    assert [each.record.features for each in found] == [None, {"n": 1}]
    (warning,) = warnings
    assert warning.startswith("A (bad): no features") and said in warning


def test_a_script_that_hangs_is_ended_with_its_children(script, tmp_path, warnings):
    command = script(f"sleep 60 & echo $! > {tmp_path}/pid; wait")
    add_script_features([task()], command, timeout_s=0.7)
    assert "took over 0.7 s" in warnings[0]
    with pytest.raises(psutil.NoSuchProcess):
        sleeper = psutil.Process(int((tmp_path / "pid").read_text()))
        for _ in range(200):
            if sleeper.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(sleeper.pid)
            psutil.wait_procs([sleeper], timeout=0.01)


def test_many_failures_are_summed_up(script, warnings):
    add_script_features([task()] * 12, script("exit 1"))
    assert len(warnings) == 6
    assert "failed for 12 of 12 tasks" in warnings[-1]


def test_only_the_wanted_tasks_are_asked_about(script):
    tasks = [task("RNA:ALIGN (a)"), task("SORT (a)"), task(process=COPY_PROCESS)]
    for process, expected in (("ALIGN", [True, False, False]), (None, [True, True, False])):
        found = add_script_features(tasks, script("echo n,1"), process=process)
        assert [bool(each.record.features) for each in found] == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [("no-such-program x", "no program"), (__file__, "not executable"), ("'a", "quote")],
)
def test_a_command_that_cannot_run_is_refused_at_once(command, message):
    with pytest.raises(RequestError, match=message):
        add_script_features([task()], command)
