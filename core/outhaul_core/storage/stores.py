"""Choosing the store for a URL, and refusing the options that it cannot honour."""

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol, TypeVar

from outhaul_core import urls
from outhaul_core.errors import RequestError, warn
from outhaul_core.request import WriteOptions
from outhaul_core.storage.s3.config import (
    Credentials,
    S3Config,
    current_keyring,
    has_proxy,
    resolve,
    sign_in_of,
)
from outhaul_core.storage.s3.http import Pool
from outhaul_core.storage.s3.keys import Keys
from outhaul_core.storage.s3.native import NativeTransport
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import Connection, Engine, Store
from outhaul_core.urls import is_access_point, is_directory_bucket

T = TypeVar("T")


def endpoint_url(connection: Connection) -> str | None:
    """The custom endpoint, from the connection or the AWS settings, without credentials. None for AWS."""
    endpoint = resolve(connection).endpoint
    return endpoint.url if endpoint else None


def store_identity(connection: Connection) -> str:
    """Equal wherever a bucket's name means the same bucket: the custom endpoint, or AWS's partition."""
    return resolve(connection).identity


class Tenure(Protocol):
    """A head's right to act for its run, which can lapse, and can pass to another."""

    @property
    def is_held(self) -> bool: ...

    async def held(self) -> None:
        """Wait until it is. Raises once it never will be."""


class Stores:
    """The stores of one process, made when first needed, for use within one event loop."""

    def __init__(
        self,
        connection: Connection,
        engine: Engine = "native",
        source_connection: Connection | None = None,
        fusion_mount: str = "/fusion",
    ) -> None:
        if (owner := connection.expected_bucket_owner) and not (owner.isascii() and owner.isalnum()):
            raise RequestError(
                f"the expected bucket owner {owner!r} is not an account id", "give its 12 digits"
            )
        self.tenure: Tenure | None = None  # without which no paced request leaves
        self._engine = engine
        self._fusion_mount = fusion_mount
        self._target_connection = connection
        self._source_connection = dataclasses.replace(
            source_connection or connection, expected_bucket_owner=None
        )
        # Both are resolved now, so that a wrong profile or endpoint is told before any work begins.
        self._configs = {side: resolve(side) for side in {connection, self._source_connection}}
        self._sign_ins = {side: sign_in_of(side) for side in self._configs}
        self.keyring = current_keyring()
        # A copy inside S3 reads with the target's keys, which may be denied even what is public.
        self._one_s3 = (
            _who(self._source_connection) == _who(connection)
            and self._configs[self._source_connection].identity == self._configs[connection].identity
        )
        self._stores: dict[object, Store] = {}
        self._parts: dict[object, Any] = {}  # what S3's stores share
        self._by_root = functools.cache(self._store)

    def source(self, url: str) -> Store:
        return self._by_root(urls.root(url), False)

    def target(self, url: str) -> Store:
        return self._by_root(urls.root(url), True)

    @property
    def may_send(self) -> bool:
        return self.tenure is None or self.tenure.is_held

    def same_store(self, source_url: str, target_url: str) -> bool:
        """Whether the target's store can `copy` the source without its bytes passing through this process."""
        scheme = urls.scheme(source_url)
        return scheme == urls.scheme(target_url) and (scheme != "s3" or self._one_s3)

    async def target_keys(self) -> Keys:
        """For another program to sign with. Raises `NoReply` if there are none."""
        credentials = self._credentials(self._target_connection)
        return credentials.at_hand() or await credentials.replace(None)

    async def close(self) -> None:
        stores, self._stores, self._parts = self._stores, {}, {}
        self._by_root.cache_clear()
        for store in stores.values():
            await store.close()

    def _store(self, root: str, is_target: bool) -> Store:
        match urls.scheme(root):
            case "s3":
                return self._s3_store(urls.split(root)[0], is_target)
            case "gs":
                from outhaul_core.storage.google import GoogleStore

                return _once(self._stores, GoogleStore)
            case "az":
                from outhaul_core.storage.azure import AzureStore

                return _once(self._stores, AzureStore)
            case _:
                from outhaul_core.storage.local.store import FileSystemStore

                return _once(self._stores, FileSystemStore)

    def _s3_store(self, bucket: str, is_target: bool) -> Store:
        connection = self._target_connection if is_target else self._source_connection
        config = self._configs[connection]
        if self._engine == "boto3" or self._is_beyond_native(bucket, config):
            from outhaul_core.storage.s3.sdk import SdkTransport

            transport = _once(self._parts, SdkTransport, config, connection.timeout_s)
        else:
            pool = _once(self._parts, Pool)
            if self.tenure:
                pool.before_writing = self.tenure.held
            transport = _once(self._parts, NativeTransport, config, connection.timeout_s, pool)
        parts = transport, self._credentials(connection), config, connection, is_directory_bucket(bucket)
        if is_target and self._engine == "fusion" and connection.role_arn:
            warn("Fusion writes with keys of its own, so under --role-arn the native engine copies")
        elif is_target and self._engine == "fusion":
            from outhaul_core.storage.mount import MountStore

            return _once(self._stores, MountStore, *parts, self._fusion_mount)
        return _once(self._stores, S3Store, *parts)

    def _credentials(self, connection: Connection) -> Credentials:
        credentials: Credentials = _once(self._parts, Credentials, self._sign_ins[connection], self.keyring)
        return credentials

    def _is_beyond_native(self, bucket: str, config: S3Config) -> bool:
        if is_directory_bucket(bucket):
            what = "directory buckets"
        elif is_access_point(bucket):
            what = "access points"
        elif has_proxy(config.address(bucket, config.region)):
            what = "proxies"
        else:
            return False
        warn(f"the native engine does not cover {what}, so those requests go through the slower boto3")
        return True


