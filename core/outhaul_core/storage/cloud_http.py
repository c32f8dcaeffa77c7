"""HTTP sessions for Google and Azure that tell of progress while a long body is on its way."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from requests import PreparedRequest, Response, Session
from requests.adapters import HTTPAdapter

from outhaul_core import progress
from outhaul_core.storage.cloud import LARGE_BYTES, WatchedBytes


def watched(session: Session, connections: int) -> Session:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _WatchingAdapter(pool_maxsize=connections))
    return session


class _WatchingAdapter(HTTPAdapter):
    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        sent: Any = request
        if isinstance(request.body, bytes) and len(request.body) > LARGE_BYTES:
            sent = request.copy()
            sent.body = WatchedBytes(request.body)
        response = super().send(sent, *arguments, **options)
        response.request = request
        raw: Any = response.raw
        if (raw.length_remaining or 0) > LARGE_BYTES:
            raw.stream = partial(_noting_chunks, raw.stream)  # Azure's client reads a body through this
        return response


def _noting_chunks(
    stream: Callable[..., Iterator[bytes]], *arguments: Any, **options: Any
) -> Iterator[bytes]:
    for chunk in stream(*arguments, **options):
        progress.note()
        yield chunk
