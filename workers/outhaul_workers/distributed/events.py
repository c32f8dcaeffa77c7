"""Celery's events, for a monitor such as Flower. They hold counts, and no object's name or store's words.

Celery would tell of its own task, which returns before a job's last steps, and succeeds whatever they do.
"""

import logging
import platform
import threading
import time
from collections import Counter, deque
from importlib.metadata import version
from typing import Any

import psutil

from outhaul_core.jobs import Job, Report, workload
from outhaul_core.units import format_bytes, format_count
from outhaul_workers.distributed import broker, leases
from outhaul_workers.distributed.app import App

SEND_EVERY_S, LAST_SEND_S = 1, 2
MAX_WAITING = 10_000
log = logging.getLogger("outhaul.worker")


class Events:
    """A thread of their own sends them, so that no job waits or fails for their sake."""

    def __init__(self, app: App, hostname: str) -> None:
        self._app, self._hostname = app, hostname
        self._waiting: deque[tuple[str, dict[str, Any]]] = deque(maxlen=MAX_WAITING)
        self._software = {"sw_ident": "outhaul", "sw_ver": version("outhaul"), "sw_sys": platform.system()}
        self._sender = threading.Thread(target=self._keep_sending, name="outhaul-events", daemon=True)
        self._closing = threading.Event()
        self._is_failing = False
        self.begun = self.ended = 0  # jobs

    def open(self) -> None:
        self.add("worker-online", **self._pulse())
        self._sender.start()

    def close(self) -> None:
        self._closing.set()
        self._sender.join(LAST_SEND_S)

    def add(self, kind: str, **fields: Any) -> None:
        self._waiting.append((kind, {**fields, "timestamp": time.time()}))

    def refuse(self, head: str, attempt: str) -> None:
        task = {"uuid": f"{head}.{attempt}", "name": broker.TASK, "args": f"run {head.partition('.')[0]}"}
        self.add("task-received", **task)
        self.add("task-started", **task)
        self.add("task-failed", **task, result="refused: the worker's log says why")

    def _pulse(self) -> dict[str, Any]:
        return {
            "freq": leases.PRESENCE_S / 2,  # a monitor waits for twice as long, and so agrees with a head
            "active": self.begun - self.ended,
            "processed": self.begun,
            "loadavg": [round(load, 2) for load in psutil.getloadavg()],
            **self._software,
        }

    def _keep_sending(self) -> None:
        while True:
            try:
                if self._send_until_moved():
                    return
            except Exception as error:
                if not self._is_failing:
                    log.warning("events not sent", extra={"why": broker.cause(error)})
                self._is_failing = True
                if self._closing.wait(SEND_EVERY_S):
                    return

    def _send_until_moved(self) -> bool:
        """True if it is the worker that has gone, and not the master."""
        server_url = self._app.server_url()
        with self._app.connection_for_write() as connection:
            sender = self._app.events.Dispatcher(connection, self._hostname, buffer_while_offline=False)
            while server_url == self._app.server_url():
                is_last = self._closing.is_set()
                sender.send("worker-heartbeat", **self._pulse())  # first, so that an outage costs no other
                self._is_failing = False
                while self._waiting:
                    kind, fields = self._waiting.popleft()
                    sender.send(kind, **fields)
                if is_last:
                    sender.send("worker-offline")
                    return True
                self._closing.wait(SEND_EVERY_S)
        return False


class JobEvents:
    """One attempt as a monitor's task."""

    def __init__(self, events: Events, head: str, job: Job) -> None:
        self._events = events
        load = workload(job.kind, job.steps)
        files = format_count(int(load["files"]), "file")
        size = f", {format_bytes(int(load['bytes']))}" if load["bytes"] else ""
        # In every event, for a monitor that starts in the middle of the job.
        self._task = {
            "uuid": f"{head}.{job.attempt}",
            "name": f"outhaul.{job.kind}",
            "args": f"job {job.attempt.job}: {files}{size}, run {job.terms.run}",
            "kwargs": "",
            "retries": max(0, job.attempt.number - 1),
        }
        self._counts = Counter[str]()
        self._began_s: float | None = None

    def note(self, report: Report) -> None:
        """One that the head has been sent."""
        self._counts.update(outcome.status for outcome in report.outcomes)
        self._counts.update(
            {"opened": len(report.opened), "parts copied": len(report.parts), "gone": len(report.gone)}
        )
        if not report.record:
            return
        if not report.final:
            self._began_s = time.monotonic()
            self._events.begun += 1
            self._events.add("task-received", **self._task)
            self._events.add("task-started", **self._task)
        elif report.record.status == "ABORTED":
            self.end("task-retried", "handed back")
        else:
            self.end("task-failed" if report.record.status == "FAILED" else "task-succeeded")

    def end(self, kind: str, *why: str) -> None:
        """Only once, and only if this worker held it: a repeated message has the holder's id."""
        if self._began_s is None:
            return
        runtime_s, self._began_s = time.monotonic() - self._began_s, None
        self._events.ended += 1
        counts = [f"{count:,} {what}" for what, count in sorted(self._counts.items()) if count]
        self._events.add(kind, **self._task, result=", ".join([*counts, *why]), runtime=runtime_s)
