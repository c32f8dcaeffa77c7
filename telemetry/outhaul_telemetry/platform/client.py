"""Requests to Seqera Platform: its address, its token, and its retry policy."""

import base64
import json
import random
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode, urlsplit

import tenacity

from outhaul_core.errors import RequestError, UnreachableError
from outhaul_core.pacer import RetryPolicy

DEFAULT_ENDPOINT = "https://api.cloud.seqera.io"
_ATTEMPTS, _TIMEOUT_S = 10, 60
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_MAX_REPLY_BYTES = 1 << 20


class _TransientError(UnreachableError):
    """Worth another try."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """Following one would take the token along."""


class PlatformClient:
    """Raises `RequestError` for a missing token or a bad endpoint, before anything is sent."""

    def __init__(self, environ: Mapping[str, str], sleep: Callable[[float], None] = time.sleep) -> None:
        self._token = environ.get("TOWER_ACCESS_TOKEN", "").strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            cause = "holds a space or an odd character" if self._token else "is not set"
            raise RequestError(
                f"TOWER_ACCESS_TOKEN {cause}", "set it to a Platform token, or drop --with-tower"
            )
        self._endpoint = environ.get("TOWER_API_ENDPOINT", "").strip().rstrip("/") or DEFAULT_ENDPOINT
        if not _is_endpoint(self._endpoint):
            raise RequestError("TOWER_API_ENDPOINT is not a plain URL", f"write it as {DEFAULT_ENDPOINT}")
        workspace = environ.get("TOWER_WORKSPACE_ID", "").strip()
        self._query = "?" + urlencode({"workspaceId": workspace}) if workspace else ""
        self._authorization = _authorization(self._token)
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=lambda state: RetryPolicy().wait_s(state.attempt_number, random.random()),
            sleep=sleep,
            reraise=True,
        )

    def send(self, method: str, path: str, body: dict[str, Any]) -> dict[str, Any]:
        content = json.dumps({**body, "instant": time.time_ns() // 1_000_000}).encode()
        return self._retrying(self._send_once, method, path, content)

    def without_token(self, text: str) -> str:
        return text.replace(self._authorization.partition(" ")[2], "***").replace(self._token, "***")

    def _send_once(self, method: str, path: str, content: bytes) -> dict[str, Any]:
        headers = {"Authorization": self._authorization, "Content-Type": "application/json; charset=utf-8"}
        request = urllib.request.Request(self._endpoint + path + self._query, content, headers, method=method)
        try:
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S) as response:
                reply = response.read(_MAX_REPLY_BYTES)
        except urllib.error.HTTPError as error:
            error.close()
            kind = _TransientError if error.code in _TRANSIENT_STATUSES else UnreachableError
            setting = (
                "TOWER_ACCESS_TOKEN and the workspace" if error.code in (401, 403) else "TOWER_API_ENDPOINT"
            )
            raise kind(f"{method} {path} got HTTP {error.code}", f"check {setting}") from None
        except (OSError, HTTPException) as error:
            raise _TransientError(
                f"cannot reach {self._endpoint}: {error}", "check TOWER_API_ENDPOINT"
            ) from None
        with suppress(ValueError):
            if isinstance(document := json.loads(reply), dict):
                return document
        return {}


def _is_endpoint(text: str) -> bool:
    with suppress(ValueError):
        return bool(
            re.fullmatch(r"https?://[^\s@?#]+", text) and urlsplit(text).hostname and urlsplit(text).port != 0
        )
    return False


def _authorization(token: str) -> str:
    is_bearer = token.count(".") == 2
    with suppress(ValueError):
        decoded = base64.urlsafe_b64decode(token + "==").decode("latin-1")
        is_bearer = is_bearer or decoded.startswith(".", json.JSONDecoder().raw_decode(decoded)[1])
    return (
        f"Bearer {token}" if is_bearer else "Basic " + base64.b64encode(f"@token:{token}".encode()).decode()
    )
