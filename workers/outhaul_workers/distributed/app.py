"""The Celery app, shut off from all that could steer it: the environment, config modules and messages."""

import base64
import json
import logging
import uuid
from queue import Empty
from typing import Any

from celery import Celery
from celery.loaders.base import BaseLoader
from kombu import Connection
from kombu.transport import redis

from outhaul_core.jobs import MAX_MESSAGE_BYTES
from outhaul_workers.distributed import broker

RECONNECT_EVERY_S = 1
log = logging.getLogger("outhaul.worker")


class App(Celery):
    backend_cls = "disabled"  # as a setting, it would lose to CELERY_RESULT_BACKEND

    def __init__(self, url: str) -> None:
        self._url = broker.verified(url)
        super().__init__("outhaul", loader=_NoConfig, set_as_current=False, fixups=[])
        self.conf.update(
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,
            # Leases, not acknowledgements, notice a dead worker: in seconds, however long a job is.
            task_acks_late=False,
            task_publish_retry=False,
            worker_disable_prefetch=True,
            worker_prefetch_multiplier=1,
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
            "socket_timeout": broker.TIMEOUT_S,
            "socket_connect_timeout": broker.TIMEOUT_S,
            "socket_keepalive": True,
        }
        return _Connection(self._url, transport=_Transport, transport_options=options)

    connection_for_read = connection_for_write


class _NoConfig(BaseLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class _Connection(Connection):
    def ensure_connection(self, *_: Any, **options: Any) -> Any:
        """How a worker waits for Redis. Celery's own waits grow to half a minute, with an error for each."""
        return super().ensure_connection(
            callback=options.get("callback"), interval_start=RECONNECT_EVERY_S, interval_step=0
        )


class _Channel(redis.Channel):
    def _queue_bind(self, *_: object) -> None:
        """Jobs go straight to their queue, so Redis need keep no table of routes."""

    def _brpop_read(self, **options: Any) -> Any:
        try:
            return super()._brpop_read(**options)  # type: ignore[misc]
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError):
            log.warning("message dropped: it is not a job")
            raise Empty from None


class _Transport(redis.Transport):
    Channel = _Channel

    def _deliver(self, message: Any, queue: str | None) -> None:
        super()._deliver(_stripped(message, queue), queue)


def _stripped(message: Any, queue: str | None) -> dict[str, Any]:
    """A new message with only the four arguments of this one.

    The rest of a Celery message can ask for other tasks, callbacks, delays, decompression and replies.
    """
    if message["headers"]["task"] != broker.TASK or len(message["body"]) > 2 * MAX_MESSAGE_BYTES:
        raise ValueError
    version, head, attempt, job = json.loads(base64.b64decode(message["body"]))[0]
    arguments = [each if isinstance(each, str | int) else None for each in (version, head, attempt, job)]
    name = uuid.uuid4().hex
    return {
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
