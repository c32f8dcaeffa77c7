"""Operations on single objects: read, write, copy, tag and delete."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from email.utils import format_datetime

from benchmarks.standin import content, rules
from benchmarks.standin.buckets import (
    DEFAULT_CHECKSUM,
    MAX_REQUEST_BYTES,
    MIN_PART_BYTES,
    PAGE_ENTRIES,
    Account,
    Bucket,
    Checksum,
    Stored,
)
from benchmarks.standin.messages import Reply, Request, S3Error, document, elements

_RANGE = re.compile(r"bytes=(\d*)-(\d*)")
_SELF_COPY_CHANGES = ("x-amz-storage-class", rules.SSE, "x-amz-checksum-algorithm")


def head_object(account: Account, bucket: Bucket, request: Request) -> Reply:
    """HeadObject, and GetObject, which differs only in its body."""
    stored = bucket.get(request.key, request.query.get("versionId", ""))
    asked, is_get = request.headers, request.method == "GET"
    if "if-match" in asked and not rules.matches(asked["if-match"], stored):
        raise rules.precondition_failed("If-Match")
    if "if-none-match" in asked and rules.matches(asked["if-none-match"], stored):
        raise S3Error("NotModified")
    if is_get and stored.traits.archived:
        raise S3Error("InvalidObjectState", "The operation is not valid for the object's storage class")
    status, headers = 200, _describe(stored)
    start, length = 0, stored.size
    span = _byte_range(asked.get("range", ""), stored.size)
    if "partNumber" in request.query:
        span = _part_range(request, stored)
        headers += f"x-amz-mp-parts-count: {len(stored.part_sizes)}\r\n" if stored.part_sizes else ""
    if span:
        status, (start, length) = 206, span
        headers += f"Content-Range: bytes {start}-{start + length - 1}/{stored.size}\r\n"
    elif asked.get("x-amz-checksum-mode") == "ENABLED" and (checksum := stored.read_checksum()):
        # A client checks a download against its checksum, so a GET gives only true ones.
        true = checksum.algorithm in content.TRUE_ALGORITHMS and content.is_hashed(stored.content)
        if true or not is_get:
            headers += f"{rules.checksum_header(checksum)}x-amz-checksum-type: {checksum.type}\r\n"
    body = content.read(content.cut(stored.content, start, length)) if is_get else b""
    return Reply(status, headers, body, length)


def _describe(stored: Stored) -> str:
    traits = stored.traits
    fields = {
        "ETag": f'"{stored.etag}"',
        "Last-Modified": format_datetime(datetime.fromisoformat(stored.modified), usegmt=True),
        "Accept-Ranges": "bytes",
        "content-type": "binary/octet-stream",
        **traits.headers,
        **{rules.META + name: value for name, value in traits.metadata.items()},
    }
    if traits.tags:
        fields["x-amz-tagging-count"] = str(len(traits.tags))
    if traits.storage_class != "STANDARD":
        fields["x-amz-storage-class"] = traits.storage_class
    if traits.archive_status:
        fields["x-amz-archive-status"] = traits.archive_status
    if traits.restored:
        fields["x-amz-restore"] = 'ongoing-request="false"'
    return "".join(f"{name}: {value}\r\n" for name, value in fields.items()) + rules.storage_headers(stored)


def _byte_range(header: str, size: int) -> tuple[int, int] | None:
    """The start and length that a GET asks for. As in HTTP, a malformed range means the whole object."""
    match = _RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if first and last and int(last) < int(first):
        return None
    start = int(first) if first else max(0, size - int(last))
    end = min(size, int(last) + 1) if first and last else size
    if start >= end:
        raise S3Error("InvalidRange", "The requested range is not satisfiable")
    return start, end - start


def _part_range(request: Request, stored: Stored) -> tuple[int, int] | None:
    """An object that was written whole is its own first part."""
    number, sizes = request.number("partNumber", 0), stored.part_sizes or (stored.size,)
    if "range" in request.headers:
        raise S3Error("InvalidRequest", "Cannot specify both Range header and partNumber query parameter")
    if not 1 <= number <= len(sizes):
        raise S3Error("InvalidPartNumber", "The requested partnumber is not satisfiable", 416)
    return (sum(sizes[: number - 1]), sizes[number - 1]) if stored.size else None


def put_object(account: Account, bucket: Bucket, request: Request) -> Reply:
    traits = rules.traits_of(request, bucket)
    extents = (request.body,) if request.body else ()
    checksum = rules.verified_checksum(request) or Checksum(
        "CRC64NVME", content.checksum("CRC64NVME", extents)
    )
    etag = rules.etag_under(traits, content.identity(extents))
    headers = rules.land(
        request, bucket, Stored(len(request.body), etag, extents, account.now(), traits, checksum)
    )
    if checksum.algorithm in content.TRUE_ALGORITHMS:
        headers += rules.checksum_header(checksum)
    return Reply(200, f'ETag: "{etag}"\r\n{headers}')


def open_source(account: Account, request: Request) -> None:
    """The half of a copy that is decided on arrival: which bytes it will write."""
    headers = request.headers
    if not request.source_key:
        raise S3Error("InvalidArgument", "Copy Source must mention the source bucket and key")
    bucket = account.bucket(request.source_bucket)
    rules.check_access(request, bucket, "x-amz-source-expected-bucket-owner")
    source = request.source = bucket.get(request.source_key, request.source_version)
    if not rules.matches(headers.get("x-amz-copy-source-if-match", "*"), source):
        raise rules.precondition_failed("x-amz-copy-source-If-Match")
    if rules.matches(headers.get("x-amz-copy-source-if-none-match", ""), source):
        raise rules.precondition_failed("x-amz-copy-source-If-None-Match")
    if source.traits.archived:
        code = "ObjectNotInActiveTierError" if request.operation == "CopyObject" else "InvalidObjectState"
        raise S3Error(code, "The source object of the COPY operation is not in the active tier.")
    request.source_range = (0, source.size)
    if request.operation == "UploadPartCopy" and (span := headers.get("x-amz-copy-source-range")):
        match = _RANGE.fullmatch(span)
        if not match or not all(match.groups()) or not int(match[1]) <= int(match[2]) < source.size:
            raise S3Error(
                "InvalidArgument", f"Range specified is not valid for source of size: {source.size}"
            )
        if source.size <= MIN_PART_BYTES:
            raise S3Error(
                "InvalidRequest", "The specified copy source is not supported as a byte-range source"
            )
        request.source_range = (int(match[1]), int(match[2]) - int(match[1]) + 1)
    if request.source_range[1] > MAX_REQUEST_BYTES:
        message = f"The specified copy source is larger than the maximum allowable size: {MAX_REQUEST_BYTES}"
        raise S3Error("InvalidRequest", message)


def source_version_header(source: Stored) -> str:
    return f"x-amz-copy-source-version-id: {source.version}\r\n" if source.version else ""


def copy_object(account: Account, bucket: Bucket, request: Request) -> Reply:
    source = request.source
    if request.key == request.source_key and request.bucket == request.source_bucket:
        changes = request.source_version or any(name in request.headers for name in _SELF_COPY_CHANGES)
        if not changes and not rules.replaces(request, "x-amz-metadata-directive"):
            raise S3Error("InvalidRequest", "This copy request is illegal: it copies an object to itself.")
    traits = rules.traits_of(request, bucket, source.traits)
    md5 = source.etag if source.extents is None else _md5(source)
    etag = rules.etag_under(traits, md5)
    extents = source.extents if etag == source.etag else source.content
    checksum, named = source.checksum or DEFAULT_CHECKSUM, rules.named_algorithm(request)
    algorithm = named or checksum.algorithm
    if checksum.algorithm != algorithm or checksum.type != "FULL_OBJECT":
        checksum = Checksum(algorithm, content.checksum(algorithm, source.content))
    now = account.now()
    stored = Stored(source.size, etag, extents, now, traits, checksum)
    headers = rules.land(request, bucket, stored)
    # S3 always tells it. Here that would mean inventing the bytes of every copy that is measured.
    told = stored.read_checksum() if named or checksum.value or content.is_real(stored.content) else None
    return document(
        "CopyObjectResult",
        f"<LastModified>{now}</LastModified><ETag>&quot;{etag}&quot;</ETag>"
        f"{rules.checksum_element(told, typed=True)}",
        headers + source_version_header(source),
    )


def _md5(stored: Stored) -> str:
    is_digest = stored.traits.sse == "AES256" and "-" not in stored.etag
    return stored.etag if is_digest else content.identity(stored.content)


def get_object_tagging(account: Account, bucket: Bucket, request: Request) -> Reply:
    tags = bucket.get(request.key, request.query.get("versionId", "")).traits.tags
    inner = "".join(f"<Tag>{elements(Key=name, Value=value)}</Tag>" for name, value in tags.items())
    return document("Tagging", f"<TagSet>{inner}</TagSet>")


def set_object_tagging(account: Account, bucket: Bucket, request: Request) -> Reply:
    """PutObjectTagging and DeleteObjectTagging."""
    stored = bucket.get(request.key, request.query.get("versionId", ""))
    given = request.xml("Tagging").iter("Tag") if request.method == "PUT" else ()
    tags = rules.checked_tags([(tag.findtext("Key", ""), tag.findtext("Value", "")) for tag in given])
    stored.traits = stored.traits._replace(tags=tags)
    return Reply(200 if request.method == "PUT" else 204)


def _delete(bucket: Bucket, key: str, version: str, etag: str | None) -> None:
    if etag is not None and not rules.matches(etag, bucket.get(key, version)):
        raise rules.precondition_failed("If-Match")
    bucket.delete(key, version)


def delete_object(account: Account, bucket: Bucket, request: Request) -> Reply:
    version = request.query.get("versionId", "")
    _delete(bucket, request.key, version, request.headers.get("if-match"))
    return Reply(204, "x-amz-delete-marker: true\r\n" if bucket.options.versioned and not version else "")


def delete_objects(bucket: Bucket, request: Request, check_key: Callable[[str], None]) -> Reply:
    """`check_key` may raise an error for one key, which is then reported and kept."""
    if not rules.verified_checksum(request) and "content-md5" not in request.headers:
        raise S3Error("InvalidRequest", "Missing required header for this request: Content-MD5")
    tree = request.xml("Delete")
    entries = tree.findall("Object")
    if not 0 < len(entries) <= PAGE_ENTRIES:
        raise S3Error("MalformedXML", f"Name 1 to {PAGE_ENTRIES} objects.")
    quiet = tree.findtext("Quiet") == "true"
    results = []
    for entry in entries:
        key, version = entry.findtext("Key", ""), entry.findtext("VersionId")
        try:
            check_key(key)
            _delete(bucket, key, version or "", entry.findtext("ETag"))
        except S3Error as error:
            results.append(f"<Error>{elements(Key=key, Code=error.code, Message=error.message)}</Error>")
        else:
            if not quiet:
                results.append(f"<Deleted>{elements(Key=key, VersionId=version)}</Deleted>")
    return document("DeleteResult", "".join(results))


def replaced(stored: Stored, name: str, now: str) -> Stored:
    """Another object of the same size and traits, as a task that ran again would leave."""
    extents = ((content.new_origin(name, stored.size), 0, stored.size),)
    etag = content.identity(extents)
    return replace(stored, etag=etag, extents=extents, modified=now, checksum=None, part_sizes=())
