"""The plugin's other end: one run, fed from standard input and answered on standard output.

Each line is a JSON object with a `type`. The protocol is private to one release:

| From the plugin | Meaning | Answer |
|---|---|---|
| hello | the session, its config, and the run that a dead process left | ready, or ended |
| copy | an output to publish | done, failed, or left for Nextflow to copy |
| task, published | a finished task; a target that was published by other means | done |
| end | the pipeline has `succeeded` or `failed`, or a signal says `stop` | ended |

The plugin keeps each numbered line until it is answered, and sends it again to a new process. `warn` may
come at any time. If the input closes, Nextflow has been killed.
"""

import contextlib
import contextvars
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import psutil

from outhaul.console import terminal
from outhaul.console.failures import can_resume
from outhaul.console.run import counts_in
from outhaul.nextflow.outputs import OutputReader, url_of
from outhaul.nextflow.settings import settings_and_doubt, use_keys_of
from outhaul.nextflow.tasks import task_of
from outhaul.run.advice import resume_command
from outhaul.run.start import Run, start_thread
from outhaul_core.errors import OuthaulError, RequestError, Warnings, warn, warnings_to
from outhaul_publisher.head import Phase
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.ledger.database import state_folder
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.outputs import settle_debts_of_dead
from outhaul_publisher.ledger.rows import RunRow
from outhaul_publisher.publishdir.head import READY, UNFINISHED, Bypass, OutputHead
from outhaul_publisher.scheduling.faults import EveryFileFails
from outhaul_telemetry.nextflow.input_sizes import InputSizes
from outhaul_telemetry.nextflow.task_folder import TaskFolderReader

PROTOCOL = 1
TASKS_READ_AT_ONCE = 8
SIZES_WAIT_S = 10  # the longest that measuring inputs may hold up the run's end

Message = Mapping[str, Any]


def serve() -> int:
    # Ctrl-C is for Nextflow, which says what follows. And if Nextflow is killed, this goes on.
    with contextlib.suppress(PermissionError):
        os.setsid()
    # Not the standard streams themselves, which a library or a child might use.
    lines, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    bridge = Bridge(lines, replies)
    with warnings_to(bridge.warnings):
        bridge.run()
    return 0


