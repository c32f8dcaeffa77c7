"""Where S3 is, and the keys to reach it with, from the AWS SDK's settings.

Importing botocore's session takes 0.2 s and making a client 0.15 s more, so the usual cases do without them.
The tests hold those shortcuts equal to a real boto3 client.
"""

import asyncio
import math
import os
import re
import time
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from outhaul_core.errors import Fault, RequestError
from outhaul_core.storage.s3.errors import NoReply
from outhaul_core.storage.store import Connection
from outhaul_core.threads import in_thread
from outhaul_core.urls import without_credentials

if TYPE_CHECKING:
    import botocore.credentials
    from botocore.session import Session

DEFAULT_REGION = "us-east-1"
DEFAULT_PORTS = {"http": 80, "https": 443}

is_region = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}").fullmatch
_is_host = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|[0-9a-f:.]+").fullmatch
_is_host_label = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]").fullmatch
_is_ip_address = re.compile(r"[0-9.]+|.*:.*").fullmatch
_is_standard_region = re.compile(r"(us|eu|ap|sa|ca|me|af|il|mx)-[a-z]+-[0-9]+").fullmatch

# botocore renews keys 15 minutes before they expire, so asking it each minute is early enough.
REFRESH_EVERY_S = 60.0
# How long a search that brought nothing new is believed, lest every file of a job repeat it.
FRUITLESS_FOR_S = 2.0


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None = None

    def __repr__(self) -> str:
        return "Keys(***)"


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
        return base._replace(path=f"{base.path}/{bucket}")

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

    endpoint = connection.endpoint_url
    if not endpoint and not is_on("ignore_configured_endpoint_urls"):
        endpoint = (
            os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL")
            or _section(services, "s3").get("endpoint_url")
            or profile.get("endpoint_url")
        )
    # botocore alone among AWS's tools overlooks AWS_REGION, which Batch and ECS set.
    region = connection.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = str(region or profile.get("region") or DEFAULT_REGION).strip()
    if not is_region(region):
        raise RequestError(f"{region!r} is not a region", "give a name such as eu-west-1")
    return S3Config(
        profile=connection.profile,
        endpoint=_parse_endpoint(str(endpoint)) if endpoint else None,
        region=DEFAULT_REGION if region == "aws-global" else region,
        ca_bundle=setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or None,
        addressing_style=s3.get("addressing_style", "auto"),
        fips=is_on("use_fips_endpoint"),
        dual_stack=is_on("use_dualstack_endpoint"),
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
    files = (
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    )
    named = name or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    if not named and not any(os.path.isfile(os.path.expanduser(os.path.expandvars(file))) for file in files):
        return {}, {}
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


class Credentials:
    """Keys from botocore's chain, kept fresh off the event loop and at no cost to a request."""

    def __init__(self, profile: str | None) -> None:
        self._profile = profile
        self._source: botocore.credentials.Credentials | None = None
        self._keys: Keys | None = None
        self._failure = "no AWS credentials were found"
        self._next_refresh = math.inf
        self._next_search = 0.0
        self._fetching: asyncio.Task[None] | None = None

    def at_hand(self) -> Keys | None:
        """The present keys, with no waiting. None until `replace` has found the first."""
        if time.monotonic() > self._next_refresh and not self._fetching:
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
            self._keys = _checked(self._from_environment() or await in_thread(self._from_chain, anew))
            self._failure = "their source gives the same keys again"
        except Exception as error:  # a provider may raise anything; the keys at hand may yet serve
            self._failure = _cause(error)
        self._fetching = None
        if self._source:
            self._next_refresh = time.monotonic() + REFRESH_EVERY_S
        if anew and self._keys == before:
            self._next_search = time.monotonic() + FRUITLESS_FOR_S

    def _from_environment(self) -> Keys | None:
        """The first link of the chain, without the cost of importing botocore."""
        access_key, secret_key = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
        if self._profile or not access_key or not secret_key:
            return None
        token = os.environ.get("AWS_SECURITY_TOKEN") or os.environ.get("AWS_SESSION_TOKEN")
        return Keys(access_key, secret_key, token)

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
