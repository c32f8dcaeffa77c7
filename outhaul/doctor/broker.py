"""Checks of the broker, and of who listens to it."""

import contextlib

from redis import ResponseError

from outhaul.doctor.check import Check
from outhaul_workers.distributed import broker, leases


async def check_broker(url: str, queue: str, starts_workers: bool) -> list[Check]:
    """The broker's check and, if it answers, the workers'."""
    try:
        async with contextlib.aclosing(broker.connect(url)) as client:
            workers = await leases.count_present(client, queue)
            memory = {}
            with contextlib.suppress(ResponseError):  # a hosted Redis may forbid INFO
                memory = await client.info("memory")
    except (*broker.AWAY, ValueError) as error:
        return [Check("broker", "failed", str(broker.unreachable(url, error)))]
    policy = memory.get("maxmemory_policy")
    return [
        _eviction(broker.shown(url), policy, is_bounded=bool(memory.get("maxmemory"))),
        _listeners(workers, queue, starts_workers),
    ]


def _eviction(shown: str, policy: str | None, is_bounded: bool) -> Check:
    if policy is None:
        return Check("broker", "warning", f"{shown} hides its maxmemory-policy; see that it is noeviction")
    if policy != "noeviction" and is_bounded:
        message = f"{shown} has the maxmemory-policy {policy}, which drops leases; set noeviction"
        return Check("broker", "warning", message)
    return Check("broker", "ok", f"{shown} answers, and evicts nothing")


def _listeners(workers: int, queue: str, starts_workers: bool) -> Check:
    if workers:
        return Check("workers", "ok", f"{workers:,} listening on the queue {queue}")
    nobody = f"none is listening on the queue {queue}"
    if starts_workers:
        return Check("workers", "warning", f"{nobody}; a publish starts its own, or use `outhaul fleet up`")
    return Check("workers", "failed", f"{nobody}; start `outhaul worker` on this broker and queue")
