"""Rules that make chosen requests fail, and the limit on a prefix's rate."""

import random
import re
import time
from dataclasses import dataclass

from benchmarks.standin.messages import Request, S3Error

KINDS = (
    *("error", "reset", "lost_reply", "stall", "delay"),
    *("error_in_200", "empty_200", "cut_200", "replace_source"),
)
_CODES = {
    301: "PermanentRedirect",
    400: "InvalidRequest",
    403: "AccessDenied",
    404: "NoSuchKey",
    409: "ConditionalRequestConflict",
    412: "PreconditionFailed",
    500: "InternalError",
    501: "NotImplemented",
    503: "SlowDown",
}


@dataclass
class Fault:
    """One rule. `StandIn.fault` documents the fields."""

    kind: str
    operation: list[str] | None = None
    bucket: str | None = None
    key: str | None = None
    prefix: str | None = None
    regex: str | None = None
    source: str | None = None
    access_key: str | None = None
    token: str | None = None
    header: str | None = None
    after: int = 0
    times: int | None = None
    probability: float = 1.0
    seed: int = 0
    status: int = 0
    code: str | None = None
    message: str = ""
    seconds: float = 0.0
    landed: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"no fault is called {self.kind!r}: choose from {', '.join(KINDS)}")
        if self.kind in ("lost_reply", "replace_source"):
            self.landed = True
        self._regex = None if self.regex is None else re.compile(self.regex)
        self._random = random.Random(self.seed)
        self._matched = 0
        self.hits = 0

    @property
    def names_keys(self) -> bool:
        return (self.key, self.prefix, self.regex) != (None, None, None)

    def strikes(self, request: Request, key: str) -> bool:
        """Whether this request, about this key, fails. A call that matches counts against `times`."""
        matched = (
            (self.operation is None or request.operation in self.operation)
            and self.bucket in (None, request.bucket)
            and self.key in (None, key)
            and key.startswith(self.prefix or "")
            and (self._regex is None or self._regex.search(key))
            and self.source in (None, request.source_key)
            and self.access_key in (None, request.access_key)
            and self.token in (None, request.headers.get("x-amz-security-token"))
            and (self.header is None or self.header.lower() in request.headers)
        )
        if not matched or self.hits == self.times:
            return False
        self._matched += 1
        if self._matched <= self.after or self._random.random() >= self.probability:
            return False
        self.hits += 1
        return True

    def error(self) -> S3Error:
        code = _CODES.get(self.status or 500, "") if self.code is None else self.code
        return S3Error(code, self.message, self.status)


class TokenBucket:
    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._tokens = burst
        self._filled_at = time.monotonic()

    def admits(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._per_second)
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
