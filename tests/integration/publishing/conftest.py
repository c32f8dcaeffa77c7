import pytest

from tests.support.emulators import azurite, gcs
from tests.support.scene import Scene

__all__ = ["azurite", "gcs"]


@pytest.fixture(autouse=True)
def _ledger_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def s3(standin, point_at):
    """The stand-in, with a task folder `s3.W` and a results folder `s3.R`."""
    return Scene(point_at(standin))
