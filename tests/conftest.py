"""What every test shares: an environment that reaches no real account, and real servers on loopback.

`moto`, `minio` and `standin` are S3 servers with `.url`, `.env`, `.client` (boto3) and `.bucket()`. None of
them changes the environment by itself: give `os.environ | server.env` to a child process, or call
`point_at(server)` to aim this process and its children at it for one test.
"""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from shutil import disk_usage, which
from unittest.mock import patch

import botocore.session
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.minio import run_minio
from outhaul.cli import app
from outhaul.demo import servers
from outhaul_core.errors import Warnings, warnings_to
from tests.support import other_stores
from tests.support.command import Command, Ran

CHECKOUT = Path(__file__).resolve().parent.parent
TOOLS = CHECKOUT / ".tools"
MEMORY = Path("/dev/shm")
SAMPLES = CHECKOUT / "tests" / "support" / "samples"
NAMED = {name: value for name, value in os.environ.items() if name.startswith("OUTHAUL_TEST_") and value}
if plugins := os.environ.get("NXF_PLUGINS_DIR"):
    NAMED.setdefault("OUTHAUL_TEST_NEXTFLOW_PLUGINS", plugins)

# Done on import, so that it also covers collection and fixtures of every scope.
isolated = servers.isolated_environment()
os.environ.clear()
# pytest-xdist's workers import this file again, and have only the isolated environment to read.
os.environ.update(isolated | NAMED)
# Beside other tests, the threads of scikit-learn and numpy would spend most of their time waiting for a core.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), str(TOOLS / "bin"), os.environ.get("PATH", os.defpath)]
)

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_collection():
    """Once the workers have started, the last outhaul variables go: no test should see one as a setting."""
    for name in NAMED:
        os.environ.pop(name, None)


def pytest_collection_finish():
    """Each boto3 session would read its models anew, and each full collection would visit every test."""
    botocore.session.create_loader = cache(botocore.session.create_loader)
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_configure(config):
    config.named_nextflow = NAMED.get("OUTHAUL_TEST_NEXTFLOW", "")
    config.named_nextflow_plugins = NAMED.get("OUTHAUL_TEST_NEXTFLOW_PLUGINS", "")


def fail_unprepared(what):
    """Never a skip, which would let a run pass without the tests that need it."""
    pytest.fail(f"{what} is missing or out of date: run `make tools`", pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def _children_hear_signals():
    """Under nohup or a script's `&` these are ignored, which children inherit. A handler they do not."""
    for number in signal.SIGINT, signal.SIGHUP:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def shared_data(pytestconfig):
    """The folder of real traces and tables, which are not kept in the repository."""
    if not (named := NAMED.get("OUTHAUL_TEST_DATA")):
        pytest.skip("the real traces and tables are absent: set OUTHAUL_TEST_DATA to their folder")
    if not (folder := pytestconfig.invocation_params.dir / named).is_dir():
        pytest.fail(f"OUTHAUL_TEST_DATA names no folder: {named}", pytrace=False)
    return folder


@pytest.fixture(scope="session", params=["ours", "real"] if "OUTHAUL_TEST_DATA" in NAMED else ["ours"])
def sample_data(request):
    """Our own small traces, payloads and tables, and then the real ones if they are named."""
    return request.getfixturevalue("shared_data") if request.param == "real" else SAMPLES


@pytest.fixture(scope="session")
def programs():
    """`programs("s5cmd")` is that program's path, on PATH or in .tools/bin."""
    return lambda name: Path(which(name) or fail_unprepared(name))


@pytest.fixture(autouse=True)
def _no_stray_warnings():
    """One that no run collects, and that the test has not asked for, fails it."""
    with warnings_to(pytest.fail):
        yield


@pytest.fixture
def warnings(_no_stray_warnings):
    """What the code under test has warned of, outside any run or command."""
    with warnings_to((told := []).append):
        yield told


@pytest.fixture
def shown(_no_stray_warnings):
    """The warnings that a user would see: through the listener that every run and command has."""
    with warnings_to(Warnings((told := []).append)):
        yield told


@pytest.fixture
def point_at(monkeypatch):
    """`point_at(server)` makes that S3 server the default endpoint until the test ends, and returns it."""

    def point(server):
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    return point


@pytest.fixture(scope="session")
def moto():
    """moto's server, shared by many tests: each works in buckets of its own, and none resets it."""
    with servers.run_moto() as server:
        yield server


@contextmanager
def in_memory(running):
    """A server whose folder is off the disk, if there is room: it syncs each object, and none need last."""
    has_room = os.access(MEMORY, os.W_OK) and disk_usage(MEMORY).free > 16 << 30
    with ExitStack() as stack:
        with patch("tempfile.tempdir", str(MEMORY) if has_room else None):
            server = stack.enter_context(running)
        yield server


@pytest.fixture(scope="session")
def minio(programs):
    """MinIO, which checks signatures and keeps real bytes; shared like `moto`."""
    with in_memory(run_minio(programs("minio"))) as server:
        yield server


@pytest.fixture(scope="session")
def rclone_s3(programs):
    """`rclone serve s3` over a folder; shared like `moto`."""
    with other_stores.run_rclone(programs("rclone")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(programs):
    """SeaweedFS with its S3 gateway; shared like `moto`."""
    with in_memory(other_stores.run_seaweedfs(programs("weed"))) as server:
        yield server


@pytest.fixture
def redis_server(programs):
    """This test's own Redis: `.url`, `.port`, `.client`, `.pid`, `.stop()`, `.start()` and `.restart()`."""
    with servers.run_redis(programs("redis-server")) as server:
        yield server


@pytest.fixture(scope="session")
def _standin_process():
    from benchmarks.standin.client import run_standin

    with run_standin() as server:
        yield server


@pytest.fixture
def standin(_standin_process):
    """The S3 stand-in, empty and with no latency. benchmarks/standin/client.py documents its controls."""
    _standin_process.reset(latency_scale=0)
    return _standin_process


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The real command. It runs in the test's current folder, so `outhaul.publish()` shares its ledger."""
    monkeypatch.chdir(tmp_path)
    started = Command(tmp_path)
    yield started
    started.close()


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """The command in this process, which is quicker, and with all that it sets up there undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app, "collect_seldom", lambda: None)
    monkeypatch.setattr("outhaul_core.storage.s3.http._sharers", 1)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    monkeypatch.setattr(logging, "raiseExceptions", logging.raiseExceptions)

    def run(*arguments):
        capfd.readouterr()
        return Ran(app.run(list(map(str, arguments))), *capfd.readouterr())

    yield run
    logging.captureWarnings(False)
    logging.getLogger("outhaul").setLevel(logging.NOTSET)
