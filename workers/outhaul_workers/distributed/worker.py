"""`outhaul worker`: a Celery worker whose pool threads all hand their jobs to one event loop.

A prefork child runs one job at a time, and its connections would drain at the end of each. Here jobs overlap,
share a pacer, and hear of a shutdown at once.
"""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import uvloop
from celery import bootsteps
from celery.exceptions import WorkerShutdown
from celery.worker.consumer import Consumer
from kombu import Connection
from kombu.exceptions import OperationalError
from redis import ConnectionError as RedisConnectionError

from outhaul_core.executor import JOBS_PER_WORKER
from outhaul_workers.distributed import broker
from outhaul_workers.distributed.app import App
from outhaul_workers.distributed.events import Events
from outhaul_workers.distributed.service import Service
from outhaul_workers.execution.runner import WorkerConfig

T = TypeVar("T")
# ECS and Kubernetes kill 30 s after SIGTERM.
GRACE_S, DEADLINE_S = 15, 25
WAKE_EVERY_S, RECONNECT_EVERY_S = 0.02, 1
log = logging.getLogger("outhaul.worker")
_leaving = threading.Event()  # a process has one worker


def _stop_if_leaving() -> None:
    if _leaving.is_set():
        raise WorkerShutdown


class Waker(bootsteps.StartStopStep):
    """Nothing wakes Celery's loop when a job ends, the worker leaves or the master moves, so a timer does."""

    requires = ("celery.worker.consumer:Tasks",)
    _timer: Any = None

    def start(self, parent: Any) -> None:
        self._timer = parent.timer.call_repeatedly(WAKE_EVERY_S, parent.look_up)

    def stop(self, parent: Any) -> None:
        if self._timer:
            self._timer.cancel()


class PatientConsumer(Consumer):
    app: App
    _server_url: str | None = None
    _next_try_s = 0.0

    def ensure_connected(self, conn: Connection) -> Connection:
        """Celery's own waits grow to half a minute, log an error each, and keep to one host."""
        while True:
            # A replica takes the connection and refuses what follows, so this holds from call to call too.
            time.sleep(max(0, self._next_try_s - time.monotonic()))
            _stop_if_leaving()
            self._next_try_s = time.monotonic() + RECONNECT_EVERY_S
            conn.collect()
            self._server_url = self.app.server_url()
            conn = self.app.connection_for_read()
            with contextlib.suppress(*broker.AWAY, OperationalError):
                conn.connect()
                return conn

    def look_up(self) -> None:
        _stop_if_leaving()
        if self._server_url not in (None, self.app.server_url()):
            self._server_url = None
            raise RedisConnectionError("the master has moved")


class Worker:
    def __init__(
        self, url: str, queue: str, config: WorkerConfig, host: Mapping[str, str], idle_exit_s: float | None
    ) -> None:
        self._queue, self._idle_exit_s = queue, idle_exit_s
        self._loop = uvloop.new_event_loop()
        self._service = Service(url, queue, config, host)
        self._exit_code: int | None = None

    def run(self, sigterm_exit_code: int = 0, send_events: bool = False) -> int:
        """Work until told to leave, or idle for long enough. Call it from the main thread."""
        threading.Thread(target=self._loop.run_forever, name="outhaul-jobs", daemon=True).start()
        self._wait_for(self._service.open())
        app = App(lambda: self._service.link.server_url)
        hostname = f"outhaul@{self._service.runner.name}"
        if send_events:
            self._service.events = Events(app, hostname)
            self._service.events.open()

        @app.task(name=broker.TASK, shared=False)
        def job(version: object, head: object, attempt: object, body: object) -> None:
            self._wait_for(self._service.serve(version, head, attempt, body))

        app.set_default()
        app.steps["consumer"].add(Waker)
        # Celery meets each outage with a traceback, where the service logs one line.
        logging.getLogger("celery").setLevel(logging.ERROR)
        controller = app.WorkController(  # type: ignore[operator,unused-ignore]
            hostname=hostname,
            queues=[self._queue, broker.own_queue(self._queue, self._service.runner.name)],
            consumer_cls=PatientConsumer,
            pool_cls="threads",
            concurrency=JOBS_PER_WORKER,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
            ready_callback=self._on_ready,
        )
        signal.signal(signal.SIGTERM, lambda *_: self.leave("it was told to", sigterm_exit_code))
        signal.signal(signal.SIGINT, lambda *_: self.leave("it was told to"))
        if self._idle_exit_s:
            asyncio.run_coroutine_threadsafe(self._leave_when_idle(self._idle_exit_s), self._loop)
        gc.freeze()  # Celery's own objects, which no collection need scan again
        controller.start()
        self._wait_for(self._service.close())
        if self._service.events:
            self._service.events.close()
        return 1 if self._exit_code is None else self._exit_code

    def leave(self, why: str, exit_code: int = 0) -> None:
        """Report what is done, hand the rest back, and exit. Safe from any thread."""
        if self._exit_code is not None:
            return
        self._exit_code = exit_code
        self._loop.call_soon_threadsafe(lambda: log.info("worker leaving", extra={"why": why}))
        asyncio.run_coroutine_threadsafe(self._service.leave(GRACE_S), self._loop)
        self._loop.call_soon_threadsafe(self._loop.call_later, DEADLINE_S, os._exit, exit_code)
        _leaving.set()

    def _on_ready(self, _: object) -> None:
        if self._exit_code is None:
            self._wait_for(self._service.arrive())
        log.info("worker ready", extra={"broker": self._service.link.address.shown, "queue": self._queue})

    async def _leave_when_idle(self, idle_exit_s: float) -> None:
        while (left_s := idle_exit_s - self._service.idle_s) > 0:
            await asyncio.sleep(min(left_s, 1))
        self.leave("it was idle")

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