def _who(connection: Connection) -> tuple[object, ...]:
    return connection.profile, connection.role_arn, connection.unsigned


def _once(made: dict[object, T], make: Callable[..., T], *arguments: Hashable) -> T:
    """One for equal arguments, so that both sides share connections where they can."""
    if (key := (make, arguments)) not in made:
        made[key] = make(*arguments)
    return made[key]


# The values that each option may take; None for any. S3 takes them all.
_HONOURED: Mapping[str, Mapping[str, tuple[str, ...] | None]] = {
    "file": {"checksum_algorithm": None},
    "gs": {"content_type": None, "storage_class": ("STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE")},
    "az": {
        "content_type": None,
        "storage_class": ("HOT", "COOL", "COLD", "ARCHIVE"),
        "tags": None,
        "keep_source_tags": None,
    },
}
_EVERYWHERE = ("mode", "overwrite")
_AZURE_TAG = re.compile(r"[A-Za-z0-9 +./:=_-]*")


def refuse_unsupported(options: WriteOptions, target_url: str) -> None:
    scheme = urls.scheme(target_url)
    if scheme == "s3":
        return
    honoured = _HONOURED[scheme]
    kind = "a local target" if scheme == "file" else f"a target on {scheme}://"
    for name in WriteOptions.model_fields:
        value = getattr(options, name)
        if not value or name in _EVERYWHERE:
            continue
        flag = "--tag" if name == "tags" else "--" + name.replace("_", "-")
        if name not in honoured:
            raise RequestError(f"{flag} cannot be honoured for {target_url}", f"leave it out for {kind}")
        if (choices := honoured[name]) and value not in choices:
            raise RequestError(
                f"{flag} {value} cannot be honoured for {target_url}", f"{kind} takes {', '.join(choices)}"
            )
    if options.checksum_algorithm and options.mode not in ("copy", "move"):
        raise RequestError(
            f"--checksum-algorithm does not go with --mode {options.mode} for {target_url}",
            "a link has no bytes of its own: leave the checksum out, or use --mode copy",
        )
    for key, value in options.tags.items():
        if not _AZURE_TAG.fullmatch(key + value):
            raise RequestError(
                f"the tag {key!r} cannot be honoured for {target_url}",
                "Azure's tags take ASCII letters, digits, spaces and + - . / : = _",
            )
