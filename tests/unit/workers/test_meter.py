import subprocess
import sys
import time

import pytest

from outhaul_core.trace import TraceRecord
from outhaul_workers.execution import meter as meter_module
from outhaul_workers.execution.meter import Meter

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="I/O counters come from /proc")
MB = 1_000_000


def cpu_s(fields):
    return fields["pcpu"] / 100 * fields["realtime"] / 1000


def test_the_fields_make_a_trace_record():
    meter = Meter()
    record = TraceRecord(**(fields := meter.stop(meter.start())))
    assert set(fields) <= set(TraceRecord.model_fields)
    assert abs(record.start - time.time() * 1000) < 60_000
    assert record.complete - record.start == record.realtime
    assert record.peak_vmem >= record.peak_rss >= record.rss > MB
    assert record.hostname and record.cpus >= 1


@linux_only
def test_io_is_split_between_the_attempts_running_at_the_time(tmp_path):
    meter, file = Meter(), tmp_path / "f"
    file.write_bytes(bytes(9 * MB))  # nobody's
    first = meter.start()
    file.write_bytes(bytes(MB))
    second = meter.start()
    file.write_bytes(bytes(4 * MB))
    assert meter.stop(first)["wchar"] == pytest.approx(3 * MB, rel=0.02)
    assert meter.stop(second)["wchar"] == pytest.approx(2 * MB, rel=0.02)


def test_cpu_of_overlapping_attempts_adds_up_to_the_processes():
    meter = Meter()
    began = time.process_time()
    tokens = [meter.start() for _ in range(3)]
    while time.process_time() - began < 0.1:
        pass
    total = sum(cpu_s(meter.stop(token)) for token in tokens)
    assert total == pytest.approx(time.process_time() - began, rel=0.2)


@linux_only
def test_a_finished_child_is_counted():
    meter = Meter()
    token = meter.start()
    child = (
        "import time\nopen('/dev/null', 'wb').write(bytes(5_000_000))\nwhile time.process_time() < 0.1: pass"
    )
    subprocess.run([sys.executable, "-c", child], check=True)
    fields = meter.stop(token)
    assert fields["wchar"] >= 5 * MB
    assert cpu_s(fields) >= 0.09


def test_a_peak_belongs_to_the_attempt_that_reached_it():
    script = """
from outhaul_workers.execution.meter import Meter, _sample
meter = Meter()
token = meter.start()
block = b"x" * (_sample().high_water["rss"] + 50_000_000)
del block
print(meter.stop(token)["peak_rss"] - meter.stop(meter.start())["peak_rss"])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) > 40 * MB


def test_what_the_system_hides_is_unknown(monkeypatch):
    def hidden(path):
        raise PermissionError(path)

    monkeypatch.setattr(meter_module, "_proc_fields", hidden)
    monkeypatch.setattr(sys, "platform", "freebsd")  # memory then comes from psutil, as on macOS
    meter = Meter()
    fields = meter.stop(token := meter.start())
    assert fields["rchar"] is None and fields["rss"] > MB
    assert meter.stop(token) == {}
