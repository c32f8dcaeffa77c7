"""A pipeline's tasks join the run as they end, and every command that reads runs knows them."""

from tests.support.nextflow.plugin import CACHED
from tests.support.nextflow.trees import make


def end_task(run, folder, number, inputs=None, **trace):
    """Its one output, and its hash."""
    digits = f"{number:02x}" + "c" * 30
    workdir = make(folder / digits[:2] / digits[2:], {"out": "made", ".command.out": "#TRACE reads=7\n"})
    usual = {"task_id": number, "hash": f"{digits[:2]}/{digits[2:8]}", "workdir": str(workdir)}
    usual |= {"process": "ALIGN", "name": f"ALIGN ({number})", "status": "COMPLETED", "exit": 0}
    usual |= {"realtime": 1000 * number, "cpus": number, "peak_rss": number << 20}
    told = {"trace": usual | trace, "inputs": inputs or {}, "outputs": [str(workdir / "out")]}
    run.answer(run.send("task", hash=digits, **told))
    return workdir / "out", digits


def test_a_task_is_in_the_trace_while_the_run_goes_on(plugin, command, tmp_path):
    gpu = {"name": "A10G", "pct": 71, "peak": 93}
    run = plugin()
    end_task(run, tmp_path, 1, numSpotInterruptions=2, gpuMetrics=gpu, native_id=77, memory="plenty")

    [row] = command("trace", "--format", "jsonl").rows
    assert (row["name"], row["native_id"]) == ("ALIGN (1)", "77")
    assert row["features"] == {"reads": 7, "input_bytes": 0, "largest_input_bytes": 0}
    assert (row["numSpotInterruptions"], row["gpuMetrics"], row.get("memory")) == (2, gpu, None)
    assert not run.end().warnings


def test_inputs_are_measured_and_one_that_stalls_holds_up_no_copy_and_no_stop(
    plugin, command, standin, tmp_path
):
    bucket, stalled = standin.bucket(), standin.bucket()
    standin.seed(bucket, {"ref": 900, "db/1": 600, "db/2": 600})
    standin.fault("stall", bucket=stalled)
    shared = {name: f"s3://{bucket}/{name}" for name in ("ref", "db")}
    run = plugin()
    first, _ = end_task(run, tmp_path, 1, shared)
    first.unlink()
    second, _ = end_task(run, tmp_path, 2, shared | {"in": str(first)}, status="FAILED")
    run.send("task", hash="c" * 32, trace={}, inputs={"in": f"s3://{stalled}/in"}, outputs=[])
    standin.wait_until(lambda: standin.stats().stalled)

    assert run.answer(run.copy(second, tmp_path / "results/out")) == "done"
    assert not run.end("stop").warnings
    rows = command("trace", "--format", "jsonl").rows
    sizes = [row["features"] for row in rows if row["process"] == "ALIGN"]
    assert [(each["input_bytes"], each["largest_input_bytes"]) for each in sizes] == [
        (2100, 1200),
        (2104, 1200),
    ]
    assert standin.count("ListObjectsV2", bucket=bucket) == 1


def test_why_and_report_follow_a_file_back_through_the_tasks(plugin, command, tmp_path):
    run = plugin()
    first, _ = end_task(run, tmp_path, 1, {"s1.fq": "s3://reads/s1.fq"})
    second, digits = end_task(run, tmp_path, 2, {"in": str(first)}, process="SORT", name="SORT (s1)")
    run.copy(second, tmp_path / "results/s1.bam", task=digits)
    run.end()

    why = command("why", "results/s1.bam").out
    assert why.index("SORT (s1)") < why.index("ALIGN (1)") < why.index("s3://reads/s1.fq")
    assert command("report", "-o", "report.html").code == 0
    assert "SORT (s1)" in (tmp_path / "report.html").read_text()


def test_why_knows_what_nextflow_linked_or_moved_itself(plugin, command, tmp_path):
    collected = f"{tmp_path}/tmp/ca/{'3' * 30}/list.txt"
    run = plugin()
    output, _ = end_task(run, tmp_path, 1, {"list.txt": collected})
    run.copy(make(tmp_path, {"old": "old"}) / "old", tmp_path / "results/file")
    run.end()
    (tmp_path / "results/linked").symlink_to(output.parent)
    later = plugin()
    later.send("published", target=f"{tmp_path}/results/file", source=str(output))
    later.send("published", target=f"{tmp_path}/results/moved", source=str(output.parent))
    later.end()

    for name in "file", "moved/out", "linked/out":
        why = command("why", f"results/{name}").out
        assert "out, made by task [01/cccccc] ALIGN (1)" in why and why.endswith(f"input {collected}\n")


def test_predict_learns_from_the_tasks_and_counts_a_cached_one_once(plugin, command, tmp_path):
    for status, rule in ("COMPLETED", {}), ("CACHED", CACHED):
        run = plugin()
        for number in range(1, 31):
            output, digits = end_task(run, tmp_path, number, status=status)
            run.copy(output, tmp_path / f"results/{number}", task=digits, **rule)
        run.end()

    assert command("features", "add", "--script", "printf 'lanes\\n2\\n'").code == 0
    assert command("features", "export", "-o", "tables").code == 0
    [table] = tmp_path.glob("tables/*")
    assert "ALIGN" in table.name and len(table.read_text().splitlines()) == 1 + 30
    assert table.read_text().split("\n")[0].endswith("\tinput_bytes\tlargest_input_bytes\treads")
    assert command("predict", "train", "--target", "realtime").code == 0
