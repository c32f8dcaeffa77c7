"""The Celery app, shut off from all that could steer it: the environment, config modules and messages."""

import base64
import json
import logging
import uuid
from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.loaders.base import BaseLoader
from kombu import Connection
from kombu.transport import redis, virtual

from outhaul_core.jobs import MAX_MESSAGE_BYTES
from outhaul_workers.distributed import broker

# What reading bytes as a message can raise. Celery would take any of these for the end of the worker.
_UNREADABLE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
log = logging.getLogger("outhaul.worker")


class NoConfigLoader(BaseLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class JobMessage(virtual.Message):
    """Keeps only a job's four arguments, and the name of the queue that it goes back to if it comes too late.

    The rest of a Celery message can ask for other tasks, callbacks, delays, decompression and replies.
    """

    def __init__(self, payload: Any, channel: Any = None) -> None:
        if payload["headers"]["task"] != broker.TASK or len(payload["body"]) > 2 * MAX_MESSAGE_BYTES:
            raise ValueError
        version, head, attempt, job = json.loads(base64.b64decode(payload["body"]))[0]
        arguments = [each if isinstance(each, str | int) else None for each in (version, head, attempt, job)]
        name, queue = uuid.uuid4().hex, str(payload["properties"]["delivery_info"].get("routing_key"))
        stripped = {
            "body": base64.b64encode(json.dumps([arguments, {}, {}]).encode()).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"task": broker.TASK, "id": name},
            "properties": {
                "body_encoding": "base64",
                "delivery_tag": name,
                "delivery_info": {"exchange": "", "routing_key": queue},
            },
        }
        super().__init__(stripped, channel)


class JobChannel(redis.Channel):
    Message = JobMessage
    do_restore = False  # the head sends an unfinished job again, as a new attempt

    def queue_bind(self, *_: Any, **__: Any) -> None:
        """Jobs go straight to their queue, so Redis need keep no table of routes."""

    def close(self) -> None:
        try:
            super().close()  # which first reads any message that is on its way
        except _UNREADABLE:
            log.warning("message dropped: it is not a job")
            super().close()


class JobTransport(redis.Transport):
    Channel = JobChannel

    def on_readable(self, fileno: int) -> None:  # type: ignore[override]
        try:
            super().on_readable(fileno)
        except _UNREADABLE:
            log.warning("message dropped: it is not a job")


class App(Celery):
    """Never the current app, so a program's own goes on as it was."""

    backend_cls = "disabled"  # as a setting, it would lose to CELERY_RESULT_BACKEND
    transport: type[redis.Transport] | None = JobTransport

    def __init__(self, server_url: Callable[[], str]) -> None:
        self.server_url = server_url  # a failover changes it
        super().__init__("outhaul", loader=NoConfigLoader, set_as_current=False, fixups=[])
        self.conf.update(
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,
            task_publish_retry=False,
            # A busy worker leaves jobs on the queue. Its acknowledgements only count its free threads:
            # leases notice a dead worker, in seconds, however long a job is.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=True,  # from Celery 5.6: also count the jobs of a lost connection
            worker_enable_prefetch_count_reduction=False,
            worker_enable_remote_control=False,
            broker_channel_error_retry=True,  # as when Redis is full, loading or read-only
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
        )

    def connection_for_write(self, url: str | None = None, **_: Any) -> Connection:
        """Never from the settings, where CELERY_BROKER_URL would win."""
        options = {
            "global_keyprefix": broker.PREFIX,
            "ack_emulation": False,  # it would keep a copy of each message, for an hour if the worker dies
            "max_retries": 0,  # the head tries again by itself
            **broker.socket_options(),
        }
        return Connection(self.server_url(), transport=self.transport, transport_options=options)

    connection_for_read = connection_for_write
