"""Work to finish as the interpreter exits, while pools of threads can still be used.

`atexit` is too late for that: by then every ThreadPoolExecutor refuses work.
"""

import concurrent.futures.thread  # hooks run in reverse, so its own must be there first
import contextlib
import os
import threading
from collections.abc import Callable

_due: dict[Callable[[], None], threading.Thread] = {}


def register(finish: Callable[[], None]) -> None:
    _due[finish] = threading.current_thread()


def unregister(finish: Callable[[], None]) -> None:
    _due.pop(finish, None)


def _finish_all() -> None:
    for finish, owner in list(_due.items()):
        while finish in _due and _is_still_working(owner):
            owner.join(0.1)
        if finish in _due:
            finish()


def _is_still_working(thread: threading.Thread) -> bool:
    """A thread may outlive the main one. A pool's would wait for more work until after this hook."""
    is_pooled = thread in concurrent.futures.thread._threads_queues
    return thread.is_alive() and not (thread.daemon or is_pooled or thread is threading.current_thread())


with contextlib.suppress(RuntimeError):  # imported while the interpreter is already exiting
    vars(threading)["_register_atexit"](_finish_all)
os.register_at_fork(after_in_child=_due.clear)
