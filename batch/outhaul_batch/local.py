"""Workers as processes on this machine."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence

import psutil

from outhaul_batch.spec import WorkerSpec, log_folder
from outhaul_core.errors import UnreachableError
from outhaul_core.fleet import History, Member, MemberState
from outhaul_core.urls import without_credentials

COMMAND = [sys.executable, "-P", "-m", "outhaul"]
GRACE_S = 10  # between SIGTERM and SIGKILL


class LocalFleet:
    """Each worker has a file `<pid>.pid` that names its log and its start time, since ids are reused."""

    kind = "local"
    startup_s = 1.0
    poll_s = 0.5
    warnings: Sequence[str] = ()

    def __init__(self, name: str, worker: WorkerSpec) -> None:
        self.name = name
        self._worker = worker
        self._folder = log_folder(worker.folder, name)
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._stopped: set[int] = set()

    def start(self, count: int) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for _ in range(count):
                self._spawn()
        except OSError as error:
            raise UnreachableError(f"cannot start a worker: {error}", "try fewer --workers") from error

    def members(self) -> list[Member]:
        return [self._member(pid) for pid in self._pids()]

    def stop(self) -> None:
        running = [process for pid in self._pids() if (process := self._process(pid))]
        self._stopped.update(process.pid for process in running)
        offspring = []
        for process in running:
            with contextlib.suppress(psutil.Error):
                offspring += process.children(recursive=True)
                process.terminate()  # to the main process alone, which then hands back its work
        self._wait_for(running, GRACE_S)
        for process in running + offspring:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._wait_for(running, GRACE_S)

    def histories(self, native_ids: Collection[str]) -> Mapping[str, History]:
        return {}  # nothing reclaims this machine

    def _spawn(self) -> None:
        log = self._folder / f"worker-{time.time_ns()}.log"
        inherited = {name: value for name, value in os.environ.items() if name != "OUTHAUL_BROKER_SECRET"}
        with log.open("ab") as output:
            # In a session of its own, Ctrl-C reaches the head alone, which stops its workers in order.
            child = subprocess.Popen(
                [*COMMAND, *self._worker.arguments],
                env=inherited | self._worker.variables(self.kind),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._children[child.pid] = child
        born = psutil.Process(child.pid).create_time()
        (self._folder / f"{child.pid}.pid").write_text(f"{born} {log.name}")

    def _pids(self) -> list[int]:
        recorded = {int(file.stem) for file in self._folder.glob("*.pid") if file.stem.isdecimal()}
        return sorted(recorded | set(self._children))

    def _record(self, pid: int) -> tuple[float, str]:
        born, log = (self._folder / f"{pid}.pid").read_text().split()
        return float(born), log

    def _process(self, pid: int) -> psutil.Process | None:
        """The worker's process, unless it has ended."""
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            if child := self._children.get(pid):
                return psutil.Process(pid) if child.poll() is None else None
            process = psutil.Process(pid)
            # Start times are reckoned from the boot time, which moves a little when the clock is set.
            if abs(process.create_time() - self._record(pid)[0]) < 2 and process.status() != "zombie":
                return process
        return None

    def _member(self, pid: int) -> Member:
        if self._process(pid):
            return Member(str(pid), MemberState.RUNNING)
        if pid in self._stopped:
            return Member(str(pid), MemberState.DONE)
        if child := self._children.get(pid):
            code = child.returncode
            ending = f"signal {-code}" if code < 0 else f"exit {code}"
            reason = ": ".join(filter(None, (ending, self._last_words(pid)))) if code else ""
        else:  # only its parent learns its exit code, but its log shows whether it gave up
            words = self._last_words(pid, lines=1)
            reason = words if words.startswith("error:") else ""
        return Member(str(pid), MemberState.FAILED if reason else MemberState.DONE, reason)

    def _last_words(self, pid: int, lines: int = 2) -> str:
        try:
            log = self._folder / self._record(pid)[1]
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - 600))
                last = file.read().decode(errors="replace").strip().splitlines()[-lines:]
        except (OSError, ValueError):
            return ""
        return f"{without_credentials(' '.join(last))} (see {log})"

    def _wait_for(self, processes: Sequence[psutil.Process], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while any(self._process(process.pid) for process in processes) and time.monotonic() < deadline:
            time.sleep(0.02)
