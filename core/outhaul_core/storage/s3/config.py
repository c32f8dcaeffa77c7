"""Where S3 is, and the keys to reach it with, from the AWS SDK's settings.

Importing botocore's session takes 0.2 s and making a client 0.15 s more, so the usual cases do without them.
The tests hold those shortcuts equal to a real boto3 client.
"""

import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

from outhaul_core import progress
from outhaul_core.errors import Fault, RequestError
from outhaul_core.storage.s3 import profiles
from outhaul_core.storage.s3.errors import NoReply
from outhaul_core.storage.s3.keys import Grant, Keys, SignIn, is_key
from outhaul_core.storage.store import Connection
from outhaul_core.threads import in_thread
from outhaul_core.urls import without_credentials

if TYPE_CHECKING:
    from botocore.session import Session

    from outhaul_core.storage.s3.chain import KeySource

DEFAULT_REGION = "us-east-1"
DEFAULT_PORTS = {"http": 80, "https": 443}

is_region = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}").fullmatch
_is_host = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|[0-9a-f:.]+").fullmatch
_is_host_label = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]").fullmatch
_is_ip_address = re.compile(r"[0-9.]+|.*:.*").fullmatch
_is_amazons = re.compile(r".*\.(amazonaws\.com(\.cn)?|amazonaws\.eu|api\.aws)\.?").fullmatch
_is_standard_region = re.compile(r"(us|eu|ap|sa|ca|me|af|il|mx)-[a-z]+-[0-9]+").fullmatch

ALIVE_EVERY_S = 0.1


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str = ""  # with no final slash

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def is_private(self) -> bool:
        """Whether nobody on the network can alter what is sent there."""
        return self.scheme == "https" or self.host in ("localhost", "127.0.0.1", "::1")

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


class S3Config(NamedTuple):
    profile: str | None
    endpoint: Address | None  # None for AWS itself
    region: str  # the first guess for every bucket
    ca_bundle: str | None
    addressing_style: str
    fips: bool
    dual_stack: bool

    @property
    def identity(self) -> str:
        return self.endpoint.url if self.endpoint else _partition(self.profile, self.region)

    def address(self, bucket: str, region: str) -> Address:
        """Where the keys of a bucket are."""
        if self.endpoint:
            base = self.endpoint
            in_host = self.addressing_style == "virtual" and not _is_ip_address(base.host)
        else:
            base = _aws_endpoint(self, region)
            in_host = self.addressing_style != "path"
        # A name with a dot would not match the wildcard certificate.
        if in_host and _is_host_label(bucket):
            return base._replace(host=f"{bucket}.{base.host}")
        return base._replace(path=f"{base.path}/{quote(bucket)}")

    def trusted_certificates(self) -> str:
        """The file of authorities that botocore would trust."""
        import certifi

        return self.ca_bundle or certifi.where()


def new_session(profile: str | None) -> "Session":
    from botocore.session import Session

    return Session(profile=profile)


def resolve(connection: Connection) -> S3Config:
    profile, services = _read_profile(connection.profile)
    s3 = _section(profile, "s3")

    def setting(name: str) -> str:
        return str(os.environ.get(f"AWS_{name.upper()}") or profile.get(name) or "").strip()

    def is_on(name: str) -> bool:
        return str(s3.get(name) or setting(name)).lower() == "true"

    endpoint = connection.endpoint_url or _configured_endpoint("s3", profile, services)
    # botocore alone among AWS's tools overlooks AWS_REGION, which Batch and ECS set.
    region = connection.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = str(region or profile.get("region") or DEFAULT_REGION).strip()
    if not is_region(region):
        raise RequestError(f"{region!r} is not a region", "give a name such as eu-west-1")
    return S3Config(
        profile=connection.profile,
        endpoint=_parse_endpoint(endpoint) if endpoint else None,
        region=DEFAULT_REGION if region == "aws-global" else region,
        ca_bundle=setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or None,
        addressing_style=s3.get("addressing_style", "auto"),
        fips=is_on("use_fips_endpoint"),
        dual_stack=is_on("use_dualstack_endpoint"),
    )


