import pytest

from outhaul.cli.app import run
from tests.command import Ran


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command line in this process, which spares the cost of starting one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("outhaul.cli.app.collect_seldom", lambda: None)

    def call(*arguments):
        capsys.readouterr()
        code = run([str(each) for each in arguments])
        return Ran(code, *capsys.readouterr())

    return call


@pytest.fixture
def s3(standin, point_at):
    """The stand-in, with empty buckets `work` and `results`."""
    for bucket in "work", "results":
        standin.configure_bucket(bucket)
    return point_at(standin)