class Bridge:
    def __init__(self, lines: BinaryIO, replies: BinaryIO) -> None:
        # A line with no end was cut short by a kill.
        self._messages: Iterator[Message] = (json.loads(line) for line in lines if line.endswith(b"\n"))
        self._replies, self._replying = replies, threading.Lock()
        self.warnings = Warnings(lambda message: self._say("warn", text=terminal.printable(message)))
        self._inbox = Inbox()
        self._end: str | None = None

    def run(self) -> None:
        if (hello := next(self._messages, None)) is None:
            return None
        try:
            run = self._start(hello)
        except OuthaulError as error:
            return self._say("ended", error=terminal.printable(str(error)))
        head = run.head
        assert isinstance(head, OutputHead)
        signal.signal(signal.SIGTERM, lambda *_: run.interrupt())
        run.finished.add_done_callback(lambda _: head.answers.put(None))
        start_thread("plugin", lambda: self._listen(run, head))
        while answer := head.answers.get():
            if answer is READY:
                self._say("ready", run=run.id)
            elif answer.error is not None:
                self._say("failed", id=answer.number, error=terminal.printable(answer.error))
            else:
                self._say("left" if answer.is_left else "done", id=answer.number, flush=head.answers.empty())
        self._sizes.close()
        return self._say_ending(run, head)

    def _start(self, hello: Message) -> Run:
        if hello.get("protocol") != PROTOCOL:
            raise RequestError(
                f"the plugin and {sys.argv[0]} are of different releases",
                "run `outhaul nextflow install`, and name the version that it prints",
            )
        config = hello["config"]
        use_keys_of(config)
        settings, s3_doubt = settings_and_doubt(config, hello["flags"] or {}, hello["name"])
        self._outputs = OutputReader(settings, config, s3_doubt)
        self._sizes = InputSizes(settings.reading_connection, [] if s3_doubt else ["s3"])
        terminal.log_to_stderr(logging.INFO if settings.verbose else logging.ERROR)
        with Ledger(state_folder(settings.state_dir)) as ledger:
            self._wait_for_orphans(ledger, hello)
            settle_debts_of_dead(ledger)
            is_begun = any(run.run == hello["run"] for run in ledger.runs())
        if is_begun:
            return Run(settings, self.warnings, hello["run"]).resume(self._inbox)
        facts = {key: hello[key] for key in ("session", "pid", "began")}
        return Run(settings, self.warnings).begin_stream(self._inbox, nextflow=facts)

    def _wait_for_orphans(self, ledger: Ledger, hello: Message) -> None:
        """A killed Nextflow's outhaul may still be copying, and its files must not land after ours."""

        def is_orphan(run: RunRow) -> bool:
            theirs = run.settings["nextflow"]
            return theirs["session"] == hello["session"] or not psutil.pid_exists(theirs["pid"])

        while orphans := [
            r for r in ledger.runs() if r.is_nextflow and r.state == "running" and is_orphan(r)
        ]:
            warn(f"waiting for run {orphans[0].run}, which is finishing what an earlier Nextflow left")
            time.sleep(0.2)

    def _listen(self, run: Run, head: OutputHead) -> None:
        folders = TaskFolderReader(connection=run.settings.reading_connection)
        readers = ThreadPoolExecutor(TASKS_READ_AT_ONCE, "outhaul-tasks")

        def take_task(message: Message) -> None:
            task = None
            try:
                task = task_of(message, folders, self._sizes)
            except Exception as error:  # telemetry is worth no failure
                warn(f"a task's record is left out: {error!r}")
            head.hand(message["id"], task)

        def finish_tasks() -> None:
            is_stopping = self._end == "stop"
            deadline = threading.Timer(0 if is_stopping else SIZES_WAIT_S, self._sizes.close)
            deadline.start()
            readers.shutdown(cancel_futures=is_stopping)
            deadline.cancel()

        try:
            for message in self._messages:
                match message["type"]:
                    case "copy":
                        head.hand(message["id"], self._outputs.read(message))
                    case "task":
                        readers.submit(contextvars.copy_context().run, take_task, message)
                    case "published":
                        head.hand(message["id"], _as_bypass(message["target"], message.get("source")))
                    case "end":
                        self._end = message["how"]
                        finish_tasks()
                        if self._end == "stop":
                            run.interrupt()
                        else:
                            self._inbox.close(cleanly=self._end == "succeeded")
        except BaseException:
            run.interrupt()  # the plugin takes that for a death, and tells what was printed here
            raise
        head.orphan()
        finish_tasks()
        self._inbox.close(cleanly=False)

    def _say_ending(self, run: Run, head: OutputHead) -> None:
        try:
            state, error = run.finished.result()
        except OuthaulError as fault:
            return self._say("ended", error=terminal.printable(str(fault)))
        if state == "interrupted" and run.is_cancelled:
            error = OuthaulError(f"run {run.id} was cancelled")
        elif state == "interrupted" and self._end != "stop":
            return None  # not at the plugin's word, so it starts another process
        # Each file's failure has been answered, and its `failOnError` has decided.
        is_told = isinstance(error, EveryFileFails) and self._end and not head.has_unanswered
        fatal = None if error in (None, UNFINISHED) or is_told else terminal.printable(str(error))
        is_silent = head.snapshot().phase is Phase.REFUSED or (run.settings.quiet and state == "succeeded")
        return self._say("ended", error=fatal, summary=None if is_silent else _summary_of(run))

    def _say(self, kind: str, *, flush: bool = True, **fields: object) -> None:
        with self._replying, contextlib.suppress(BrokenPipeError):  # Nextflow has gone
            self._replies.write(json.dumps({"type": kind, "protocol": PROTOCOL, **fields}).encode() + b"\n")
            if flush:
                self._replies.flush()


def _as_bypass(target: str, source: str | None) -> Bypass | None:
    try:
        return Bypass(url_of(target), source=source and url_of(source))
    except RequestError:  # it lies where outhaul prunes nothing
        return None


def _summary_of(run: Run) -> str:
    result = run.result()
    with Ledger(run.folder) as ledger:
        left = ledger.count_left_to_nextflow(ledger.find(result.run))
        text = counts_in(ledger, result) + (f", and {left:,} left to Nextflow" if left else "")
    text += f" (run {result.run}, named {result.name})"
    if can_resume(result):
        text += f"; -resume or `{resume_command(result.run, run.settings)}` finishes it"
    return terminal.printable(text)
