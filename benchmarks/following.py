"""How soon after its last task is a followed pipeline published, and what does a resumed one copy?

    python -m benchmarks.following [--tasks 1000] [--seconds 10] [--route trace|lineage]

The tasks' folders are laid out first. They are then announced at an even pace over `--seconds`, while the
real command follows them against the stand-in, at its normal latency.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.standin.client import StandIn, run_standin
from outhaul.demo.servers import isolated_environment
from tests.support.replay import Replay

TARGET_S = 5
FILES_A_TASK = 3


class Seeder:
    """Takes the place of an S3 client, so that laying out the work directory is one call."""

    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}

    def put_object(self, Bucket: str, Key: str, Body: bytes) -> None:
        self.objects[Key] = Body


def follow(s3: StandIn, pipeline: Replay, route: str, folder: Path) -> subprocess.Popen[bytes]:
    (folder / "done").unlink(missing_ok=True)
    command = [sys.executable, "-m", "outhaul", "publish", f"--from-{route}", getattr(pipeline, route)]
    command += ["--work-dir", pipeline.work_dir, "--rules", "publish.toml", "--json", "--quiet"]
    command += ["--follow", "--until-file", "done"]
    return subprocess.Popen(command, cwd=folder, env=isolated_environment() | s3.env, stdout=subprocess.PIPE)


def end(head: subprocess.Popen[bytes], folder: Path) -> dict[str, int]:
    (folder / "done").touch()
    output, _ = head.communicate()
    if head.returncode:
        sys.exit(f"outhaul exited {head.returncode}")
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10, help="from the first task's end to the last's")
    parser.add_argument("--route", choices=["trace", "lineage"], default="trace")
    options = parser.parse_args()
    files = options.tasks * FILES_A_TASK

    with run_standin() as s3, tempfile.TemporaryDirectory(prefix="outhaul-following-") as name:
        folder, work, results, seeder = Path(name), s3.bucket(), s3.bucket(), Seeder()
        (folder / "publish.toml").write_text(f'[[publish]]\npath = "s3://{results}/{{process}}/{{tag}}"\n')
        pipeline = Replay(folder, f"s3://{work}/work", seeder)
        for number in range(options.tasks):
            outputs = {f"part{part}.bam": f"{number} {part}".encode() for part in range(FILES_A_TASK)}
            pipeline.lay_out("RNA:ALIGN", outputs, tag=f"s{number}", declared=["*.bam"])
        s3.seed(work, seeder.objects)

        with follow(s3, pipeline, options.route, folder) as head:
            began_s = time.monotonic()
            for number, task in enumerate(pipeline.tasks):
                time.sleep(max(0, began_s + options.seconds * number / options.tasks - time.monotonic()))
                pipeline.finish(task)
            last_task_s = time.monotonic()
            end(head, folder)
        lag_s, published = time.monotonic() - last_task_s, len(s3.keys(results))

        pipeline.resume()
        s3.clear_counts()
        with follow(s3, pipeline, options.route, folder) as head:
            skipped = end(head, folder)["skipped"]
        copies = s3.count(["CopyObject", "UploadPartCopy", "PutObject"])

    print(f"{options.tasks:,} tasks in {options.seconds:g} s, followed by their {options.route}")
    print(f"last task to exit 0: {lag_s:.2f} s (target {TARGET_S} s), {published:,} of {files:,} files there")
    print(f"replayed as a resume: {copies:,} copies sent (target 0), {skipped:,} files skipped")
    sys.exit(lag_s > TARGET_S or published != files or copies > 0 or skipped != files)


if __name__ == "__main__":
    main()
