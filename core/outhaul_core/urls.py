"""Canonical URLs: `s3://bucket/key`, `gs://bucket/key`, `az://container/key`, or an absolute local path.

They are plain text, since a million may pass through a run. A key is literal and is never quoted or tidied.
"""

import os
import re

from outhaul_core.errors import RequestError

SCHEMES = ("s3", "gs", "az")
MAX_KEY_BYTES = 1024
MAX_PATH_CHARS = 4096
LIST_OF_LINKS = ".fusion.symlinks"  # names those objects in its folder that are Fusion's links
MAX_LIST_BYTES = 64 << 20  # of such a list

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(/+)")
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
# Other stores take more than Amazon does, and Ceph puts a tenant first, which may be empty.
_S3_BUCKET = re.compile(r"((?!arn:)[\w-]{0,255}[:$])?(?!\.+$)[\w.-]{1,255}", re.ASCII)
_HOST_AND_PORT = re.compile(r"[^/@]*:\d{1,5}(/|$)")
# A secret may hold a slash, and its start then reads as a tenant's bucket. It shows by its key's form, or by
# a bare name after the @, where a file's name or an address would have a dot.
_KEY_AND_SECRET = re.compile(
    r"[A-Z0-9]{16,}:.*@|[^/:]*:([A-Za-z0-9/+=]{32,}@|[^@]*@[\w-]+(/|$)|[^@]*@[\w.-]+:\d)"
)
_HAS_TENANT = re.compile(r"s3://(?!arn:)[^/]*[:$]")
_ACCESS_POINT = re.compile(r"arn:[a-z-]+:s3:[a-z0-9-]*:\d{12}:accesspoint[/:]([a-z0-9.-]+)(?![^/])")
_FUSION_PATH = re.compile(rf"/fusion/({'|'.join(SCHEMES)})/")
_URL_TAIL = re.compile(r"(?<=:/)(/*)(\S+)")
# Nearly every URL is of this form, which is canonical as it stands.
_PLAIN_REMOTE = re.compile(rf"(?:{'|'.join(SCHEMES)})://{_BUCKET.pattern}/[ -~]{{0,{MAX_KEY_BYTES}}}")
# Taken as a relative path, a mistyped URL would send results to a folder on this machine.
_MISTYPED = re.compile(
    r"(?!\.{0,2}/|~)(.*://|\W*(s3|gs|az)(:|;?//)|[a-z]:\\|\\\\|[\s'\"‘“]+/)", re.IGNORECASE
)


def is_local(url: str) -> bool:
    return url[0] == "/"


def scheme(url: str) -> str:
    return "file" if url[0] == "/" else url[:2]


def split(url: str) -> tuple[str, str]:
    """The bucket and the key of a URL on an object store."""
    bucket, _, key = url[5:].partition("/")
    return bucket, key


def root(url: str) -> str:
    """The URL of the bucket, or of the file system, with its slash."""
    return "/" if url[0] == "/" else url[: url.index("/", 5) + 1]


def folder(url: str) -> str:
    """All up to the last slash, and that slash."""
    return url[: url.rindex("/") + 1]


def name(url: str) -> str:
    return url[url.rindex("/") + 1 :]


def as_folder(url: str) -> str:
    return url if url.endswith("/") else url + "/"


def is_in_a_bucket(url: str) -> bool:
    """Unlike `not is_local`, it takes any text, and is false of a relative path."""
    return url.startswith(("s3://", "gs://", "az://"))


def is_within(url: str, outer: str) -> bool:
    """Whether `url` is `outer` or lies under it. `qc2/a` does not lie under `qc`."""
    return url == outer or url.startswith(as_folder(outer))


def with_parents(path: str) -> list[str]:
    """`a/b/c`, `a/b` and `a`."""
    paths = []
    while path:
        paths.append(path)
        path = path.rpartition("/")[0]
    return paths


def unmounted(path: str) -> str:
    """`/fusion/s3/bucket/key` as `s3://bucket/key`. Any other text is left as it is."""
    found = _FUSION_PATH.match(path)
    return f"{found[1]}://{path[found.end() :]}" if found else path


def without_credentials(text: str) -> str:
    """`text` with the user and password of any URL in it hidden."""

    def hide(found: re.Match[str]) -> str:
        _, at, rest = found[2].rpartition("@")
        return f"{found[1]}***@{rest}" if at else found[0]

    return _URL_TAIL.sub(hide, text)


