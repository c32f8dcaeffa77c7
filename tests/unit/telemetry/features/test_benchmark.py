import pytest

from outhaul_core.trace import TraceRecord
from outhaul_telemetry.features.benchmark import benchmark, write_benchmark
from outhaul_telemetry.features.joining import join_table


def test_a_benchmark_leaves_no_file_and_joins_to_its_machines_tasks(tmp_path):
    result = benchmark("c7i.large", seconds=0.02, folder=tmp_path)
    assert not list(tmp_path.iterdir())
    with (tmp_path / "nodes.tsv").open("w") as out:
        write_benchmark(result, out)

    (task,) = join_table([TraceRecord(machine_type="c7i.large")], tmp_path / "nodes.tsv")

    for column in ("cpu_flops", "cpu_iops", "cpu_mem_bw", "disk_write"):
        assert task.features[column] == pytest.approx(getattr(result, column), rel=1e-4)
        assert 1e-5 < task.features[column] < 1e3  # in billions, not in ones
    assert "gpu_flops" not in task.features


def test_a_disk_that_cannot_be_written_is_unknown(tmp_path, warnings):
    result = benchmark(seconds=0.01, folder=tmp_path / "absent")
    assert (result.disk_read, result.disk_write) == (None, None)
    assert "the disk is not measured" in warnings[0]
