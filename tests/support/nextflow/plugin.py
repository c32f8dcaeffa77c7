"""The plugin's end of the line protocol, so that the real bridge can be driven with no JVM's start."""

import json
import os
import threading
from datetime import UTC, datetime

from outhaul.nextflow.bridge import PROTOCOL

QUICK_RETRIES = {"nextflow": {"retryPolicy": {"maxAttempts": 2, "delay": "1ms"}}}
RULE = {
    "mode": "COPY",
    "overwrite": True,
    "failOnError": True,
    "contentType": None,
    "storageClass": None,
    "tags": None,
    "task": None,
}
CACHED = {"overwrite": None}


class Plugin:
    """One Nextflow run. `answers` are by number, and `ending` is the bridge's last word."""

    def __init__(self, command, env=None, config=None, flags=None, **hello):
        self._command, self._env = command, env
        self._hello = {
            "protocol": PROTOCOL,
            "session": "a-session",
            "name": "tiny_curie",
            "pid": os.getpid(),
            "began": datetime.now(UTC).isoformat()[:19],
            "flags": flags,
            "config": QUICK_RETRIES | (config or {}),
        } | hello
        self._heard, self._sent = threading.Condition(), {}
        self.run = self.ending = None
        self.answers, self.warnings = {}, []
        self.start()

    def start(self):
        """Again after a death, with all that was not answered."""
        self.process, self._is_silent = self._command.start("nextflow", "bridge", env=self._env), False
        self._is_ready = False
        threading.Thread(target=self._listen, args=(self.process,), daemon=True).start()
        self._write({"type": "hello", "run": self.run} | self._hello)
        for number, message in self._sent.items():
            if number not in self.answers:
                self._write(message)

    def ready(self):
        self.wait_until(lambda: self._is_ready)
        return self

    def send(self, kind, **fields):
        number = len(self._sent) + 1
        self._sent[number] = {"type": kind, "id": number, **fields}
        self._write(self._sent[number])
        return number

    def copy(self, source, target, **rule):
        return self.send("copy", source=str(source), target=str(target), **RULE | rule)

    def answer(self, number):
        self.wait_until(lambda: number in self.answers)
        return self.answers[number]["type"]

    def say_end(self, how):
        self._write({"type": "end", "how": how})

    def end(self, how="succeeded"):
        self.say_end(how)
        return self.wait()

    def wait(self):
        self.wait_until(lambda: self._is_silent)
        self.process.wait()
        self.errors = self.process.stderr.read()
        assert "Traceback" not in self.errors, self.errors
        return self

    def kill_bridge(self):
        self.process.kill()
        self.wait()

    def die(self):
        """As a killed Nextflow does."""
        self.process.stdin.close()

    @property
    def outcomes(self):
        return [self.answers.get(number, {}).get("type") for number in self._sent]

    def wait_until(self, condition):
        with self._heard:
            self._heard.wait_for(lambda: condition() or self._is_silent, 60)
        assert condition(), (self.ending, self.warnings, self._is_silent and self.process.stderr.read())

    def _write(self, message):
        self.process.stdin.write(json.dumps(message) + "\n")
        self.process.stdin.flush()

    def _listen(self, process):
        for line in process.stdout:
            with self._heard:
                self._hear(json.loads(line))
                self._heard.notify_all()
        with self._heard:
            self._is_silent = True
            self._heard.notify_all()

    def _hear(self, message):
        match message["type"]:
            case "ready":
                self.run, self._is_ready = message["run"], True
            case "warn":
                self.warnings.append(message["text"])
            case "ended":
                self.ending = message
            case _:
                self.answers.setdefault(message["id"], message)
