"""`outhaul worker --processes N`: N workers on one machine, each replaced if it is killed."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from workers.children import dying_with_parent


def supervise(command: Sequence[str], environment: Mapping[str, str], processes: int) -> int:
    """Run until all have exited by themselves, and give the highest of their exit codes."""
    children: dict[int, subprocess.Popen[bytes]] = {}
    is_leaving, exit_code = False, 0

    def start() -> None:
        child = subprocess.Popen(dying_with_parent(command, "TERM"), env=environment)
        children[child.pid] = child

    def pass_on(*_: object) -> None:
        nonlocal is_leaving
        is_leaving = True
        for pid in list(children):
            os.kill(pid, signal.SIGTERM)

    for signal_number in signal.SIGTERM, signal.SIGINT:
        signal.signal(signal_number, pass_on)
    for _ in range(processes):
        start()
    while children:
        pid, status = os.wait()
        if child := children.pop(pid, None):  # as a container's first process, it also reaps strangers
            child.returncode = os.waitstatus_to_exitcode(status)
            exit_code = max(exit_code, child.returncode)
            if child.returncode < 0 and not is_leaving:
                start()
    return exit_code
