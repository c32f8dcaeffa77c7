"""AWS keys from botocore's chain, kept fresh off the event loop and at no cost to a request."""

import asyncio
import math
import os
import re
import time
from typing import TYPE_CHECKING

from outhaul_core.errors import Fault
from outhaul_core.storage.s3.config import new_session
from outhaul_core.storage.s3.wire import Keys, NoReply

if TYPE_CHECKING:
    import botocore.credentials

# botocore renews keys 15 minutes before they expire, so a look each minute is early enough.
LOOK_EVERY_S = 60.0
# How long a search that brought nothing new is believed, lest every file of a job repeat it.
FRUITLESS_FOR_S = 2.0


class Credentials:
    def __init__(self, profile: str | None) -> None:
        self._profile = profile
        self._source: botocore.credentials.Credentials | None = None
        self._keys: Keys | None = None
        self._failure = "no AWS credentials were found"
        self._next_look = math.inf
        self._next_search = 0.0
        self._fetching: asyncio.Task[None] | None = None

    def at_hand(self) -> Keys | None:
        """The present keys, with no waiting. None until `replace` has found the first."""
        if time.monotonic() > self._next_look and not self._fetching:
            self._fetching = asyncio.create_task(self._fetch(anew=False))
        return self._keys

    async def replace(self, refused: Keys | None) -> Keys:
        """Keys other than those refused. All who wait for them share one search."""
        if self._fetching:
            await asyncio.shield(self._fetching)
        if self._keys == refused and time.monotonic() >= self._next_search:
            self._fetching = self._fetching or asyncio.create_task(self._fetch(anew=True))
            await asyncio.shield(self._fetching)
        if self._keys is None:
            raise NoReply("NoCredentials", self._failure, Fault.UNREACHABLE)
        if self._keys == refused:
            cause = f"the credentials have expired and could not be refreshed: {self._failure}"
            raise NoReply("ExpiredToken", cause, Fault.UNREACHABLE)
        return self._keys

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _fetch(self, anew: bool) -> None:
        before = self._keys
        try:
            self._keys = _checked(self._from_environment() or await asyncio.to_thread(self._from_chain, anew))
            self._failure = "their source gives the same keys again"
        except Exception as error:  # a provider may raise anything; the keys at hand may yet serve
            self._failure = _cause(error)
        self._fetching = None
        if self._source:
            self._next_look = time.monotonic() + LOOK_EVERY_S
        if anew and self._keys == before:
            self._next_search = time.monotonic() + FRUITLESS_FOR_S

    def _from_environment(self) -> Keys | None:
        """The first link of the chain, without the cost of importing botocore."""
        access_key, secret_key = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
        if self._profile or not access_key or not secret_key:
            return None
        return Keys(
            access_key,
            secret_key,
            os.environ.get("AWS_SECURITY_TOKEN") or os.environ.get("AWS_SESSION_TOKEN"),
        )

    def _from_chain(self, anew: bool) -> Keys:
        # Only a new session reads files again and renews keys that it believes to be good.
        source = new_session(self._profile).get_credentials() if anew else self._source
        if source is None:
            raise _Unusable("no AWS credentials were found")
        frozen = source.get_frozen_credentials()
        self._source = source
        return Keys(frozen.access_key or "", frozen.secret_key or "", frozen.token)


class _Unusable(Exception):
    pass


def _checked(keys: Keys) -> Keys:
    """Without the line end that a secret mounted from a file often has."""
    keys = Keys(keys.access_key.strip(), keys.secret_key.strip(), (keys.token or "").strip() or None)
    if not re.fullmatch(r"[!-~]+", keys.access_key + (keys.token or "")) or not keys.secret_key.isprintable():
        raise _Unusable("the AWS credentials hold characters that no key has")
    return keys


def _cause(error: Exception) -> str:
    """Never a provider's own text, which may quote what a credential process printed."""
    if isinstance(error, _Unusable):
        return str(error)
    provider = getattr(error, "kwargs", {}).get("provider")
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return f"the {provider or 'AWS'} credential provider failed with {code or type(error).__name__}"
