"""The head's end of a distributed run: offers jobs, hears reports, and notices attempts that went quiet."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from dataclasses import dataclass
from typing import Any

from redis import ResponseError
from redis import TimeoutError as RedisTimeout
from redis.asyncio import Redis

from outhaul_core.errors import warn
from outhaul_core.executor import JOBS_PER_WORKER, Capacity, Listener, Lost, Refused
from outhaul_core.jobs import MAX_MESSAGE_BYTES, AttemptId, Job, Report
from outhaul_workers.distributed import broker, fitness, leases
from outhaul_workers.distributed.link import BrokerLink
from outhaul_workers.distributed.message import message

WATCH_EVERY_S = 0.5
GATHER_S = 0.01  # reports that come close together share a read
# A worker can die between taking a message and claiming it. Its offer is then withdrawn after this long.
VANISHED_AFTER_S = 4
OWN_QUEUE_LASTS_S = 3600
log = logging.getLogger("outhaul.head")


@dataclass(slots=True)
class _Out:
    attempt: AttemptId
    queue: str
    offered_s: int | None = None  # by Redis's clock, once its message is on the queue
    taken_since_s: float | None = None  # since when that message has seemed to be off the queue


class CeleryExecutor:
    def __init__(self, url: str, queue: str, run: str) -> None:
        self._queue, self._run = queue, run
        self._head = f"{run}.{secrets.token_hex(4)}"
        self._link = BrokerLink(url)
        self._outbox: asyncio.Queue[Job] = asyncio.Queue()
        self._out: dict[str, _Out] = {}
        self._to_delete: list[str] = []
        self._heard: list[bytes] = []  # reports that are still on the broker
        self._present: frozenset[str] | None = None
        self._queues = {queue}  # all that it has sent to
        self._excused_until_s = 0.0  # leases that end soon after the broker's own trouble blame no job
        self._is_away = self._has_timed_out = False
        self._mark = 1  # the last that it left on the broker
        self._is_rewound = False
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def _redis(self) -> Redis:
        return self._link.client

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        await self._link.open()
        await fitness.vet(self._link, "head")
        try:
            await self._warn_of_eviction()
            await self._clear(f"{self._run}.")  # an earlier head's attempts end here
            await leases.stay(self._redis, self._head, self._mark)
        except broker.AWAY as error:
            raise broker.unreachable(self._link.address.shown, error) from None
        self._tasks = [asyncio.create_task(self._send_jobs()), asyncio.create_task(self._listen())]

    def submit(self, job: Job, worker: str | None = None) -> None:
        queue = broker.own_queue(self._queue, worker) if worker else self._queue
        self._queues.add(queue)
        self._out[str(job.attempt)] = _Out(job.attempt, queue)
        self._outbox.put_nowait(job)

    def cancel(self, attempt: AttemptId) -> None:
        self._forget(str(attempt))

    async def close(self) -> None:
        await broker.stop(self._tasks)
        if self._tasks:
            with contextlib.suppress(*broker.AWAY):  # what stays then expires
                async with asyncio.timeout(broker.TIMEOUT_S):
                    await self._link.follow()
                    # With the leases gone first, every report that a worker was thanked for is heard.
                    await self._delete(broker.lease_key(self._head, "*"))
                    await self._read_reports(block_ms=None)
                    await self._clear(self._head)
        await self._link.aclose()

    async def _warn_of_eviction(self) -> None:
        with contextlib.suppress(ResponseError):
            memory = await self._redis.info("memory")
            if memory.get("maxmemory") and (policy := memory.get("maxmemory_policy")) != "noeviction":
                warn(f"the broker's maxmemory-policy is {policy}, which drops leases; set noeviction")

    async def _clear(self, heads: str) -> None:
        """Remove the keys and queued messages of every head whose name begins so."""
        await self._delete(broker.run_key(f"{heads}*", "*"))
        for queue in self._queues:
            await leases.unqueue(self._redis, queue, heads)

    async def _delete(self, pattern: str) -> None:
        if keys := [key async for key in self._redis.scan_iter(pattern, count=10_000)]:
            await self._redis.delete(*keys)

    async def _send_jobs(self) -> None:
        while True:
            job = await self._outbox.get()
            # A worker of a release that knows no `folders` can still take the jobs that have none.
            name, body = str(job.attempt), job.model_dump_json(exclude=None if job.folders else {"folders"})
            while (out := self._out.get(name)) and out.offered_s is None:
                try:
                    offered_s = await leases.offer(self._redis, self._head, name)
                    sent = message(out.queue, self._head, name, body, offered_s)
                    await self._redis.lpush(broker.queue_key(out.queue), sent)
                    if out.queue != self._queue:  # its worker may die, and this head too
                        await self._redis.expire(broker.queue_key(out.queue), OWN_QUEUE_LASTS_S)
                    out.offered_s = offered_s
                except broker.AWAY as error:
                    await self._bear_with(error)
            if name not in self._out:  # it ended meanwhile, and the offer may have come after that
                self._forget(name)

    async def _listen(self) -> None:
        watched_s = 0.0
        while True:
            # Until the first worker shows, ask often: the whole run waits on it.
            every_s = WATCH_EVERY_S if self._present else 0.05
            try:
                if time.monotonic() - watched_s >= every_s:
                    watched_s = time.monotonic()
                    await self._watch()
                await self._read_reports(block_ms=int(every_s * 1000))
                await asyncio.sleep(GATHER_S)
            except broker.AWAY as error:
                await self._bear_with(error)

    async def _bear_with(self, trouble: Exception) -> None:
        if isinstance(trouble, RedisTimeout) and not self._has_timed_out:
            self._has_timed_out = True  # this head may only have been paused
        elif not self._is_away:
            self._is_away = True
            warn(f"{broker.unreachable(self._link.address.shown, trouble).message}; trying again")
        self._excuse()
        await self._link.hang_up()
        await asyncio.sleep(WATCH_EVERY_S)

    def _excuse(self) -> None:
        self._excused_until_s = time.monotonic() + 2 * leases.LEASE_S

    async def _read_reports(self, block_ms: int | None) -> None:
        """With no wait, what was heard is deleted and the stream read from its start, even after a wipe."""
        key = broker.reports_key(self._head)
        if self._heard and block_ms is None:
            await self._redis.xdel(key, *self._heard)
            self._heard.clear()
        streams: Any = await self._redis.xread({key: self._heard[-1] if self._heard else 0}, block=block_ms)
        for _, entries in streams:
            for entry_id, fields in entries:
                self._heard.append(entry_id)
                self._hear(fields)

    def _hear(self, fields: dict[bytes, bytes]) -> None:
        name = fields.get(b"attempt", b"").decode(errors="replace")
        if (out := self._out.get(name)) is None:
            return
        if b"refused" in fields:
            self._forget(name)
            why = fields[b"refused"][:1000].decode(errors="replace")
            self._listener(Refused(out.attempt, why, worker=why.partition(": ")[0]))
            return
        try:
            report = Report.model_validate_json(fields.get(b"report", b"")[:MAX_MESSAGE_BYTES])
        except ValueError:
            self._forget(name)
            self._listener(Refused(out.attempt, "a worker's report cannot be read; run one release on all"))
            return
        if report.final:
            self._forget(name)
        self._listener(report)

    def _forget(self, name: str) -> None:
        self._out.pop(name, None)
        self._to_delete.append(broker.lease_key(self._head, name))

    def _announce(self, present: frozenset[str]) -> None:
        if present != self._present:
            self._present, workers, prefix = present, len(present), broker.own_queue(self._queue, "")
            names = frozenset(each.removeprefix(prefix) for each in present if each.startswith(prefix))
            self._listener(Capacity(workers, workers * (JOBS_PER_WORKER + 1), names))  # one waits, for each

    async def _start_over_if_rewound(self) -> None:
        """A new master may lack the old one's last writes: reports have gaps, and ended attempts are back.

        None of that can be told from the rest, so the run's keys all go, as in a wipe.
        """
        if await self._link.follow():
            warn(f"the broker failed over to {self._link.host}; jobs under way are sent again")
            self._is_rewound = True
        if self._is_rewound:
            await self._delete(broker.lease_key(self._head, "*"))  # first, so that no report follows
            await self._clear(self._head)
            self._is_rewound = False

    async def _watch(self) -> None:
        await self._start_over_if_rewound()
        present = await leases.present(self._redis, self._queue)
        if doomed := list(self._to_delete):
            await self._redis.delete(*doomed)
            del self._to_delete[: len(doomed)]
        sent = {name: out for name, out in self._out.items() if out.offered_s is not None}
        holders = await leases.holders(self._redis, [broker.lease_key(self._head, name) for name in sent])
        queues = {out.queue for out in sent.values()} & {self._queue, *present}
        oldest_queued_s = {queue: await leases.oldest_queued_s(self._redis, queue) for queue in queues}
        await self._read_reports(block_ms=None)  # a lease that has ended may have left its last report
        # Last, so that no wipe goes unnoticed.
        found = await leases.stay(self._redis, self._head, self._mark + 1)
        if found < self._mark:
            log.warning(
                "the broker lost writes" if found else "the broker was wiped", extra={"run": self._run}
            )
            self._is_rewound = found > 0
            self._excuse()
        self._mark += 1
        self._is_away = self._has_timed_out = False
        now_s = time.monotonic()
        excused = now_s < self._excused_until_s
        # After the broker's trouble workers come back one by one, and the first may be one that is set aside.
        self._announce(present | self._present if excused and present and self._present else present)
        for (name, out), holder in zip(sent.items(), holders, strict=True):
            if not holder:
                self._lose(name, "the broker lost it" if excused else "its worker went silent", not excused)
            elif holder == leases.OFFERED and oldest_queued_s.get(out.queue, math.inf) > (out.offered_s or 0):
                out.taken_since_s = out.taken_since_s or now_s
                is_overdue = now_s - out.taken_since_s > VANISHED_AFTER_S
                if is_overdue and await leases.withdraw(self._redis, broker.lease_key(self._head, name)):
                    self._lose(name, "its message vanished", worker_died=False)

    def _lose(self, name: str, why: str, worker_died: bool) -> None:
        if out := self._out.pop(name, None):
            self._listener(Lost(out.attempt, why, worker_died))
