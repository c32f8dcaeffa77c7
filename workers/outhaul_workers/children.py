"""Starting programs that must not outlive their parent."""

import functools
import shutil
import subprocess
from collections.abc import Sequence


def dying_with_parent(command: Sequence[str], signal_name: str) -> list[str]:
    """`command`, to be signalled when the thread that starts it ends. Unchanged without setpriv."""
    return [*(("setpriv", "--pdeathsig", signal_name) if _has_setpriv() else ()), *command]


@functools.cache
def _has_setpriv() -> bool:
    trial = ["setpriv", "--pdeathsig", "KILL", "true"]  # BusyBox's and older ones lack the flag
    return bool(shutil.which("setpriv")) and subprocess.run(trial, capture_output=True).returncode == 0