def _configured_endpoint(service: str, profile: dict[str, Any], services: dict[str, Any]) -> str:
    ignore = "ignore_configured_endpoint_urls"
    if str(os.environ.get(f"AWS_{ignore.upper()}") or profile.get(ignore)).strip().lower() == "true":
        return ""
    return str(
        os.environ.get(f"AWS_ENDPOINT_URL_{service.upper()}")
        or os.environ.get("AWS_ENDPOINT_URL")
        or _section(services, service).get("endpoint_url")
        or profile.get("endpoint_url", "")
    )


def has_proxy(address: Address) -> bool:
    if not any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ):
        return False  # which spares the import
    from urllib.request import getproxies, proxy_bypass

    return address.scheme in getproxies() and not proxy_bypass(address.authority)


@cache
def _partition(profile: str | None, region: str) -> str:
    if _is_standard_region(region):
        return "aws"
    from botocore.exceptions import UnknownRegionError

    try:
        return new_session(profile).get_partition_for_region(region)
    except UnknownRegionError:
        return "aws"


@cache
def _aws_endpoint(config: S3Config, region: str) -> Address:
    if _is_standard_region(region) and not (config.fips or config.dual_stack):
        return Address("https", f"s3.{region}.amazonaws.com", 443)
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    options = Config(  # type: ignore[call-arg]  # the stubs lack an option
        signature_version=UNSIGNED,  # so that it looks for no keys
        ignore_configured_endpoint_urls=True,
        s3={"addressing_style": "path", "us_east_1_regional_endpoint": "regional"},
        use_fips_endpoint=config.fips,
        use_dualstack_endpoint=config.dual_stack,
    )
    try:
        client: Any = new_session(config.profile).create_client("s3", region, config=options)
        # `client.meta.endpoint_url` follows older rules than requests do.
        url = client.generate_presigned_url("head_bucket", {"Bucket": "any"})
    except BotoCoreError as error:
        raise RequestError(f"AWS has no such S3 endpoint: {error}", "check the region") from None
    return _parse_endpoint(url)._replace(path="")


def _section(config: dict[str, Any], name: str) -> dict[str, str]:
    section = config.get(name)
    return section if isinstance(section, dict) else {}


