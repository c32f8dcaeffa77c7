"""What a target gets besides its bytes, whatever its size and whichever engine copies it."""

import functools
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from outhaul_core import urls
from outhaul_core.request import WriteOptions
from outhaul_core.storage.store import REDIRECT, ObjectInfo, Properties
from outhaul_workers.execution.context import StepContext, plain_properties

# A lifecycle rule on the work bucket expires what carries these.
FUSION_TAGS = ("nextflow.io/temporary", "nextflow.io/metadata")

_ONLY_ON_S3 = ("expires", REDIRECT)
# Of a general bucket, a directory bucket and an Outpost.
_DEFAULT_CLASSES = ("STANDARD", "EXPRESS_ONEZONE", "OUTPOSTS")
_TEXT = (".bed", ".fa", ".fasta", ".fastq", ".fq", ".gff", ".gtf", ".log", ".sam", ".vcf")
_CONTENT_TYPES = dict.fromkeys(_TEXT, "text/plain") | {
    ".bgz": "application/gzip",
    ".bz2": "application/x-bzip2",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    # Never the inner type with a Content-Encoding, which a client would undo on download.
    ".gz": "application/gzip",
    ".js": "text/javascript",
    ".md": "text/markdown",
    ".mjs": "text/javascript",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".tgz": "application/gzip",
    ".ttf": "font/ttf",
    ".webp": "image/webp",
    ".woff": "font/woff",
    ".woff2": "font/woff2",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".xz": "application/x-xz",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".zst": "application/zstd",
}


async def wanted_for(step: StepContext, source: ObjectInfo) -> Properties:
    if urls.is_local(step.transfer.target):
        return _of_a_file(step.options.checksum_algorithm, source.entry.modified)
    tags = await step.source.tags(source.entry.url) if step.options.keep_source_tags else {}
    return spelled_out(step.options, source, tags, step.transfer.target)


@functools.lru_cache(maxsize=256)
def _of_a_file(checksum_algorithm: str | None, modified: str) -> Properties:
    seconds = int(datetime.fromisoformat(modified).timestamp())
    return Properties(checksum_algorithm=checksum_algorithm, modified_ns=seconds * 10**9)


def spelled_out(
    options: WriteOptions, source: ObjectInfo, source_tags: Mapping[str, str], target: str = ""
) -> Properties:
    """What a plain copy would give the target, for a write that carries nothing over."""
    headers = dict(source.headers)
    content_type = options.content_type
    if content_type == "auto":
        content_type = guess_content_type(source.entry.url)
    elif not content_type and urls.is_local(source.entry.url):  # a link may lead to a file with any name
        content_type = guess_content_type(source.entry.url) or guess_content_type(target)
    if content_type:
        headers["content-type"] = content_type
    kept = {key: value for key, value in source_tags.items() if key not in FUSION_TAGS}
    return replace(
        plain_properties(options), headers=headers, metadata=source.metadata, tags=kept | options.tags
    )


def as_another_uploaded(wanted: Properties, target: ObjectInfo, options: WriteOptions) -> Properties:
    """A file has no content type or metadata of its own. Another tool's are not worth sending it again."""
    return replace(wanted, headers=wanted.headers if options.content_type else {}, metadata=target.metadata)


def has_all(target: ObjectInfo, tags: Mapping[str, str] | None, wanted: Properties) -> bool:
    """Whether a target has all that was asked for, whatever its bucket has added. `tags` may be unknown."""
    if urls.is_local(target.entry.url):
        return True
    headers, wanted_headers = _headers_to_compare(target, wanted)
    tags = wanted.tags if tags is None else tags
    return (
        wanted_headers.items() <= headers.items()
        and (wanted.metadata or {}).items() <= target.metadata.items()
        and wanted.tags.items() <= tags.items()
        and (not wanted.storage_class or wanted.storage_class.upper() == _class_of(target))
        and _is_encrypted_right(target, wanted)
        # No bucket adds these: one changes what the bytes mean, and the others how long they last.
        and headers.get("content-encoding") == wanted_headers.get("content-encoding")
        and not any(key in tags and key not in wanted.tags for key in FUSION_TAGS)
    )


def looks_right(
    target: ObjectInfo, tags: Mapping[str, str], wanted: Properties, is_on_amazon: bool = False
) -> bool:
    """Whether a target has all that was asked for, and nothing else that another copy would take away."""
    if urls.is_local(target.entry.url):
        return True
    headers, wanted_headers = _headers_to_compare(target, wanted)
    # Only Amazon's defaults are known. Elsewhere a bucket can have its own class and Cache-Control.
    extra_headers = headers.keys() - wanted_headers.keys() - (set() if is_on_amazon else {"cache-control"})
    has_chosen_class = is_on_amazon and _class_of(target) not in _DEFAULT_CLASSES
    return (
        has_all(target, tags, wanted)
        and not extra_headers
        and len(target.metadata) == len(wanted.metadata or {})
        and len(tags) == len(wanted.tags)
        and bool(wanted.storage_class or not has_chosen_class)
    )


def _class_of(target: ObjectInfo) -> str:
    """S3 names every class but one."""
    unnamed = "STANDARD" if urls.scheme(target.entry.url) == "s3" else ""
    return (target.storage_class or unnamed).upper()


def _headers_to_compare(target: ObjectInfo, wanted: Properties) -> tuple[dict[str, str], dict[str, str]]:
    """The target's and the wanted, without the differences that a store makes by itself."""
    headers, wanted_headers = dict(target.headers), dict(wanted.headers or {})
    given, asked = headers.pop("content-type", ""), wanted_headers.pop("content-type", None)
    if asked and not _is_type(given, asked):  # every store has a default
        headers["content-type"], wanted_headers["content-type"] = given, asked
    if urls.scheme(target.entry.url) != "s3":
        wanted_headers = {name: value for name, value in wanted_headers.items() if name not in _ONLY_ON_S3}
    return headers, wanted_headers


def _is_type(given: str, asked: str) -> bool:
    """A store may change the case and the spacing, add a charset, or use its own name for plain bytes."""
    ours, theirs = (
        re.sub(r'[\s"]', "", each.lower()).replace("binary/octet", "application/octet")
        for each in (asked, given)
    )
    return ours == theirs or ("charset=" not in ours and ours == re.sub(r";charset=[^;]*", "", theirs))


def is_protected_right(target: ObjectInfo, wanted: Properties) -> bool:
    """Whether the target's HEAD shows the encryption, checksum and ACL wanted. No HEAD shows an ACL."""
    return (
        wanted.acl is None
        and _is_encrypted_right(target, wanted)
        and not _is_alias(wanted.sse_kms_key_id)
        and wanted.checksum_algorithm in (None, (target.checksum or "").partition(":")[0])
    )


def _is_encrypted_right(target: ObjectInfo, wanted: Properties) -> bool:
    """As far as a HEAD shows: S3 names a key by its ARN, whatever alias it was asked for by."""
    key = "" if _is_alias(wanted.sse_kms_key_id) else wanted.sse_kms_key_id or ""
    return wanted.sse in (None, target.sse) and (target.sse_kms_key_id or "").endswith(key)


def _is_alias(key: str | None) -> bool:
    return "alias/" in (key or "")


def guess_content_type(url: str) -> str | None:
    return _content_types().get(posixpath.splitext(url)[1].lower())


@functools.cache
def _content_types() -> dict[str, str]:
    import mimetypes

    # Python's own table and not the machine's, so that every worker guesses alike.
    return mimetypes.MimeTypes().types_map[True] | _CONTENT_TYPES
