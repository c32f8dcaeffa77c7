"""Reaching the broker, as Celery and as plain Redis, and the names of what outhaul keeps there."""

from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlsplit

import redis.asyncio as redis

from outhaul_core.errors import UnreachableError

if TYPE_CHECKING:
    from celery import Celery

# The task's name and its arguments (message version, run, attempt, job as JSON) never change, so that a head
# and a worker of any two releases can at least tell each other that they differ.
TASK = "outhaul.job"
PREFIX = "outhaul:"
TIMEOUT_S = 4
AWAY = (redis.RedisError, OSError)  # also when it is full, loading or read-only: all may pass


def verified(url: str) -> str:
    """kombu skips the certificate check of a bare rediss:// URL."""
    parts = urlsplit(url)
    if parts.scheme != "rediss" or "ssl_cert_reqs" in parse_qs(parts.query):
        return url
    return parts._replace(query=f"{parts.query}&ssl_cert_reqs=required".lstrip("&")).geturl()


def shown(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(verified(url), socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S)


def unreachable(url: str, error: Exception) -> UnreachableError:
    return UnreachableError(
        f"cannot reach the broker at {shown(url)}: {str(error).rstrip('.') or type(error).__name__}",
        "check --broker, and that Redis is running and lets this machine in",
    )


def celery_app(url: str) -> "Celery":
    from celery import Celery

    app = Celery("outhaul", set_as_current=False, fixups=[])
    # CELERY_BROKER_URL in the environment would beat `broker_url`, so every connection is given ours.
    app.connection_for_read = app.connection_for_write = (  # type: ignore[method-assign]
        lambda _url=None, **options: app._connection(verified(url), **options)  # type: ignore[attr-defined,misc]
    )
    app.conf.update(
        broker_url=verified(url),
        task_serializer="json",
        accept_content=["json"],
        task_ignore_result=True,
        # Leases, not acknowledgements, notice a dead worker: in seconds, however long a job is.
        task_acks_late=False,
        task_publish_retry=False,
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "global_keyprefix": PREFIX,
            "socket_timeout": 10,
            "socket_connect_timeout": TIMEOUT_S,
            "socket_keepalive": True,
        },
    )
    return app


def queue_key(queue: str) -> str:
    return PREFIX + queue


def workers_key(queue: str) -> str:
    return f"{PREFIX}workers:{queue}"


def head_key(run: str) -> str:
    """There for as long as the head is, so its absence means that Redis was wiped."""
    return f"{PREFIX}run:{run}:head"


def reports_key(run: str) -> str:
    return f"{PREFIX}run:{run}:reports"


def lease_key(run: str, attempt: object) -> str:
    return f"{PREFIX}run:{run}:lease:{attempt}"
