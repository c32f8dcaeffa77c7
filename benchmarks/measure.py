"""Run a whole command, and take its wall time, CPU time and peak memory."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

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
    peak_mb: float  # of its largest process
    output: str
    problem: str = ""  # why the run does not count
    copies: int = 0
    refused_share: float = 0.0


def measure(tool: str, command: Sequence[str], env: Mapping[str, str], folder: Path) -> Run:
    figures = folder / "figures.json"
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER, figures, *command],
        env=env,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    last_words = done.stderr.strip().rpartition("\n")[2][:200]
    if done.returncode:
        return Run(tool, 0, 0, 0, "", f"did not start: {last_words}")
    code, wall_s, cpu_s, maxrss = json.loads(figures.read_text())
    problem = f"exit {code}: {last_words}" if code else ""
    return Run(tool, wall_s, cpu_s, maxrss * _MAXRSS_UNIT_BYTES / 1e6, done.stdout, problem)
