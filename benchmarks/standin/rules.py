"""S3's rules for what a write may ask for, what it carries over, and when it may land."""

import base64
import hashlib
import secrets
from urllib.parse import parse_qsl

from benchmarks.standin import content
from benchmarks.standin.buckets import MAX_KEY_BYTES, PLAIN, Bucket, Checksum, Stored, Traits
from benchmarks.standin.messages import Request, S3Error

REDIRECT = "x-amz-website-redirect-location"
OBJECT_HEADERS = frozenset(
    {
        "cache-control",
        "content-disposition",
        "content-encoding",
        "content-language",
        "content-type",
        "expires",
        REDIRECT,
    }
)
STORAGE_CLASSES = frozenset(
    {
        *("STANDARD", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "REDUCED_REDUNDANCY"),
        *("GLACIER_IR", "GLACIER", "DEEP_ARCHIVE"),
    }
)
CANNED_ACLS = frozenset(
    {
        *("private", "public-read", "public-read-write", "authenticated-read", "aws-exec-read"),
        *("bucket-owner-read", "bucket-owner-full-control"),
    }
)
MAX_METADATA_BYTES = 2048
META = "x-amz-meta-"
SSE = "x-amz-server-side-encryption"
KMS_KEY = f"{SSE}-aws-kms-key-id"


def traits_of(request: Request, bucket: Bucket, source: Traits | None = None) -> Traits:
    """What the object being written will carry. Only CopyObject has a `source` to inherit from."""
    headers = request.headers
    if len(request.key.encode()) > MAX_KEY_BYTES:
        raise S3Error("KeyTooLongError", "Your key is too long")
    if source and not replaces(request, "x-amz-metadata-directive"):
        kept = {name: value for name, value in source.headers.items() if name != REDIRECT}  # as on Amazon S3
        metadata = source.metadata
    else:
        kept = {name: headers[name] for name in OBJECT_HEADERS.intersection(headers)}
        metadata = {name[len(META) :]: value for name, value in headers.items() if name.startswith(META)}
        if sum(len(name) + len(value) for name, value in metadata.items()) > MAX_METADATA_BYTES:
            raise S3Error("MetadataTooLarge", "Your metadata headers exceed the maximum allowed size")
    if source and not replaces(request, "x-amz-tagging-directive"):
        tags = source.tags
    else:
        tagging = headers.get("x-amz-tagging")
        tags = checked_tags(parse_qsl(tagging, keep_blank_values=True)) if tagging else {}
    storage_class = headers.get("x-amz-storage-class", "STANDARD")
    if storage_class not in STORAGE_CLASSES:
        raise S3Error("InvalidStorageClass", "The storage class you specified is not valid")
    traits = Traits(kept, metadata, tags, storage_class, *_encryption(request, bucket), _acl(request, bucket))
    return PLAIN if traits == PLAIN else traits


def replaces(request: Request, directive: str) -> bool:
    value = request.headers.get(directive, "COPY")
    if value not in ("COPY", "REPLACE"):
        raise S3Error("InvalidArgument", f"Unknown {directive}.")
    return value == "REPLACE"


def _encryption(request: Request, bucket: Bucket) -> tuple[str, str]:
    sse, key_id = request.headers.get(SSE), request.headers.get(KMS_KEY, "")
    if f"{SSE}-customer-algorithm" in request.headers:
        raise S3Error("NotImplemented", "The stand-in has no SSE-C.")
    if key_id and sse not in ("aws:kms", "aws:kms:dsse"):
        raise S3Error("InvalidArgument", f"A KMS key needs the header {SSE}: aws:kms")
    if sse is None:
        return bucket.options.sse, bucket.options.kms_key_id
    if sse not in ("AES256", "aws:kms", "aws:kms:dsse"):
        raise S3Error("InvalidArgument", "The encryption method specified is not supported")
    return sse, key_id


def _acl(request: Request, bucket: Bucket) -> str:
    acl = request.headers.get("x-amz-acl", "")
    if acl and acl not in CANNED_ACLS:
        raise S3Error("InvalidArgument", f"Unknown canned ACL {acl}.")
    if acl and acl != "bucket-owner-full-control" and not bucket.options.acls:
        raise S3Error("AccessControlListNotSupported", "The bucket does not allow ACLs")
    return acl


