"""Taking a history's steps, in a new folder and a new bucket."""

import json
import os
import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tests.support.command import OUTHAUL, Ran
from tests.support.histories import steps
from tests.support.histories.generator import generate
from tests.support.histories.judge import PROMISES, Judge
from tests.support.histories.proxy import Proxy
from tests.support.histories.world import KILLED, World

TRIPWIRE = str(Path(__file__).with_name("tripwire"))
TIMEOUT_S = 90


@dataclass
class Outcome:
    seed: int
    length: int
    lines: list[str] = field(default_factory=list)
    commands: list = field(default_factory=list)  # each that was run, with its exit code
    broken: dict[str, str] = field(default_factory=dict)  # each promise, and how it first broke

    @property
    def codes(self):
        return Counter(code for _, code in self.commands)

    def __str__(self):
        verdicts = [f"seed {self.seed} broke `{name}`: {how}" for name, how in self.broken.items()]
        return "\n".join([*(verdicts or [f"seed {self.seed} kept every promise"]), *self.lines])


def play(seed, minio, program=OUTHAUL, without=()):
    """Take every step but those numbered in `without`, going on past a broken promise."""
    bucket = minio.bucket("h")
    with tempfile.TemporaryDirectory(prefix="h") as folder:
        root = os.path.realpath(folder)
        page, history = generate(seed, root, bucket)
        outcome = Outcome(seed, len(history), [f"  # S3 lists {page} keys to a page"])
        world = World(root, minio.client, bucket)
        judge = Judge(world)
        with Proxy(minio, page, world).running() as proxy:
            env = os.environ | minio.env | {"AWS_ENDPOINT_URL": proxy.url, "OUTHAUL_RETRY_DELAY": "10ms"}
            killed_undo = None
            for step in (step for number, step in enumerate(history) if number not in without):
                if isinstance(step, steps.Chore):
                    judge.interrupt()
                    with suppress(OSError):
                        step.do(world)
                        outcome.lines.append(f"  {step}")
                    continue
                os.makedirs(step.folder, exist_ok=True)
                if isinstance(step, steps.ResumeUndo):
                    if step.run != killed_undo:
                        continue
                    step = replace(step, undo=_latest_run(program, step.folder, env))
                judge.before(step)
                ran = _run(program, step, env, proxy)
                _note(outcome, step, ran, judge.after(step, ran))
                is_undo = isinstance(step, steps.Undo | steps.ResumeUndo)
                killed_undo = step.run if is_undo and ran.code == KILLED else None
        # One MinIO serves a whole campaign.
        world.empty()
    return outcome


def shrink(outcome, promise, minio, program):
    """The history, less every step that it does not need to break that promise."""
    without, size = set(), outcome.length // 2
    while size:
        needed = [number for number in range(outcome.length) if number not in without]
        for start in reversed(range(0, len(needed), size)):
            fewer = without | set(needed[start : start + size])
            if promise in (shorter := play(outcome.seed, minio, program, fewer)).broken:
                outcome, without = shorter, fewer
        size //= 2
    return outcome


def _latest_run(program, folder, env):
    return json.loads(subprocess.check_output([program, "runs", "--json"], cwd=folder, env=env))[-1]["run"]


def _run(program, command, env, proxy):
    world = proxy.world
    orders = [world.root, str(world.log), command.kill and asdict(command.kill)]
    env = env | {"PYTHONPATH": TRIPWIRE, "TRIPWIRE": json.dumps(orders)}

    with subprocess.Popen(
        [program, *command.arguments],
        cwd=command.folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:

        def strike():
            os.killpg(process.pid, signal.SIGKILL)

        proxy.arm(command.kill, strike)
        try:
            out, err = process.communicate(timeout=TIMEOUT_S)
            return Ran(process.returncode, out, err)
        except subprocess.TimeoutExpired:
            return Ran(124, "", f"still running after {TIMEOUT_S} s")
        finally:
            if process.poll() is None:
                strike()
            proxy.shut()


def _note(outcome, command, ran, broken):
    outcome.commands.append((command, ran.code))
    outcome.lines += [f"  {command}", f"    # exit {ran.code}"]
    outcome.lines += [f"    # {line}" for line in ran.err.splitlines()[-8:]]
    by_promise = defaultdict(list)
    for promise, how in broken:
        by_promise[promise].append(how)
    for promise, hows in by_promise.items():
        how = hows[0] + (f", and {len(hows) - 1} more" if hows[1:] else "")
        outcome.broken.setdefault(promise, how)
        outcome.lines.append(f"    # BROKEN: {PROMISES[promise]}: {how}")
