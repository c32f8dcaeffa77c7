"""One run through real heads, workers and Redis, with blows dealt as it progresses."""

import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos.verdict import Verdict, audit
from benchmarks.standin.client import StandIn
from outhaul.demo.servers import RedisServer, isolated_environment

COPIES = "CopyObject", "UploadPartCopy", "CompleteMultipartUpload"
# With 5% of requests failing, five tries would leave one file in three million failed, and a run that fails
# aloud shows nothing about one that loses a file.
PATIENCE = "--max-attempts=10", "--retry-delay=100ms", "--stall-timeout=2m"
LAST_BLOW_AT = 0.8  # the share of files copied: what is in flight still lands after a blow is due


@dataclass(frozen=True)
class Scale:
    seed: int = 1
    files: int = 100_000
    huge_objects: int = 4
    huge_gib: int = 50
    failing: float = 0.05
    workers: int = 3
    worker_kills: int = 20
    head_kills: int = 5
    wipes: int = 3
    slots: int = 128  # requests that the store serves at once, which keeps a run slow enough to aim at
    timeout_s: int = 900
    # Only over a network:
    delay_ms: float = 10  # each way
    loss: float = 0.01
    partitions: int = 5
    partition_s: int = 10  # longer than a lease


class Storm:
    def __init__(
        self,
        s3: StandIn,
        redis: RedisServer,
        folder: Path,
        scale: Scale,
        mode: str,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._s3, self._redis, self._folder, self._scale, self._mode = s3, redis, folder, scale, mode
        self._say = say
        self._random = random.Random(f"{scale.seed} {mode}")
        self._work, self._kept, self._results = (f"s3://{s3.bucket()}/run/" for _ in range(3))
        self._started: list[subprocess.Popen[bytes]] = []
        self._workers: list[subprocess.Popen[bytes]] = []
        self._blows: Counter[str] = Counter()

    def run(self) -> Verdict:
        self._fill()
        rules = self._make_requests_fail()
        self._began_s = time.monotonic()
        try:
            self._workers = [self._start_worker() for _ in range(self._scale.workers)]
            self._head = self._start_head("publish", self._work, self._results, f"--mode={self._mode}")
            planned = self._deal_blows()
            self._wait_until(lambda: False)
            self._linger()
        finally:
            for process in self._started:
                process.kill()
                process.wait()
        verdict = Verdict(
            seconds=time.monotonic() - self._began_s,
            blows=self._blows,
            failed_requests=Counter({name: self._s3.hits(rule) for name, rule in rules.items()}),
            requests=self._s3.count(),
        )
        verdict.expect(self._head.returncode == 0, f"the last head exited with {self._head.returncode}")
        verdict.expect(
            self._blows.total() == planned, f"only {self._blows.total()} of {planned} blows landed"
        )
        places = self._work, self._kept, self._results
        self._s3.wait_until(lambda: not self._s3.stats().in_flight)  # losers are still to land
        audit(verdict, self._s3, self._redis, self._folder, self._mode, *places)
        return verdict

    def _fill(self) -> None:
        scale = self._scale
        self._s3.configure(slots=scale.slots, copy_bytes_per_s=1e9, tail_share=1 / 500, tail_s=2)
        self._s3.generate(self._work, scale.files)
        # Spread through the listing, and of sizes that no part divides.
        names = (f"{self._random.randrange(256):02x}/huge-{n}.bam" for n in range(scale.huge_objects))
        self._s3.seed(self._work, {name: (scale.huge_gib << 30) + n for n, name in enumerate(names, 1)})
        self._s3.clone(self._work, self._kept)

    def _make_requests_fail(self) -> dict[str, int]:
        kinds = {
            "500": ("error", {"status": 500}),
            # Not from the start, since a worker that is throttled sends no hedges and fills in no forms.
            "503": ("error", {"status": 503, "after": self._scale.files // 2}),
            "reset": ("reset", {}),
            "reply lost after the effect": ("lost_reply", {}),
            "error inside a 200": ("error_in_200", {"operation": COPIES}),
        }
        # The last strikes only copies, so it comes on top of the share that was asked for.
        each = 1 - (1 - self._scale.failing) ** (1 / (len(kinds) - 1))
        return {
            name: self._s3.fault(kind, probability=each, seed=self._random.getrandbits(32), **rule)
            for name, (kind, rule) in kinds.items()
        }

    def _deal_blows(self) -> int:
        """The first head dies while it plans and, in a move, the last while it deletes."""
        scale = self._scale
        in_planning = min(1, scale.head_kills)
        in_deleting = min(self._mode == "move", scale.head_kills - in_planning)
        blows = [self._kill_worker] * scale.worker_kills + [self._wipe] * scale.wipes + self._more_blows()
        blows += [self._kill_head] * (scale.head_kills - in_planning - in_deleting)
        self._random.shuffle(blows)
        if in_planning and self._wait_until(lambda: self._s3.count("ListObjectsV2") > 3):
            self._kill_head("head killed while planning")
        for number, blow in enumerate(blows, 1):
            # Past the mark, and past the last blow: each meets a run that is moving again. Workers go on
            # with a dead head's jobs, so the count alone does not show that the next has taken over.
            due = max(scale.files * LAST_BLOW_AT * number / len(blows), self._copied() + 1)
            if self._wait_until(
                lambda due=due: self._copied() >= due and self._has_logged(self._head, b"job sent")
            ):
                blow()
        if in_deleting and self._wait_until(lambda: self._s3.count("DeleteObjects", status=200)):
            self._kill_head("head killed while deleting")
        return len(blows) + in_planning + in_deleting

    def _more_blows(self) -> list[Callable[[], None]]:
        return []

    def _linger(self) -> None:
        """A last look, while the workers live."""

    def _kill_worker(self) -> None:
        """One that has begun to work, if there is any."""
        self._wait_until(self._working)
        victim = self._random.choice(self._working() or self._workers)
        victim.kill()
        self._workers[self._workers.index(victim)] = self._start_worker()
        self._note("worker killed")

    def _kill_head(self, what: str = "head killed while copying") -> None:
        self._note(what)
        self._head.kill()
        self._head.wait()
        self._head = self._start_head("resume")

    def _wipe(self) -> None:
        if self._random.random() < 0.5:
            self._redis.client.flushall()
            self._note("Redis flushed")
        else:
            self._redis.restart()
            self._note("Redis killed and started empty")

    def _note(self, blow: str) -> None:
        if self._head.poll() is None:
            self._blows[blow] += 1
            self._say(f"{time.monotonic() - self._began_s:5.1f} s, {self._copied():>7,} copied: {blow}")

    def _copied(self) -> int:
        return self._s3.count("CopyObject", status=200)

    def _wait_until(self, condition: Callable[[], object]) -> bool:
        """False if the run has ended first."""
        while self._head.poll() is None and time.monotonic() - self._began_s < self._scale.timeout_s:
            if condition():
                return True
            time.sleep(0.02)
        return False

    def _working(self) -> list[subprocess.Popen[bytes]]:
        return [worker for worker in self._workers if self._has_logged(worker, b"job claimed")]

    def _has_logged(self, process: subprocess.Popen[bytes], event: bytes) -> bool:
        [log] = self._folder.glob(f"{self._started.index(process):02}-*.log")
        return event in log.read_bytes()

    def _start_worker(self) -> subprocess.Popen[bytes]:
        return self._start("worker", access_key="worker")

    def _start_head(self, *arguments: str) -> subprocess.Popen[bytes]:
        return self._start(*arguments, *PATIENCE, "--verbose", access_key="head")

    def _start(self, *arguments: str, access_key: str) -> subprocess.Popen[bytes]:
        own = {"OUTHAUL_BROKER": self._redis.url, "AWS_ACCESS_KEY_ID": access_key}
        with (self._folder / f"{len(self._started):02}-{arguments[0]}.log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "outhaul", *arguments],
                cwd=self._folder,
                env=isolated_environment() | self._s3.env | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._started.append(process)
        return process
