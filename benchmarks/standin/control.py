"""The two listening ports, and the server's side of the control API: `POST /method`, JSON in and out.

`client.py` documents each method.
"""

import asyncio
import gc
import json
import socket
import ssl
import time
from dataclasses import replace
from itertools import count
from typing import Any

from benchmarks.standin import content, seeding
from benchmarks.standin.buckets import Bucket, Stored, timestamp
from benchmarks.standin.connection import Connection
from benchmarks.standin.faults import Fault, TokenBucket
from benchmarks.standin.messages import Reply, Request, S3Error
from benchmarks.standin.service import Service, Tally

HOST = "127.0.0.1"
BACKLOG = 4096


class Server:
    def __init__(self, port: int, control_port: int, tls: ssl.SSLContext | None, host: str = HOST) -> None:
        self.host, self.port, self.control_port = host, port, control_port
        self.service = Service()
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._connections: set[Connection] = set()
        self._listener: asyncio.Server | None = None
        self._return_timer: asyncio.TimerHandle | None = None
        self._serial = count(1)
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        await self.do_come_back()
        self._control = await self._loop.create_server(
            lambda: Connection(self._on_control, self._second, set()), HOST, self.control_port
        )
        self.control_port = self._control.sockets[0].getsockname()[1]

    def _second(self) -> int:
        return self.service.account.second()

    def _on_s3(
        self, connection: Connection, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> None:
        self.service.receive(connection, Request(method, url, headers, body))

    def _on_control(
        self, connection: Connection, method: str, url: str, headers: object, body: bytes
    ) -> None:
        self._spawn(self._obey(connection, url[1:], body))

    def _spawn(self, work: Any) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _obey(self, connection: Connection, name: str, body: bytes) -> None:
        try:
            result = getattr(self, f"do_{name}")(**json.loads(body or b"{}"))
            status, result = 200, await result if asyncio.iscoroutine(result) else result
        except Exception as error:  # the caller gets it as its own
            status, result = 400, error.message if isinstance(error, S3Error) else repr(error)
        connection.send(Reply(status, "Content-Type: application/json\r\n", json.dumps(result).encode()))

    def _place(self, where: str, *, create: bool = False) -> tuple[Bucket, str]:
        name, _, prefix = where.removeprefix("s3://").partition("/")
        account = self.service.account
        return account.create(name) if create else account.bucket(name), prefix

    def _under(self, where: str) -> dict[str, Stored]:
        bucket, prefix = self._place(where)
        return {key[len(prefix) :]: bucket.objects[key] for key in bucket.keys(prefix)}

    async def do_reset(self) -> None:
        """Requests still in flight end in the old service, where they do no harm."""
        old, self.service = self.service, Service()
        for connection, _, _ in old.stalled:
            connection.drop()
        old.account.buckets.clear()
        gc.unfreeze()
        await self.do_come_back()

    def do_configure(self, **settings: Any) -> None:
        for name, value in settings.items():
            owner = (
                self.service.account if name in ("clock_skew_s", "page_entries") else self.service.settings
            )
            setattr(owner, name, value)

    def do_bucket(self, name: str, **options: Any) -> None:
        bucket = self.service.account.create(name)
        bucket.options = replace(bucket.options, **options)

    def do_remove_bucket(self, where: str) -> None:
        del self.service.account.buckets[self._place(where)[0].name]

    def do_limit_writes(self, where: str, per_second: float | None, burst: float | None) -> None:
        bucket, prefix = self._place(where)
        if per_second is None:
            self.service.write_limits.pop((bucket.name, prefix), None)
        else:
            limit = TokenBucket(per_second, burst or max(1, per_second / 10))
            self.service.write_limits[bucket.name, prefix] = limit

    def do_seed(self, where: str, objects: dict[str, int | str], age_s: float, **options: Any) -> None:
        bucket, prefix = self._place(where, create=True)
        serial, modified = next(self._serial), timestamp(self._second() - int(age_s))
        for key, value in objects.items():
            name = f"{serial} {key}"
            if isinstance(value, int) and not options:
                stored = seeding.invented(name, value, modified)
            else:
                given = {"size" if isinstance(value, int) else "body": value}
                stored = seeding.described(name, modified, **given, **options)
            bucket.put(prefix + key, stored)
        bucket.index()
        gc.freeze()  # or each full collection would walk a million objects in mid-benchmark

    def do_generate(
        self, where: str, count: int, size: int, shape: str, age_s: float, **options: Any
    ) -> None:
        self.do_seed(where, dict.fromkeys(seeding.shaped_keys(shape, count), size), age_s, **options)

    def do_clone(self, source: str, target: str) -> None:
        bucket, prefix = self._place(target, create=True)
        for key, stored in self._under(source).items():
            bucket.put(prefix + key, replace(stored, version=""))

    def do_objects(self, where: str) -> dict[str, dict[str, Any]]:
        return {
            key: {
                "size": stored.size,
                "etag": stored.etag,
                "content": content.identity(stored.content),
                "modified": stored.modified,
                "version": stored.version,
                "checksum": stored.checksum and stored.read_checksum()._asdict(),
                **stored.traits._asdict(),
            }
            for key, stored in self._under(where).items()
        }

    def do_keys(self, where: str) -> list[str]:
        return list(self._under(where))

    def do_compare(self, source: str, target: str, headers: bool) -> dict[str, Any]:
        def equal(one: Stored, other: Stored) -> bool:
            carried = (one.traits.headers, one.traits.metadata) == (
                other.traits.headers,
                other.traits.metadata,
            )
            return content.same(one.content, other.content) and (carried or not headers)

        wanted, found = self._under(source), self._under(target)
        missing = [key for key in wanted if key not in found]
        wrong = [key for key, stored in wanted.items() if key in found and not equal(stored, found[key])]
        extra = [key for key in found if key not in wanted]
        return {
            "matched": len(wanted) - len(missing) - len(wrong),
            "missing": missing,
            "wrong": wrong,
            "extra": extra,
        }

    def do_uploads(self) -> list[dict[str, Any]]:
        return [
            {
                "bucket": bucket.name,
                "key": upload.key,
                "upload_id": upload_id,
                "access_key": upload.access_key,
                "parts": sorted(upload.parts),
            }
            for bucket in self.service.account.buckets.values()
            for upload_id, upload in bucket.uploads.items()
        ]

    def do_writes(self, where: str, at_least: int) -> dict[str, int]:
        bucket, prefix = self._place(where)
        return {
            key[len(prefix) :]: writes
            for key, writes in bucket.writes.items()
            if writes >= at_least and key.startswith(prefix)
        }

    def do_stats(self) -> dict[str, Any]:
        tally = self.service.tally
        return {
            "arrived": [[*labels, number] for labels, number in tally.arrived.items()],
            "answered": [[*labels, number] for labels, number in tally.answered.items()],
            "in_flight": self.service.in_flight,
            "stalled": len(self.service.stalled),
            "held": tally.held,
            "connections": len(self._connections),
            "peak_in_flight": tally.peak_in_flight,
            "peak_by_access_key": tally.peak_by_access_key,
            "cpu_s": time.process_time() - tally.cpu_at_start_s,
        }

    def do_log(self) -> list[dict[str, object]]:
        if not self.service.settings.log:
            raise ValueError("the log is off: call configure(log=True) first")
        return self.service.tally.log

    def do_clear_counts(self) -> None:
        self.service.tally = Tally()
        for bucket in self.service.account.buckets.values():
            bucket.writes.clear()

    def do_fault(self, **rule: Any) -> int:
        number = next(self._serial)
        self.service.faults[number] = Fault(**rule)
        return number

    def do_hits(self, rule: int) -> int:
        return self.service.faults[rule].hits

    def do_clear_faults(self, rule: int | None) -> None:
        if rule is None:
            self.service.faults.clear()
        else:
            del self.service.faults[rule]

    def do_release(self, drop: bool) -> int:
        stalled, self.service.stalled = self.service.stalled, []
        for connection, request, go_on in stalled:
            if drop:
                self.service.hang_up(connection, request)
            else:
                go_on()
        return len(stalled)

    def do_drop_connections(self) -> None:
        for connection in list(self._connections):
            connection.drop()

    def do_go_away(self, seconds: float | None) -> None:
        self._cancel_return()
        if self._listener:
            self._listener.close()
            self._listener = None
        self.do_drop_connections()
        if seconds is not None:
            self._return_timer = self._loop.call_later(seconds, lambda: self._spawn(self.do_come_back()))

    async def do_come_back(self) -> None:
        self._cancel_return()
        if not self._listener:
            listening = socket.create_server((self.host, self.port), backlog=BACKLOG)
            self.port = listening.getsockname()[1]
            self._listener = await self._loop.create_server(
                lambda: Connection(self._on_s3, self._second, self._connections),
                sock=listening,
                backlog=BACKLOG,
                ssl=self._tls,
            )

    def _cancel_return(self) -> None:
        if self._return_timer:
            self._return_timer.cancel()
            self._return_timer = None
