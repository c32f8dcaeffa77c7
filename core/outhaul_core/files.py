"""Blocking access to manifests, traces, work directories and records, wherever they are kept.

Published files never come this way: they go through a `Store`.
"""

import errno
import io
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from typing import IO, Any

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError
from outhaul_core.extras import require_extra
from outhaul_core.storage.store import Connection

_CLIENT_PACKAGES = ("aiobotocore", "aiohttp", "azure", "boto3", "botocore", "gcsfs", "google", "urllib3")
_QUERY = re.compile(r"(https?://[^\s?]*)\?\S+|\bsig=[^\s&;]+")


class NoSuchFileError(RequestError):
    """The file is not there, which some readers expect."""


def filesystem(url: str | os.PathLike[str], connection: Connection | None = None) -> tuple[Any, str]:
    """The fsspec file system that holds `url`, and the literal path on it. Use it inside `explained`."""
    url = urls.parse(url)
    if urls.is_local(url):
        from fsspec.implementations.local import LocalFileSystem

        return LocalFileSystem(), url
    with explained(url):
        match urls.scheme(url):
            case "s3":
                return _s3_filesystem(connection or Connection()), url[5:]
            case "gs":
                return _google_filesystem(), url[5:]
            case _:
                return _azure_filesystem(), url[5:]


@contextmanager
def open_url(
    url: str | os.PathLike[str], mode: str = "rb", connection: Connection | None = None
) -> Iterator[IO[Any]]:
    """Open a file in mode rb, wb, r or w. Text is UTF-8, and its line ends are left alone.

    A written file appears whole when the block ends, and not at all if the block raises.
    """
    if mode not in ("rb", "wb", "r", "w"):
        raise ValueError(f"the mode must be rb, wb, r or w, not {mode!r}")
    # A pipe such as /dev/fd/63 or /dev/stdout is known only by the name that it was given.
    url = os.fspath(url) if os.fspath(url).startswith("/dev/") else urls.parse(url)
    if url.endswith("/"):
        raise RequestError(f"{url} is a folder", "name a file in it")
    verb, opener = ("read", _reader) if mode[0] == "r" else ("write", _writer)
    with explained(url, verb), opener(url, connection or Connection()) as file:
        if "b" in mode:
            yield file
        else:
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            yield text
            if not text.closed:
                text.detach()


@contextmanager
def explained(url: str, verb: str = "read") -> Iterator[None]:
    """Turn what file systems and cloud clients raise into a cause and a cure."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENT_PACKAGES:
            raise _explain(error, url, verb) from error
        raise


def without_secrets(text: str) -> str:
    """The first line of a client's message, less passwords and the query strings that carry signatures."""
    return _QUERY.sub(lambda found: found[1] or "sig=***", urls.without_credentials(text)).partition("\n")[0]


def _explain(error: Exception, url: str, verb: str) -> OuthaulError:
    if urls.is_local(url):
        cause = getattr(error, "strerror", None) or str(error)
        message = f"cannot {verb} {url}: {cause.lower()}"
        if isinstance(error, FileNotFoundError | NotADirectoryError) and verb == "read":
            return NoSuchFileError(f"{url} does not exist", "check the path")
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return UnreachableError(message, "free some space")
        return RequestError(message, "check the path and its permissions")
    # s3fs keeps botocore's error, which tells a missing key from a missing bucket, as the cause.
    reply = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
    missing = isinstance(error, FileNotFoundError) or code in ("404", "NoSuchKey", "NoSuchBucket")
    if code == "NoSuchBucket" or (missing and verb != "read"):
        return UnreachableError(f"the bucket {urls.root(url)} does not exist", "check its name")
    if missing:
        return NoSuchFileError(f"{url} does not exist", "check the bucket and the key")
    return UnreachableError(
        f"cannot {verb} {url}: {without_secrets(str(error)) or type(error).__name__}",
        "check the credentials, their permissions and the endpoint",
    )


def _reader(url: str, connection: Connection) -> AbstractContextManager[IO[bytes]]:
    if urls.is_local(url):
        return open(url, "rb")
    if _needs_boto3(url):
        return _download(url, connection)
    fs, path = filesystem(url, connection)
    file: IO[bytes] = fs.open(path, "rb", compression=None)
    if file.details["type"] == "directory":  # type: ignore[attr-defined]
        raise RequestError(f"{url} is a folder", "name a file in it")
    return file