def checked_tags(pairs: list[tuple[str, str]]) -> dict[str, str]:
    tags = dict(pairs)
    if len(pairs) > 10:
        raise S3Error("BadRequest", "Object tags cannot be greater than 10")
    if len(tags) < len(pairs):
        raise S3Error("InvalidTag", "Cannot provide multiple Tags with the same key")
    for name, value in pairs:
        if not 0 < len(name) <= 128 or name.startswith("aws:") or len(value) > 256:
            raise S3Error("InvalidTag", "The tag you have provided is invalid")
    return tags


def etag_under(traits: Traits, md5: str) -> str:
    """Under KMS an ETag is no digest: it differs for each write."""
    return md5 if traits.sse == "AES256" else secrets.token_hex(16)


def matches(condition: str, stored: Stored) -> bool:
    return condition == "*" or condition.strip('"') == stored.etag


def precondition_failed(condition: str) -> S3Error:
    message = "At least one of the pre-conditions you specified did not hold"
    return S3Error("PreconditionFailed", message, Condition=condition)


def land(request: Request, bucket: Bucket, stored: Stored) -> str:
    """Replace the target in one step, if the request's conditions hold now. Returns the reply's headers."""
    key, headers = request.key, request.headers
    if "if-none-match" in headers:
        if headers["if-none-match"] != "*":
            raise S3Error("NotImplemented", "If-None-Match on a write takes only *.")
        if key in bucket.objects:
            raise precondition_failed("If-None-Match")
    if "if-match" in headers and not matches(headers["if-match"], bucket.get(key)):
        raise precondition_failed("If-Match")
    bucket.put(key, stored)
    bucket.writes[key] = bucket.writes.get(key, 0) + 1
    return storage_headers(stored)


def storage_headers(stored: Stored) -> str:
    lines = f"{SSE}: {stored.traits.sse}\r\n"
    if stored.traits.kms_key_id:
        lines += f"{KMS_KEY}: {stored.traits.kms_key_id}\r\n"
    if stored.version:
        lines += f"x-amz-version-id: {stored.version}\r\n"
    return lines


def named_algorithm(request: Request) -> str:
    algorithm = request.headers.get("x-amz-checksum-algorithm", "").upper()
    if algorithm and algorithm not in content.CHECKSUM_WIDTHS:
        raise S3Error("InvalidRequest", "Checksum algorithm provided is unsupported.")
    return algorithm


def verified_checksum(request: Request) -> Checksum | None:
    """Check the body against the digests sent with it, and return the checksum, if one was sent."""
    md5 = request.headers.get("content-md5")
    if md5 and md5 != base64.b64encode(hashlib.md5(request.body).digest()).decode():
        raise S3Error("BadDigest", "The Content-MD5 you specified did not match what we received.")
    for algorithm in content.CHECKSUM_WIDTHS:
        if value := request.headers.get(f"x-amz-checksum-{algorithm.lower()}"):
            if algorithm in content.TRUE_ALGORITHMS and value != content.checksum(algorithm, (request.body,)):
                raise S3Error("BadDigest", f"The {algorithm} you specified did not match what we received.")
            return Checksum(algorithm, value)
    return None


def checksum_header(checksum: Checksum | None) -> str:
    return f"x-amz-checksum-{checksum.algorithm.lower()}: {checksum.value}\r\n" if checksum else ""


def checksum_element(checksum: Checksum | None, *, typed: bool = False) -> str:
    if not checksum:
        return ""
    kind = f"<ChecksumType>{checksum.type}</ChecksumType>" if typed else ""
    return f"<Checksum{checksum.algorithm}>{checksum.value}</Checksum{checksum.algorithm}>{kind}"


def check_access(request: Request, bucket: Bucket, owner_header: str) -> None:
    options = bucket.options
    unpaid = options.requester_pays and request.headers.get("x-amz-request-payer") != "requester"
    if unpaid or request.headers.get(owner_header, options.owner) != options.owner:
        raise S3Error("AccessDenied", "Access Denied")
