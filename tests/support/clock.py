"""An event loop whose clock jumps to the next timer, so that minutes of waiting take no time."""

import asyncio
import selectors
import time
from unittest import mock


def run_in_virtual_time(work, busy_share=0):
    """What the coroutine returns, and how many seconds passed for it."""
    now_s = 0.0

    class Impatient(selectors.DefaultSelector):
        def select(self, timeout=None):
            nonlocal now_s
            assert timeout is not None, "everything waits, and nothing is due"
            now_s += timeout
            return []

    with (
        mock.patch.object(time, "monotonic", lambda: now_s),
        mock.patch.object(time, "thread_time", lambda: now_s * busy_share),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Impatient())) as runner,
    ):
        return runner.run(work), now_s
