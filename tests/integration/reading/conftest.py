import contextlib
import threading

import pytest

from outhaul.serve.service import Service
from outhaul.settings.load import load_settings
from tests.integration.api.conftest import s3 as _s3

s3 = _s3

RUN, OUT, STATE = "s3://work/run/", "s3://results/out/", "s3://work/state/"
THERE = "--state-url", STATE


@pytest.fixture
def serving(tmp_path_factory):
    """`with serving():` has a real `serve` on a thread, with a folder of its own."""

    @contextlib.contextmanager
    def serve(state_url=STATE):
        settings = load_settings({"state_url": state_url, "state_dir": tmp_path_factory.mktemp("serve")})
        service = Service(settings, True, 4)
        (thread := threading.Thread(target=service.run)).start()
        try:
            yield service
        finally:
            service.stop()
            thread.join()

    return serve


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """Call it to go to another machine's folder, which must stay empty."""
    folder = tmp_path_factory.mktemp("elsewhere")
    yield lambda: monkeypatch.chdir(folder)
    assert not list(folder.iterdir())