@contextmanager
def _download(url: str, connection: Connection) -> Iterator[IO[bytes]]:
    bucket, key = urls.split(url)
    with tempfile.TemporaryFile() as file:
        reply = _boto3_client(connection).get_object(Bucket=bucket, Key=key, **_s3_arguments(connection))
        file.writelines(reply["Body"].iter_chunks(1 << 20))
        file.seek(0)
        yield file


def _writer(url: str, connection: Connection) -> AbstractContextManager[IO[bytes]]:
    if not urls.is_local(url):
        return _upload(url, connection)
    if url.startswith("/dev/") or (os.path.exists(url) and not os.path.isfile(url)):
        return open(url, "wb")
    return _replace(os.path.realpath(url))


@contextmanager
def _replace(path: str) -> Iterator[IO[bytes]]:
    os.makedirs(urls.folder(path), exist_ok=True)
    draft = f"{urls.folder(path)}.outhaul-{secrets.token_hex(8)}.draft"
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, os.stat(path).st_mode & 0o777)
            yield file
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


@contextmanager
def _upload(url: str, connection: Connection) -> Iterator[IO[bytes]]:
    # Through a local draft, since fsspec's own files commit what they hold even after an error.
    with tempfile.TemporaryDirectory(prefix="outhaul-") as folder:
        draft = os.path.join(folder, "draft")
        with open(draft, "wb") as file:
            yield file
        if _needs_boto3(url):
            _boto3_client(connection).upload_file(
                draft, *urls.split(url), ExtraArgs=_s3_arguments(connection)
            )
        else:
            fs, path = filesystem(url, connection)
            fs.put_file(draft, path)


def _needs_boto3(url: str) -> bool:
    return urls.scheme(url) == "s3" and find_spec("s3fs") is None


def _boto3_client(connection: Connection) -> Any:
    import boto3
    from botocore.config import Config

    session = boto3.Session(profile_name=connection.profile, region_name=connection.region)
    config = Config(connect_timeout=connection.timeout_s, read_timeout=connection.timeout_s)
    return session.client("s3", endpoint_url=connection.endpoint_url, config=config)


def _s3_arguments(connection: Connection) -> dict[str, str]:
    payer = {"RequestPayer": "requester"} if connection.request_payer else {}
    owner = connection.expected_bucket_owner
    return payer | ({"ExpectedBucketOwner": owner} if owner else {})


def _s3_filesystem(connection: Connection) -> Any:
    return _literal(require_extra("s3fs", "s3fs", "reading folders on s3://").S3FileSystem)(
        endpoint_url=connection.endpoint_url,
        profile=connection.profile,
        client_kwargs={"region_name": connection.region} if connection.region else {},
        config_kwargs={"connect_timeout": connection.timeout_s, "read_timeout": connection.timeout_s},
        s3_additional_kwargs=_s3_arguments(connection),
        requester_pays=connection.request_payer,
        use_listings_cache=False,
        skip_instance_cache=True,
    )


def _google_filesystem() -> Any:
    return require_extra("google", "gcsfs.core", "gs://").GCSFileSystem(
        token="anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None,
        use_listings_cache=False,
        cache_timeout=0,
        skip_instance_cache=True,
    )


def _azure_filesystem() -> Any:
    adlfs = require_extra("azure", "adlfs", "az://")
    try:
        return _literal(adlfs.AzureBlobFileSystem)(use_listings_cache=False, skip_instance_cache=True)
    except ValueError as error:
        raise UnreachableError(
            "no usable Azure storage account is named",
            "set AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT_NAME",
        ) from error


@cache
def _literal(base: Any) -> Any:
    """`base`, without its reading of `?` and `#` in a path as a version or a fragment."""

    class LiteralFileSystem(base):  # type: ignore[misc]
        @classmethod
        def _strip_protocol(cls, path: Any) -> Any:
            if isinstance(path, list):
                return [cls._strip_protocol(each) for each in path]
            return re.sub(r"^(s3|az|abfs)://", "", path).strip("/")

        def split_path(self, path: str, *_: Any, **__: Any) -> tuple[str, str, None]:
            bucket, _slash, key = self._strip_protocol(path).partition("/")
            return bucket, key and key + path[len(path.rstrip("/")) :], None

    return LiteralFileSystem
