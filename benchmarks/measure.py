"""Run a whole command, and take its wall time, CPU time and peak memory."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

# A child's peak memory starts from its parent's, so a bare interpreter starts the command and waits for it.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
wall = time.perf_counter() - start
figures = [os.waitstatus_to_exitcode(status), wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss]
with open(sys.argv[1], "w") as file:
    print(figures, file=file)
"""
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass
class Run:
    tool: str
    wall_s: float
    cpu_s: float  # with its children's
    peak_mb: float  # of its largest process, or of all together
    output: str
    problem: str = ""  # why the run does not count
    copies: int = 0
    requests: int = 0  # but for the throttled
    refused_share: float = 0.0


def measure(
    tool: str, command: Sequence[str], env: Mapping[str, str], folder: Path, whole_family: bool = False
) -> Run:
    """With `whole_family`, peak memory is of all its processes together, as seen ten times a second."""
    figures, together_bytes = folder / "figures.json", 0
    launcher = psutil.Popen(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER, figures, *command],
        env=env,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    while True:
        try:
            stdout, stderr = launcher.communicate(timeout=0.1 if whole_family else None)
            break
        except subprocess.TimeoutExpired:
            with contextlib.suppress(psutil.NoSuchProcess):
                held = sum(child.memory_info().rss for child in launcher.children(recursive=True))
                together_bytes = max(together_bytes, held)
    last_words = stderr.strip().rpartition("\n")[2][:200]
    if launcher.returncode:
        return Run(tool, 0, 0, 0, "", f"did not start: {last_words}")
    code, wall_s, cpu_s, maxrss = json.loads(figures.read_text())
    problem = f"exit {code}: {last_words}" if code else ""
    return Run(tool, wall_s, cpu_s, max(maxrss * _MAXRSS_UNIT_BYTES, together_bytes) / 1e6, stdout, problem)
