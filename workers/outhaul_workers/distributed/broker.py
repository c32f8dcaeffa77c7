"""Reaching the broker as plain Redis, and the names of what outhaul keeps there."""

from urllib.parse import parse_qs, urlencode, urlsplit

import redis.asyncio as redis

from outhaul_core.errors import RequestError, UnreachableError

# The task's name and its arguments (message version, head, attempt, job as JSON) never change, so that a
# head and a worker of any two releases can at least tell each other that they differ.
TASK = "outhaul.job"
PREFIX = "outhaul:"
TIMEOUT_S = 4
AWAY = (redis.RedisError, OSError)  # also when it is full, loading or read-only: all may pass
# Those that kombu and redis-py read alike.
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs")


def verified(url: str) -> str:
    """With a bare rediss:// URL kombu skips the certificate's check, and redis-py 5 the host name's."""
    parts = urlsplit(url)
    options = parse_qs(parts.query)
    if parts.scheme not in ("redis", "rediss"):
        raise RequestError("the broker is not a Redis URL", "write redis://host:6379/0")
    if options.keys() - set(_TLS_OPTIONS if parts.scheme == "rediss" else ()):
        raise RequestError(
            f"the broker's URL {shown(url)} has an option that it cannot take",
            f"a password goes before the host, and only rediss:// takes options: {', '.join(_TLS_OPTIONS)}",
        )
    if options.get("ssl_cert_reqs") not in (None, ["required"], ["none"]):
        raise RequestError("the broker's ssl_cert_reqs is neither required nor none", "leave it out")
    if parts.scheme == "redis" or options.get("ssl_cert_reqs") == ["none"]:
        return url
    checks = {"ssl_cert_reqs": ["required"], "ssl_check_hostname": ["true"]}
    return parts._replace(query=urlencode(options | checks, doseq=True)).geturl()


def shown(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(verified(url), socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S)


def unreachable(url: str, error: Exception) -> UnreachableError:
    cause = str(error).partition("\n")[0].rstrip(". ") or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        hint = "use the name on its certificate, and add ?ssl_ca_certs=FILE to the URL for a private CA"
    elif isinstance(error, redis.AuthenticationError):
        hint = "give its password in OUTHAUL_BROKER, percent-encoded: redis://:password@host:6379/0"
    elif "maxmemory" in cause:
        hint = "make room in Redis, or raise its maxmemory"
    else:
        hint = "check --broker, and that Redis is running and lets this machine in"
    return UnreachableError(f"cannot reach the broker at {shown(url)}: {cause}", hint)


def queue_key(queue: str) -> str:
    return PREFIX + queue


def own_queue(queue: str, worker: str) -> str:
    """Where a head sends the jobs that it wants this worker, and no other, to take."""
    return f"{queue}@{worker}"


def workers_key(queue: str) -> str:
    return f"{PREFIX}workers:{queue}"


# A `head` is `<run>.<random>`. One that resumes from a checkpoint uses its predecessor's attempt numbers
# again, for other files, and must never be told of that one's work.


def run_key(head: str, what: str) -> str:
    return f"{PREFIX}run:{head}:{what}"


def reports_key(head: str) -> str:
    return run_key(head, "reports")


def lease_key(head: str, attempt: object) -> str:
    return run_key(head, f"lease:{attempt}")