def parse(typed: str | os.PathLike[str]) -> str:
    """The canonical form of what a user typed. A final slash is kept, and a bare bucket gains one."""
    text = os.fspath(typed)
    if _PLAIN_REMOTE.fullmatch(text):
        return text
    if len(text) > MAX_PATH_CHARS:
        raise RequestError(f"the path {_quoted(text)} is over {MAX_PATH_CHARS:,} characters", "shorten it")
    if not text.strip():
        raise RequestError("a path is empty", "give a URL such as s3://bucket/key, or a local path")
    if "\0" in text or not is_text(text):
        raise RequestError(
            f"{_quoted(text)} holds a NUL or bytes that are not UTF-8", "rename it, or retype it"
        )
    if fusion := _FUSION_PATH.match(text):
        return _parse_remote(fusion[1], text[fusion.end() :], text)
    if not (found := _SCHEME.match(text.lstrip())):
        if _MISTYPED.match(text):
            raise RequestError(
                f"{_quoted(text)} is neither a URL nor a path on this machine",
                "write s3://bucket/key or /folder/file with nothing before it, or begin a local name with ./",
            )
        return _parse_local(text)
    kind = found[1].lower()
    if kind == "file" and len(found[2]) != 2 and found.string == text:
        return _parse_local("/" + text[found.end() :])
    if kind not in SCHEMES:
        raise RequestError(
            f"{_quoted(text)} is not a URL that outhaul can reach",
            "use s3://, gs://, az://, /fusion/s3/ or a local path",
        )
    if found[2] != "//" or found.string != text:
        raise RequestError(f"{_quoted(text)} is not a URL", f"write it as {kind}://bucket/key")
    return _parse_remote(kind, text[found.end() :], text)


def parse_target(typed: str | os.PathLike[str]) -> str:
    """Like `parse`, but with `.` segments and doubled slashes tidied, as publishDir does."""
    url = parse(typed)
    if is_local(url) or ("/." not in url and url.find("//", 5) < 0):
        return url
    *folders, last = split(url)[1].split("/")
    if ".." in (*folders, last):
        raise RequestError(f"the target {url!r} holds a '..' segment", "write the key out in full")
    kept = [segment for segment in folders if segment not in ("", ".")]
    return root(url) + "/".join([*kept, "" if last == "." else last])


def is_text(path: str) -> bool:
    """False for a file name whose bytes are not UTF-8."""
    try:
        path.encode()
    except UnicodeEncodeError:
        return False
    return True


def key_is_too_long(url: str) -> bool:
    return len(url) > MAX_KEY_BYTES // 4 and not is_local(url) and len(split(url)[1].encode()) > MAX_KEY_BYTES


def _quoted(text: str) -> str:
    """For a message: short, on one line, and without a password or a signed query."""
    start, end = text.find(":/") + 2, text.rfind("@")
    if 1 < start < end:  # all of it is one URL, so a password may hold spaces
        text = text[:start] + "".join(text[start:end].split()) + text[end:]
    safe = without_credentials(text).partition("?")[0]
    return repr(safe if len(safe) <= 200 else safe[:200] + "…")


def _parse_remote(kind: str, rest: str, text: str) -> str:
    if kind == "s3" and (arn := _ACCESS_POINT.match(rest)):
        # S3 takes a colon for the ARN's slash, which keeps the first slash as the start of the key.
        bucket, key = f"{rest[: arn.start(1) - 1]}:{arn[1]}", rest[arn.end() + 1 :]
    else:
        bucket, _, key = rest.partition("/")
        if why := _why_no_bucket(kind, bucket, rest):
            raise RequestError(
                f"{_quoted(text)} does not name a bucket", f"write it as {kind}://bucket/key; {why}"
            )
    url = f"{kind}://{bucket}/{key}"
    if key_is_too_long(url):
        raise RequestError(f"the key of {_quoted(url)} is over {MAX_KEY_BYTES:,} bytes", "shorten it")
    return url


def _why_no_bucket(kind: str, bucket: str, rest: str) -> str | None:
    if kind == "s3" and ("@" in bucket or _KEY_AND_SECRET.match(rest)):
        return "keys go in the environment or a --profile"
    if kind == "s3" and _HOST_AND_PORT.match(rest):
        return "a host and its port go in --endpoint-url"
    is_name = (_S3_BUCKET if kind == "s3" else _BUCKET).fullmatch(bucket)
    return None if is_name else "a bucket's name has letters, digits, dots and hyphens"


def _parse_local(text: str) -> str:
    # Links in the folders above are resolved, so that one file has one name. The last segment may be a link.
    path = os.path.expanduser(text)
    above, last = os.path.split(path)
    is_folder = last in ("", ".", "..")
    path = as_folder(os.path.realpath(path)) if is_folder else os.path.join(os.path.realpath(above), last)
    return parse(path) if _FUSION_PATH.match(path) else path


def has_tenant(url: str) -> bool:
    """As in `s3://tenant:bucket/key`, which Amazon has no use for."""
    return _HAS_TENANT.match(url) is not None


def is_directory_bucket(bucket: str) -> bool:
    return bucket.endswith(("--x-s3", "--xa-s3"))


def is_access_point(bucket: str) -> bool:
    """Named by its ARN, or by an alias that has hosts of its own. A plain alias works as any bucket."""
    return bucket.startswith("arn:") or bucket.endswith("--op-s3")
