"""A second process that is there at once: a fork of the command, with everything imported.

A fork is safe only before the first thread, which is before anyone knows whether it will be needed. So it
waits, at almost no cost, until it is given work or the command ends.
"""

import contextlib
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar


class Spare:
    """To its user, it is like a `subprocess.Popen` with a `channel`."""

    def __init__(self, serve: Callable[[socket.socket], None], worthwhile_backlog: int) -> None:
        self.worthwhile_backlog = worthwhile_backlog
        self.channel, theirs = socket.socketpair()
        self.is_taken = self._is_gone = False
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                self._be_the_child(serve, theirs)

    def kill(self) -> None:
        if not self._is_gone:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> None:
        was_gone, self._is_gone = self._is_gone, True
        if not was_gone:
            with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored, nothing is left of it
                os.waitpid(self._pid, 0)

    def _be_the_child(self, serve: Callable[[socket.socket], None], channel: socket.socket) -> None:
        try:
            os.setsid()  # Ctrl-C is for the head
            self.channel.close()
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in 0, 1:
                os.dup2(nowhere, descriptor)
            if channel.recv(1, socket.MSG_PEEK):
                serve(channel)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)


_spare: ContextVar[Spare | None] = ContextVar("spare", default=None)


def current_spare() -> Spare | None:
    spare = _spare.get()
    return spare if spare and not spare.is_taken else None


@contextlib.contextmanager
def keeping_a_spare(serve: Callable[[socket.socket], None], worthwhile_backlog: int) -> Iterator[None]:
    """For the runs that begin in the block. On macOS, the system's libraries do not survive a fork."""
    spare, is_short_of_descriptors = None, resource.getrlimit(resource.RLIMIT_NOFILE)[0] in range(64)
    if sys.platform == "linux" and threading.active_count() == 1 and not is_short_of_descriptors:
        with contextlib.suppress(OSError):
            spare = Spare(serve, worthwhile_backlog)
    token = _spare.set(spare)
    try:
        yield
    finally:
        _spare.reset(token)
        if spare:
            spare.kill()
            spare.wait()
            if not spare.is_taken:
                spare.channel.close()
