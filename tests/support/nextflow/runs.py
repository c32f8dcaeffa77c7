"""Running real Nextflow, by itself or through outhaul."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

PIPELINES = Path(__file__).parent / "pipelines"
ALONE, WITH_OUTHAUL = ["nextflow"], ["outhaul", "nextflow"]


def s3_config(server):
    """With keys, since nf-amazon would otherwise look for a profile, and fail on /dev/null."""
    access, secret = server.env["AWS_ACCESS_KEY_ID"], server.env["AWS_SECRET_ACCESS_KEY"]
    values = {"accessKey": access, "secretKey": secret, "client.endpoint": server.url}
    lines = [f"aws.{name} = '{value}'\n" for name, value in values.items()]
    return "".join(lines) + "aws.client.s3PathStyleAccess = true\n"


class Run:
    """It has a process group of its own, as a shell's job has. `said` is its console."""

    def __init__(self, words, folder, env, config=""):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        (self.folder / "nextflow.config").write_text(config)
        (self.folder / "heard.jsonl").write_text("")
        with (self.folder / "console").open("w") as console:
            self.process = subprocess.Popen(
                list(map(str, words)),
                cwd=folder,
                env=os.environ | {"LC_ALL": "C.UTF-8"} | env,  # the JVM reads file names by the locale
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                process_group=0,
            )

    @property
    def said(self):
        return (self.folder / "console").read_text()

    @property
    def heard(self):
        """By the plugin nf-witness."""
        return [json.loads(line) for line in (self.folder / "heard.jsonl").read_text().splitlines()]

    @property
    def bridges(self):
        return [child for child in psutil.Process(self.process.pid).children() if _is_bridge(child)]

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.said
            time.sleep(0.05)
        return found

    def ends_with(self, code, timeout_s=150):
        assert self.process.wait(timeout_s) == code, self.said
        assert "Traceback" not in self.said, self.said
        return self

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def _is_bridge(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[-2:] == ["nextflow", "bridge"]
