"""URLs: a result is canonical and names what was typed; a refusal is one line, with no password."""

from outhaul_core import urls
from outhaul_core.errors import RequestError

SEEDS = [
    b"s3://bucket/a/./b//c.txt",
    "gs://bucket/Zoë/".encode(),
    b"/fusion/s3/bucket/key",
    b"file:///data/x",
    b"~/results/../a",
    b"s3://arn:aws:s3:eu-west-1:123456789012:accesspoint/point/key",
    b"https://host/a?b=c",
]
TOKENS = [b"s3://", b"az://", b"file:/", b"/fusion/gs/", b"/../", b"/./", b"//", b"@", b"~", b"\n", b"S3:"]
PASSWORD = "hunter2hunter2"


def check(data):
    text = data.decode(errors="surrogateescape")
    for parse in urls.parse, urls.parse_target:
        try:
            url = parse(text)
        except RequestError as error:
            assert str(error).isprintable()
            continue
        assert urls.is_text(url) and "\0" not in url and not urls.key_is_too_long(url)
        assert urls.folder(url) + urls.name(url) == url and urls.is_within(url, urls.root(url))
        if len(url) <= urls.MAX_PATH_CHARS:
            assert parse(url) == url, "one file has two names"
        if not urls.is_local(url):
            _check_remote(text, url, is_tidied=parse is urls.parse_target)
    if "/" not in text and text.isprintable():
        _check_password_is_hidden(text[:40])


def _check_remote(text, url, is_tidied):
    bucket, key = urls.split(url)
    assert url == f"{urls.scheme(url)}://{bucket}/{key}" and urls.scheme(url) in urls.SCHEMES
    if is_tidied:
        assert not {".", ".."} & set(key.split("/")) and "//" not in "/" + key
    elif text.startswith((url[:5], f"/fusion/{url[:2]}/")):  # else it is a local path into a Fusion mount
        assert text.endswith(key)
        assert not key or text.removesuffix(key).endswith("/"), "the key was cut out of another name"


def _check_password_is_hidden(part):
    for typed in (f"s3://user:{PASSWORD}{part}@bucket/key", f"ftp://user:{part}{PASSWORD}@host/key"):
        try:
            urls.parse(typed)
        except RequestError as error:
            assert PASSWORD not in str(error)
        else:
            raise AssertionError("a URL with a password was accepted")
