"""A Celery app for a monitor such as Flower, which reaches the broker as a worker does."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery.app.control import Control

from outhaul_workers.distributed import broker
from outhaul_workers.distributed.app import App
from outhaul_workers.distributed.link import BrokerLink


class NoRollCall(Control):
    def broadcast(self, command: str, *arguments: Any, **options: Any) -> Any:
        """Flower calls for heartbeats as it begins to listen, and gives up listening if that fails.

        It would where an ACL forbids commands, and after a failover, since they keep to the first master.
        """
        return None if command == "heartbeat" else super().broadcast(command, *arguments, **options)


class Monitor(App):
    control_cls = f"{__name__}:NoRollCall"
    transport = None  # the URL's own: a worker's drops whatever is not a job

    def __init__(self, url: str, queue: str) -> None:
        """Raises `UnreachableError` if the broker does not answer."""
        super().__init__(lambda: _server_url(url))
        self.conf.update(  # Flower makes a client of its own from these, to show the queue's length
            task_default_queue=queue,
            broker_transport_options={"global_keyprefix": broker.PREFIX},
            broker_use_ssl=self.connection_for_read().ssl,
        )


def _server_url(url: str) -> str:
    """Sentinels are asked anew for each connection."""

    async def ask() -> str:
        async with contextlib.aclosing(BrokerLink(url)) as link:
            await link.open()
            try:
                await link.client.ping()
            except broker.AWAY as error:
                raise broker.unreachable(link.address.shown, error) from None
            return link.server_url

    with ThreadPoolExecutor() as apart:  # Flower's own thread has an event loop already
        return apart.submit(asyncio.run, ask()).result()
