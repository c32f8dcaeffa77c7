import contextlib
import signal

import psutil
import pytest


def read_until(process, words):
    seen = ""
    while words not in seen:
        line = process.stdout.readline()
        assert line, seen + process.stderr.read()
        seen += line
    return seen


@pytest.fixture
def start(command, programs):
    """Start the demo, and return it with its servers once it has said `words`."""
    programs("redis-server")
    children = []

    def start(words, env=None):
        process = command.start("demo", "--folder", "kept", env=env)
        said = read_until(process, words)
        children.extend(psutil.Process(process.pid).children())
        return process, said, children

    yield start
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def test_the_demo_goes_from_a_pipeline_to_its_report_whatever_the_users_settings(start, tmp_path, standin):
    (tmp_path / "outhaul.toml").write_text("no_such_key = 1")
    users = {"AWS_PROFILE": "absent", "AWS_ENDPOINT_URL_S3": standin.url, "OUTHAUL_DRY_RUN": "true"}
    process, said, children = start("Laying out", users)
    said += process.stdout.read()
    assert process.wait() == 0, said + process.stderr.read()
    assert len(children) == 4 and not any(child.is_running() for child in children)
    assert standin.count() == 0
    assert "exactly the 127 files" in said and "COMPLETED" in said
    assert "ALIGN (liver)" in said.partition("outhaul why")[2] and "input s3://inputs/genome.fa" in said
    report = tmp_path / "kept/report.html"
    assert str(report) in said and "MULTIQC" in report.read_text()
    assert "41 files · 12.1 MB" in report.read_text() and "GB-hours" in report.read_text()


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 0)])
def test_an_interrupted_demo_stops_what_it_started(start, number, workers):
    process, _, children = start(f"worker{workers + 1}.log")
    process.send_signal(number)
    assert process.wait() == 128 + number and "Traceback" not in process.stderr.read()
    assert len(children) >= 2 + workers and not any(child.is_running() for child in children)


def test_a_folder_that_holds_something_is_refused(cli, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    ran = cli("demo", "--folder", tmp_path)
    assert ran.code == 2 and "not empty" in ran.err
