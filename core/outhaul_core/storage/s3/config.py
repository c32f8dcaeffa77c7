"""Where S3 is and how to address it, by the AWS SDK's rules.

Importing botocore's session takes longer than all the rest of a one-file run, so it is imported only when
there is a profile to read. The tests hold these rules equal to those of a real boto3 client.
"""

import importlib.util
import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from outhaul_core.errors import RequestError
from outhaul_core.storage.store import Connection
from outhaul_core.urls import without_credentials

if TYPE_CHECKING:
    from botocore.session import Session

DEFAULT_REGION = "us-east-1"
DEFAULT_PORTS = {"http": 80, "https": 443}

is_region = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}").fullmatch
_is_host = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|[0-9a-f:.]+").fullmatch
_is_host_label = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]").fullmatch
_is_ip_address = re.compile(r"[0-9.]+|.*:.*").fullmatch

# How a region's name starts, its partition, and that partition's domain.
_PARTITIONS = (
    ("cn-", "aws-cn", "amazonaws.com.cn"),
    ("us-gov-", "aws-us-gov", "amazonaws.com"),
    ("us-iso-", "aws-iso", "c2s.ic.gov"),
    ("us-isob-", "aws-iso-b", "sc2s.sgov.gov"),
    ("eu-isoe-", "aws-iso-e", "cloud.adc-e.uk"),
    ("us-isof-", "aws-iso-f", "csp.hci.ic.gov"),
    ("eusc-", "aws-eusc", "amazonaws.eu"),
    ("", "aws", "amazonaws.com"),
)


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


class Settings(NamedTuple):
    endpoint: Address | None  # None for AWS itself
    region: str  # the first guess for every bucket
    ca_bundle: str | None
    addressing_style: str
    fips: bool
    dual_stack: bool

    @property
    def identity(self) -> str:
        return self.endpoint.url if self.endpoint else _partition(self.region)[0]

    def address(self, bucket: str, region: str) -> Address:
        """Where the keys of a bucket are."""
        if self.endpoint:
            base = self.endpoint
            in_host = self.addressing_style == "virtual" and not _is_ip_address(base.host)
        else:
            service = "s3" + "-fips" * self.fips + ".dualstack" * self.dual_stack
            base = Address("https", f"{service}.{region}.{_partition(region)[1]}", 443)
            in_host = self.addressing_style != "path"
        # A name with a dot would not match the wildcard certificate.
        if in_host and _is_host_label(bucket):
            return base._replace(host=f"{bucket}.{base.host}")
        return base._replace(path=f"{base.path}/{bucket}")

    def trusted_certificates(self) -> str:
        """The file of authorities that botocore would trust."""
        if self.ca_bundle:
            return self.ca_bundle
        if importlib.util.find_spec("certifi"):
            return str(importlib.import_module("certifi").where())
        import botocore

        return os.path.join(os.path.dirname(botocore.__file__), "cacert.pem")


def new_session(profile: str | None) -> "Session":
    from botocore.session import Session

    return Session(profile=profile)


def resolve(connection: Connection) -> Settings:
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
    return Settings(
        endpoint=_parse_endpoint(str(endpoint)) if endpoint else None,
        region=DEFAULT_REGION if region == "aws-global" else region,
        ca_bundle=setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or None,
        addressing_style=s3.get("addressing_style", "auto"),
        fips=is_on("use_fips_endpoint"),
        dual_stack=is_on("use_dualstack_endpoint"),
    )


def proxies_for(url: str) -> dict[str, str]:
    """The environment's proxy for `url`, by scheme. Empty if none applies."""
    if not any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ):
        return {}
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return {parts.scheme: proxy} if proxy and not proxy_bypass(parts.netloc) else {}


def _partition(region: str) -> tuple[str, str]:
    return next((name, domain) for start, name, domain in _PARTITIONS if region.startswith(start))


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
            return Address(
                parts.scheme, host, parts.port or DEFAULT_PORTS[parts.scheme], parts.path.rstrip("/")
            )
    except ValueError:
        pass
    shown = without_credentials(text) if "://" in text and " " not in text else text.rpartition("@")[2]
    raise RequestError(
        f"the endpoint {shown.partition('?')[0]!r} is not a URL",
        "write it as https://host or http://host:port",
    )
