"""Running the real `outhaul` command, as a user would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

OUTHAUL = str(Path(sys.executable).with_name("outhaul"))


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Command:
    """`command("publish", a, b)` runs it to its end in one folder, which holds the ledger."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def __call__(self, *arguments, env=None, input="", timeout=120):
        process = self.start(*arguments, env=env)
        out, err = process.communicate(input, timeout)
        assert "Traceback" not in err, err
        return Ran(process.returncode, out, err)

    def start(self, *arguments, env=None, **options):
        """Leave it running. It is killed when the test ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [OUTHAUL, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            text=True,
            **pipes | options,
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
