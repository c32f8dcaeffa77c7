"""The demo's script. Every command that it shows is run as shown."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil

from outhaul.demo import pipeline
from outhaul.demo.programs import find_program
from outhaul.demo.servers import S3Server, ServerProcess, isolated_environment, run_moto, run_redis
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.extras import require_extra

WORKERS = 2
_OUTHAUL = sys.executable, "-P", "-m", "outhaul"


def tour(folder: Path | None, show: Callable[[str], None]) -> None:
    """Takes over this process's environment, so that no setting of the user's leads to a real account."""
    for module in "moto", "flask":
        require_extra("demo", module, "outhaul demo")
    folder = _empty_folder(folder)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    redis_program = find_program("redis-server", cache / "outhaul")
    environment = isolated_environment()
    os.environ.clear()
    os.environ.update(environment)

    with contextlib.ExitStack() as running:
        running.callback(_stop_strays)
        show("# Starting moto (a local S3), Redis and two workers, on loopback")
        s3, redis = running.enter_context(run_moto()), running.enter_context(run_redis(redis_program))
        settings = {"AWS_ENDPOINT_URL": s3.url, "OUTHAUL_BROKER": redis.url}
        os.environ.update(settings)
        show("$ export " + " ".join(f"{name}={value}" for name, value in settings.items()))
        for number in range(1, WORKERS + 1):
            show(f"$ outhaul worker > worker{number}.log 2>&1 &")
            running.enter_context(_worker(folder / f"worker{number}.log", settings).running())
        _Tour(s3, folder, show).give()
    show(f"\n# Everything is stopped. The report is {folder / 'report.html'}")


class _Tour:
    def __init__(self, s3: S3Server, folder: Path, show: Callable[[str], None]) -> None:
        self._s3, self._folder, self._show = s3, folder, show
        self._tasks = pipeline.tasks()

    def give(self) -> None:
        work, results = pipeline.WORK_DIR, pipeline.RESULTS
        self._lay_out()
        self._step("Can a worker read the one bucket and write the other?", f"doctor {work}/ {results}/")
        self._step("Record the pipeline's own tasks", f"ingest trace.txt --work-dir {work}")
        self._step(
            "Publish their outputs, by rules like publishDir's",
            f"publish --from-trace trace.txt --work-dir {work} --rules publish.toml"
            " --batch-size 25 --multipart-threshold 8MB --part-size 5MB",
        )
        self._step("Compare every byte with its source", "verify --deep")
        self._check_results()
        self._step("A trace record for each job", "trace --fields name,status,realtime,%cpu,peak_rss")
        self._step("Write the report", "report -o report.html")
        self._step("Where does this file come from?", f"why {results}/liver/shard07.vcf.gz")

    def _lay_out(self) -> None:
        files = dict(file for task in self._tasks for file in pipeline.work_files(task))
        self._show(f"\n# Laying out a made-up pipeline: {len(self._tasks)} tasks, {len(files)} files")
        for url in pipeline.WORK_DIR, pipeline.RESULTS:
            self._s3.client.create_bucket(Bucket=urls.split(url)[0])
        for url, content in files.items():
            bucket, key = urls.split(url)
            self._s3.client.put_object(Bucket=bucket, Key=key, Body=content)
        (self._folder / "trace.txt").write_text(pipeline.trace(self._tasks))
        (self._folder / "publish.toml").write_text(pipeline.RULES)

    def _step(self, why: str, command: str) -> None:
        self._show(f"\n# {why}\n$ outhaul {command}")
        ran = subprocess.run([*_OUTHAUL, *shlex.split(command)], cwd=self._folder, stdin=subprocess.DEVNULL)
        if ran.returncode:
            raise OuthaulError(
                f"`outhaul {command.split()[0]}` exited with {ran.returncode}",
                f"the workers' logs are in {self._folder}",
            )

    def _check_results(self) -> None:
        """With another client than outhaul's, and against the bytes that were made here."""
        bucket, client = urls.split(pipeline.RESULTS)[0], self._s3.client
        keys = [each["Key"] for each in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        found = {
            f"s3://{bucket}/{key}": client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys
        }
        if wrong := sorted({url for url, _ in found.items() ^ pipeline.results(self._tasks).items()}):
            raise OuthaulError(f"{len(wrong)} results are missing, extra or wrong, such as {wrong[0]}")
        self._show(f"# boto3 agrees: the bucket holds exactly the {len(found)} files, with the right bytes")


def _worker(log: Path, settings: dict[str, str]) -> ServerProcess:
    command = [*_OUTHAUL, "worker"]
    return ServerProcess("a worker", command, log, lambda: b"worker ready" in log.read_bytes(), settings)


def _stop_strays() -> None:
    """A Ctrl-C just as a child starts leaves that child with no handle on it."""
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
            child.wait()


def _empty_folder(named: Path | None) -> Path:
    try:
        folder = named.resolve() if named else Path(tempfile.mkdtemp(prefix="outhaul-demo-"))
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise RequestError(f"{folder} is not empty", "name a new folder, or leave --folder out")
    except OSError as error:
        raise RequestError(
            f"cannot use {error.filename}: {error.strerror}", "name another --folder"
        ) from None
    return folder
