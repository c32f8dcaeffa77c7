"""The head's end of the wire: offers jobs, hears reports, and notices attempts that went quiet."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from kombu.exceptions import KombuError
from pydantic import ValidationError

from outhaul_core.executor import JOBS_PER_WORKER, Capacity, Listener, Lost, Refused
from outhaul_core.jobs import MAX_MESSAGE_BYTES, MESSAGE_VERSION, AttemptId, Job, Report
from workers.wire import broker, leases

WATCH_EVERY_S = 0.5
# A worker can die between taking a message and claiming it. Its offer is then withdrawn after this long.
VANISHED_AFTER_S = 4
log = logging.getLogger("outhaul.head")


@dataclass(slots=True)
class _Sent:
    attempt: AttemptId
    order: int
    taken_since_s: float | None = None  # since when its message has seemed to be off the queue


class CeleryExecutor:
    def __init__(self, url: str, queue: str, run: str, warn: Callable[[str], None]) -> None:
        self._url, self._queue, self._run, self._warn = url, queue, run, warn
        self._outbox: asyncio.Queue[Job] = asyncio.Queue()
        self._sent: dict[str, _Sent] = {}
        self._cancelled: set[AttemptId] = set()
        self._to_delete: list[str] = []
        self._sent_count = self._last_claimed = 0
        self._workers = -1
        self._excused_until_s = 0.0  # leases that end soon after the broker's own trouble blame no job
        self._is_away = False
        self._stamp = f"{run}-{secrets.token_hex(4)}"
        self._sender = ThreadPoolExecutor(1, "outhaul-send")
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        try:
            self._redis = broker.connect(self._url)
        except ValueError as error:
            raise broker.unreachable(self._url, error) from None
        try:
            await self._warn_of_eviction()
            await self._forget_run()  # an earlier head's attempts end here
            await self._redis.set(broker.head_key(self._run), self._stamp, ex=leases.UNATTENDED_S)
        except broker.AWAY as error:
            await self._redis.aclose()
            raise broker.unreachable(self._url, error) from None
        self._app = broker.celery_app(self._url)
        self._tasks = [asyncio.create_task(self._send_jobs()), asyncio.create_task(self._listen())]

    def submit(self, job: Job) -> None:
        self._outbox.put_nowait(job)

    def cancel(self, attempt: AttemptId) -> None:
        if str(attempt) in self._sent:
            self._forget(str(attempt))
        else:
            self._cancelled.add(attempt)

    async def close(self) -> None:
        if not self._tasks:
            return
        # On Python 3.11 redis-py can swallow a cancellation that meets the end of a command.
        while running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.05)
        with contextlib.suppress(*broker.AWAY):  # what stays then expires
            async with asyncio.timeout(broker.TIMEOUT_S):
                await asyncio.wrap_future(self._sender.submit(self._app.close))
                await self._read_reports(block_ms=None)
                await self._forget_run()
        self._sender.shutdown(wait=False)
        await self._redis.aclose()

    async def _warn_of_eviction(self) -> None:
        await self._redis.ping()
        with contextlib.suppress(broker.redis.ResponseError):
            memory = await self._redis.info("memory")
            if memory.get("maxmemory") and (policy := memory.get("maxmemory_policy")) != "noeviction":
                self._warn(f"the broker's maxmemory-policy is {policy}, which drops leases; set noeviction")

    async def _forget_run(self) -> None:
        queue, pattern = broker.queue_key(self._queue), broker.lease_key(self._run, "*")
        keys = [key async for key in self._redis.scan_iter(pattern, count=1000)]
        await self._redis.delete(*keys, broker.reports_key(self._run), broker.head_key(self._run))
        if keys:
            for message in await self._redis.lrange(queue, 0, -1):
                if isinstance(message, bytes) and f'"{self._run}/'.encode() in message:
                    await self._redis.lrem(queue, 1, message)  # type: ignore[arg-type]

    async def _send_jobs(self) -> None:
        while True:
            job = await self._outbox.get()
            name, body = str(job.attempt), job.model_dump_json()
            while job.attempt not in self._cancelled and not await self._offer(name, body):
                await asyncio.sleep(WATCH_EVERY_S)
            self._sent_count += 1
            self._sent.setdefault(name, _Sent(job.attempt, 0)).order = self._sent_count
            if job.attempt in self._cancelled:
                self._cancelled.remove(job.attempt)
                self._forget(name)

    async def _offer(self, name: str, body: str) -> bool:
        def send() -> None:
            arguments = MESSAGE_VERSION, self._run, name, body
            # Without argsrepr, Celery copies the start of the job into a header.
            self._app.send_task(
                broker.TASK, arguments, task_id=f"{self._run}/{name}", queue=self._queue, argsrepr=name
            )

        try:
            key = broker.lease_key(self._run, name)
            await self._redis.set(key, leases.OFFERED, nx=True, ex=leases.UNATTENDED_S)
            await asyncio.wrap_future(self._sender.submit(send))
        except (*broker.AWAY, KombuError) as error:
            self._note_trouble(error)
            return False
        return True

    async def _listen(self) -> None:
        watched_s = 0.0
        while True:
            try:
                # Until the first worker shows, look often: the whole run waits on it.
                every_s = WATCH_EVERY_S if self._workers > 0 else 0.05
                if time.monotonic() - watched_s >= every_s:
                    await self._watch()
                    watched_s = time.monotonic()
                await self._read_reports(block_ms=int(every_s * 1000))
            except broker.AWAY as error:
                self._note_trouble(error)
                await asyncio.sleep(WATCH_EVERY_S)

    def _note_trouble(self, error: Exception) -> None:
        self._excused_until_s = time.monotonic() + 2 * leases.LEASE_S
        if not self._is_away:
            self._is_away = True
            self._warn(f"{broker.unreachable(self._url, error).message}; trying again")

    async def _read_reports(self, block_ms: int | None) -> None:
        # What has been read is deleted, so the stream is always read from its start, even after a wipe.
        key = broker.reports_key(self._run)
        streams: Any = await self._redis.xread({key: 0}, block=block_ms)
        for _, entries in streams:
            for _, fields in entries:
                self._hear(fields)
            await self._redis.xdel(key, *(entry_id for entry_id, _ in entries))

    def _hear(self, fields: dict[bytes, bytes]) -> None:
        name, body = fields.get(b"attempt", b"").decode(errors="replace"), fields.get(b"report", b"")
        try:
            attempt = AttemptId(*map(int, name.split(".")))
            if b"refused" in fields:
                self._listener(Refused(attempt, fields[b"refused"][:1000].decode(errors="replace")))
                self._forget(name)
                return
            report = Report.model_validate_json(body[:MAX_MESSAGE_BYTES])
        except (ValidationError, ValueError, TypeError):
            log.warning("unreadable report", extra={"run": self._run, "attempt": name[:40]})
            return
        self._is_away = False
        self._listener(report)
        if sent := self._sent.get(name):
            self._last_claimed = max(self._last_claimed, sent.order)
        if report.final:
            self._forget(name)

    def _forget(self, name: str) -> None:
        self._sent.pop(name, None)
        self._to_delete.append(broker.lease_key(self._run, name))

    async def _watch(self) -> None:
        client, now_s = self._redis, time.monotonic()
        workers = await leases.count_present(client, self._queue)
        if workers != self._workers:
            self._workers = workers
            self._listener(Capacity(workers, workers * (JOBS_PER_WORKER + 1)))  # one waits, for each
        if doomed := list(self._to_delete):
            await client.delete(*doomed)
            del self._to_delete[: len(doomed)]
        if not await client.expire(broker.head_key(self._run), leases.UNATTENDED_S):
            self._excused_until_s = now_s + 2 * leases.LEASE_S
            await client.set(broker.head_key(self._run), self._stamp, ex=leases.UNATTENDED_S)
        names = list(self._sent)
        holders = await leases.look(client, [broker.lease_key(self._run, name) for name in names])
        queued = await client.llen(broker.queue_key(self._queue))
        await self._read_reports(block_ms=None)  # a lease that has ended may have left its last report
        for name, holder in zip(names, holders, strict=True):
            if (sent := self._sent.get(name)) is None:
                continue
            if not holder:
                excused = now_s < self._excused_until_s
                self._lose(name, "the broker lost it" if excused else "its worker went silent", not excused)
            elif holder == leases.OFFERED and (not queued or sent.order < self._last_claimed):
                sent.taken_since_s = sent.taken_since_s or now_s
                is_overdue = now_s - sent.taken_since_s > VANISHED_AFTER_S
                if is_overdue and await leases.withdraw(client, broker.lease_key(self._run, name)):
                    self._lose(name, "its message vanished", worker_died=False)

    def _lose(self, name: str, why: str, worker_died: bool) -> None:
        if sent := self._sent.pop(name, None):
            self._listener(Lost(sent.attempt, why, worker_died))
