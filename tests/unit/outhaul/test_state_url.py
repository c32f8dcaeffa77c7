import asyncio
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from outhaul.settings.load import load_settings
from outhaul.state.url import StateUrl
from outhaul_core.errors import UnreachableError


@pytest.fixture
def state(tmp_path):
    with StateUrl(load_settings({"state_url": str(tmp_path / "state")})) as state:
        yield state


def test_work_that_outlasts_its_time_is_an_unreachable_store(state):
    with pytest.raises(UnreachableError, match="gave no answer"):
        state.ask(lambda store: asyncio.Event().wait(), within_s=0.01)


def test_closing_leaves_no_coroutine_for_python_to_warn_of(state):
    is_busy, made = threading.Event(), []

    async def hold_the_loop(store):
        is_busy.set()
        time.sleep(0.1)  # so that the next request and the closing reach the loop together

    def work(store):
        made.append(asyncio.sleep(0))
        return made[-1]

    with ThreadPoolExecutor(2) as threads:
        threads.submit(state.ask, hold_the_loop)
        assert is_busy.wait(30)
        threads.submit(state.ask, work)
        time.sleep(0.02)
        state.close()
    assert inspect.CORO_CREATED not in map(inspect.getcoroutinestate, made)
