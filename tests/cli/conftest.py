import logging
import signal
import threading

import pytest

from outhaul.cli import app
from tests.api.conftest import s3
from tests.command import Ran

__all__ = ["s3"]


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """The command in this process, which is quicker, and with all that it sets up there undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app, "collect_seldom", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    monkeypatch.setattr(logging, "raiseExceptions", logging.raiseExceptions)

    def run(*arguments):
        capfd.readouterr()
        return Ran(app.run(list(map(str, arguments))), *capfd.readouterr())

    yield run
    logging.captureWarnings(False)
    logging.getLogger("outhaul").setLevel(logging.NOTSET)
