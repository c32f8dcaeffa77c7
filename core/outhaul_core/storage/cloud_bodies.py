"""Progress within one request of Google's or Azure's client, whose body may be long on its way."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from outhaul_core.storage import progress

LARGE_BYTES = 1 << 20


class WatchingAdapter(HTTPAdapter):
    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        sent: Any = request
        if isinstance(request.body, bytes) and len(request.body) > LARGE_BYTES:
            sent = request.copy()
            sent.body = _WatchedBody(request.body)
        response = super().send(sent, *arguments, **options)
        response.request = request
        raw: Any = response.raw
        if (raw.length_remaining or 0) > LARGE_BYTES:
            raw.stream = partial(_watched, raw.stream)  # both clients read a body through this
        return response


class _WatchedBody(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        progress.note()
        return super().read(size)


def _watched(stream: Callable[..., Iterator[bytes]], *arguments: Any, **options: Any) -> Iterator[bytes]:
    for chunk in stream(*arguments, **options):
        progress.note()
        yield chunk
