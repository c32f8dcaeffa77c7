"""Another process of the embedded executor. Jobs go down a socket and reports come back up.

It ends when its input does, so it cannot outlive the head. It has no terminal, so it asks the head for keys.
"""

import asyncio
import contextlib
import gc
import itertools
import json
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import uvloop
from pydantic import TypeAdapter

from outhaul_core.errors import warnings_to
from outhaul_core.executor import Event, Listener, Lost, Refused
from outhaul_core.jobs import MAX_MESSAGE_BYTES, AttemptId, Job, Report
from outhaul_core.storage.s3.config import Keyring, sharing_keys
from outhaul_core.storage.s3.keys import Grant, Keys, SignIn
from outhaul_core.threads import in_thread
from outhaul_core.trace import TraceRecord
from outhaul_workers.embedded.spare import Spare, current_spare
from outhaul_workers.execution.runner import InProcess, Runner, WorkerConfig

GRACE_S = 3
_ENDINGS: dict[bytes, Callable[..., Event]] = {b"refused": Refused, b"lost": Lost}


class Subprocess:
    """The head's end."""

    def __init__(
        self, config: WorkerConfig, keyring: Keyring, listener: Listener, on_change: Callable[[], None]
    ) -> None:
        self.is_ready = self._is_closing = False
        self.attempts: set[AttemptId] = set()
        self._keyring = keyring
        self._lending: set[asyncio.Task[None]] = set()
        self._listener = listener
        self._on_change = on_change
        self._input: asyncio.StreamWriter | None = None
        self._life = asyncio.create_task(self._live(config, spare := current_spare()))
        if spare:
            spare.is_taken = True

    def submit(self, job: Job) -> None:
        self.attempts.add(job.attempt)
        self._send("job", job.model_dump_json())

    def cancel(self, attempt: AttemptId) -> None:
        if attempt in self.attempts:
            self.attempts.remove(attempt)
            self._send("cancel", json.dumps(attempt))

    async def close(self) -> None:
        if self.is_ready and self._input:
            self._is_closing = True
            with contextlib.suppress(OSError, RuntimeError):  # it has just died
                self._input.write_eof()
        else:
            self._life.cancel()
        with contextlib.suppress(TimeoutError, asyncio.CancelledError, OSError):
            await asyncio.wait_for(self._life, 10)

    def _send(self, verb: str, body: str) -> None:
        if self._input and not (self._is_closing or self._input.is_closing()):
            self._input.write(f"{verb} {body}\n".encode())

    async def _live(self, config: WorkerConfig, spare: Spare | None) -> None:
        process, channel = (spare, spare.channel) if spare else _start_python()
        try:
            lines, self._input = await asyncio.open_connection(sock=channel, limit=MAX_MESSAGE_BYTES)
            self._send("config", json.dumps(asdict(config)))
            with contextlib.suppress(ConnectionError):
                while (line := await lines.readline()).endswith(b"\n"):
                    self._hear(line)
        finally:
            self.is_ready = False
            for task in self._lending:
                task.cancel()
            process.kill()
            self._input.transport.abort() if self._input else channel.close()
            await in_thread(process.wait)
            self._on_change()
            for attempt in self.attempts:
                self._listener(Lost(attempt, "its process died", worker_died=True))

    def _hear(self, line: bytes) -> None:
        verb, _, body = line.partition(b" ")
        if verb == b"ready":
            self.is_ready = True
            self._on_change()
        elif verb == b"report":
            report = Report.model_validate_json(body)
            if report.final:
                self.attempts.discard(report.attempt)
            self._listener(report)
        elif verb == b"keys":
            self._lending.add(task := asyncio.create_task(self._lend(*json.loads(body))))
            task.add_done_callback(self._lending.discard)
        else:
            attempt, *rest = json.loads(body)
            self.attempts.discard(AttemptId(*attempt))
            self._listener(_ENDINGS[verb](AttemptId(*attempt), *rest))

    async def _lend(self, number: int, sign_in: list[Any], refused: list[str] | None) -> None:
        grant = await self._keyring.grant(SignIn(*sign_in), Keys(*refused) if refused else None)
        self._send("keys", json.dumps([number, *grant]))


def _start_python() -> tuple[subprocess.Popen[bytes], socket.socket]:
    # -P keeps a user's own modules off the path. A session of its own keeps Ctrl-C for the head.
    command = [sys.executable, "-P", "-m", "outhaul_workers.embedded.subprocess"]
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
        )
    return process, ours


class _HeadsKeyring(Keyring):
    def __init__(self, output: asyncio.StreamWriter) -> None:
        super().__init__()
        self._output = output
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Grant]] = {}

    async def grant(self, sign_in: SignIn, refused: Keys | None) -> Grant:
        self._answers[number := next(self._numbers)] = answer = asyncio.Future[Grant]()
        if not self._output.is_closing():
            self._output.write(f"keys {json.dumps([number, sign_in, refused])}\n".encode())
        return await asyncio.shield(answer)

    def hear(self, number: int, keys: list[str] | None, *rest: Any) -> None:
        self._answers.pop(number).set_result(Grant(Keys(*keys) if keys else None, *rest))


def serve(channel: socket.socket) -> None:
    """The other end."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)  # as in the command
    # The head's own stores have given the same warnings. If it has gone, there is nobody to tell.
    with warnings_to(lambda _: None), contextlib.suppress(ConnectionError):
        uvloop.run(_serve(channel))


async def _serve(channel: socket.socket) -> None:
    lines, output = await asyncio.open_connection(sock=channel, limit=MAX_MESSAGE_BYTES)

    def tell(event: Event) -> None:
        if not output.is_closing():
            body = event.model_dump_json() if isinstance(event, Report) else json.dumps(event)
            output.write(f"{type(event).__name__.lower()} {body}\n".encode())

    if not (config := (await lines.readline()).removeprefix(b"config ")):
        return
    with sharing_keys(keyring := _HeadsKeyring(output)):
        jobs = InProcess(Runner(TypeAdapter(WorkerConfig).validate_python(json.loads(config)), {}), tell)
    output.write(b"ready .\n")
    for model in Job, Report, TraceRecord:  # while the head is still on its way to the first job
        model.model_rebuild()
    with contextlib.suppress(ConnectionError):
        while (line := await lines.readline()).endswith(b"\n"):
            verb, body = line.split(b" ", 1)
            if verb == b"job":
                jobs.submit(Job.model_validate_json(body))
            elif verb == b"keys":
                keyring.hear(*json.loads(body))
            else:
                jobs.cancel(AttemptId(*json.loads(body)))
    await jobs.close(GRACE_S)
    output.close()
    await output.wait_closed()


if __name__ == "__main__":
    serve(socket.socket(fileno=0))