def _read_profile(name: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The profile's settings, and the `services` section that it names."""
    named = name or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    if not named and not any(map(profiles.is_file, profiles.files())):
        return {}, {}
    if (plain := profiles.settings(name)) is not None:
        return plain, {}
    from botocore.exceptions import ConfigParseError, ProfileNotFound

    session = new_session(name)
    try:
        profile = session.get_scoped_config()
    except ProfileNotFound:
        known = ", ".join(session.available_profiles)
        raise RequestError(
            f"there is no AWS profile {session.profile!r}",
            f"choose one of {known}" if known else "create it with `aws configure`, or name no profile",
        ) from None
    except ConfigParseError as error:
        raise RequestError(
            f"the AWS settings in {error.kwargs['path']} cannot be parsed",
            "correct the file, and save it as UTF-8 with no byte-order mark",
        ) from None
    if "services" not in profile:
        return profile, {}
    if not (services := session.full_config.get("services", {}).get(str(profile["services"]))):
        raise RequestError(
            f"the AWS profile names the section [services {profile['services']}], which is missing",
            "add the section, or remove the profile's `services` line",
        )
    return profile, services


def _parse_endpoint(text: str) -> Address:
    try:
        parts = urlsplit(text.strip())
        host = (parts.hostname or "").encode("idna").decode()
        plain_path = re.fullmatch(r"[A-Za-z0-9/_.~-]*", parts.path) and not (parts.query or parts.fragment)
        if parts.scheme in DEFAULT_PORTS and _is_host(host) and plain_path and parts.port != 0:
            port = parts.port or DEFAULT_PORTS[parts.scheme]
            return Address(parts.scheme, host, port, parts.path.rstrip("/"))
    except ValueError:
        pass
    shown = without_credentials(text) if "://" in text and " " not in text else text.rpartition("@")[2]
    raise RequestError(
        f"the endpoint {shown.partition('?')[0]!r} is not a URL",
        "write it as https://host or http://host:port",
    )


def sign_in_of(connection: Connection) -> SignIn | None:
    """None where requests go unsigned."""
    if connection.unsigned:
        return None
    plain = SignIn(connection.profile, connection.timeout_s)
    if not connection.role_arn:
        return plain
    config, configured = resolve(connection), _configured_endpoint("sts", *_read_profile(connection.profile))
    # A store that is not Amazon's answers for STS itself, and its keys mean nothing to Amazon.
    own = config.endpoint if config.endpoint and not _is_amazons(config.endpoint.host) else None
    sts = _parse_endpoint(configured) if configured else own
    return SignIn(*plain[:2], connection.role_arn, connection.external_id, sts and sts.url, config.region)


class Keyring:
    """The keys that one command has found, so that it runs a process or asks for a code only once."""

    def __init__(self) -> None:
        self.may_read_stdin = True
        self._sources: dict[SignIn, KeySource] = {}

    async def grant(self, sign_in: SignIn, refused: Keys | None) -> Grant:
        return await in_thread(lambda: self.source(sign_in).grant(refused))

    def source(self, sign_in: SignIn) -> "KeySource":
        """For callers that may block."""
        from outhaul_core.storage.s3.chain import KeySource, RoleSource

        if sign_in.role_arn:
            base = self.source(SignIn(sign_in.profile, sign_in.timeout_s))
            return self._sources.setdefault(sign_in, RoleSource(sign_in, base))
        return self._sources.setdefault(sign_in, KeySource(sign_in, self.may_read_stdin))


_keyring: ContextVar[Keyring | None] = ContextVar("keyring", default=None)


def current_keyring() -> Keyring:
    return _keyring.get() or Keyring()


@contextlib.contextmanager
def sharing_keys(keyring: Keyring | None = None) -> Iterator[None]:
    """The stores that are made in the block have one keyring."""
    token = _keyring.set(keyring or Keyring())
    try:
        yield
    finally:
        _keyring.reset(token)


class Credentials:
    """Keys for one event loop, kept fresh off it and at no cost to a request."""

    def __init__(self, sign_in: SignIn | None, keyring: Keyring) -> None:
        self._sign_in, self._keyring = sign_in, keyring
        self._grant = Grant(None)
        self._renew_s = self._stale_s = math.inf
        self._fetching: asyncio.Task[None] | None = None

    def at_hand(self) -> Keys | None:
        """The present keys, with no waiting. None before the first, and where they may have expired."""
        if (now_s := time.monotonic()) > self._renew_s:
            self._start_fetching(None)
            if now_s > self._stale_s:  # as after an idle hour. Not every store would call them expired.
                return None
        return self._grant.keys

    async def replace(self, refused: Keys | None) -> Keys:
        """Keys other than those refused. All who wait for them share one search."""
        if self._fetching:
            await _bear_with(self._fetching)
        if self._grant.keys in (None, refused):
            await _bear_with(self._start_fetching(refused))
        keys, _, cause, hint = self._grant
        if keys and keys != refused:
            return keys
        if refused:
            cause = f"the credentials have expired and could not be refreshed: {cause}"
        raise NoReply("ExpiredToken" if refused else "NoCredentials", cause, Fault.UNREACHABLE, hint)

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    def _start_fetching(self, refused: Keys | None) -> asyncio.Task[None]:
        self._fetching = self._fetching or asyncio.create_task(self._fetch(refused))
        return self._fetching

    async def _fetch(self, refused: Keys | None) -> None:
        try:
            if not self._sign_in:
                self._grant = Grant(Keys("", ""))
            elif keys := _from_environment(self._sign_in) or (
                not refused and profiles.saved_keys(self._sign_in)
            ):
                self._grant = Grant(keys)
            else:
                self._grant = await self._keyring.grant(self._sign_in, refused)
        finally:
            self._fetching = None
        now_s, good_for_s = time.monotonic(), self._grant.good_for_s
        self._renew_s, self._stale_s = now_s + good_for_s / 4, now_s + good_for_s


async def _bear_with(search: asyncio.Task[None]) -> None:
    """The search has time limits of its own, and waiting for it is not the store's silence."""
    while not (await asyncio.wait([search], timeout=ALIVE_EVERY_S))[0]:
        progress.note()
    search.result()


def _from_environment(sign_in: SignIn) -> Keys | None:
    """The first link of the chain, without the cost of importing botocore."""
    access_key, secret_key = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
    token = os.environ.get("AWS_SECURITY_TOKEN") or os.environ.get("AWS_SESSION_TOKEN") or None
    if sign_in.profile or sign_in.role_arn or not (access_key and secret_key):
        return None
    return Keys(access_key, secret_key, token) if is_key(access_key + secret_key + (token or "")) else None
