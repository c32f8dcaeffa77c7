"""Operations on buckets, and the listings of their objects and uploads."""

import base64
import string
from collections.abc import Callable
from itertools import islice
from urllib.parse import quote_plus

from benchmarks.standin.buckets import Account, Bucket, after_prefix
from benchmarks.standin.messages import Reply, Request, S3Error, document, elements, escape

_UNRESERVED = (string.ascii_letters + string.digits + "-_./").encode()
_RESTORED = (
    "<RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress>"
    "<RestoreExpiryDate>2099-01-01T00:00:00.000Z</RestoreExpiryDate></RestoreStatus>"
)


def _encoder(request: Request) -> Callable[[str], str]:
    encoding = request.query.get("encoding-type")
    if encoding not in (None, "url"):
        raise S3Error("InvalidArgument", "Invalid Encoding Method specified in Request")
    return (lambda text: quote_plus(text, safe="/")) if encoding else escape


def _echo(request: Request, **parameters: str) -> str:
    """The request's parameters, encoded as its keys will be."""
    encode = _encoder(request)
    given = {name: request.query.get(parameter) for name, parameter in parameters.items()}
    return "".join(f"<{name}>{encode(value)}</{name}>" for name, value in given.items() if value is not None)


def _page(
    bucket: Bucket, prefix: str, delimiter: str, after: str, limit: int
) -> tuple[list[str], list[str], bool]:
    """Up to `limit` keys and common prefixes that sort after `after`, and whether more follow."""
    start: str | None = after + "\0" if after else ""
    if not delimiter:
        keys = list(islice(bucket.keys(prefix, start or ""), limit + 1))
        return keys[:limit], [], len(keys) > limit
    keys, folders = [], []
    while start is not None:
        remaining, start = bucket.keys(prefix, start), None
        for key in remaining:
            end = key.find(delimiter, len(prefix))
            name = key if end < 0 else key[: end + len(delimiter)]
            if name > after:
                if len(keys) + len(folders) == limit:
                    return keys, folders, True
                (keys if end < 0 else folders).append(name)
            if end >= 0:
                start = after_prefix(name)
                break
    return keys, folders, False


def _entries(bucket: Bucket, keys: list[str], encode: Callable[[str], str], restored: str) -> str:
    # One test of the whole page spares most listings a call for each key.
    names = map(encode, keys) if "".join(keys).encode().translate(None, _UNRESERVED) else keys
    return "".join(
        [
            f"<Contents><Key>{name}</Key><LastModified>{stored.modified}</LastModified>"
            f"<ETag>&quot;{stored.etag}&quot;</ETag>"
            f"{_checksum_kind(*stored.checksum) if stored.checksum else ''}<Size>{stored.size}</Size>"
            f"<StorageClass>{stored.traits.storage_class}</StorageClass>"
            f"{restored if restored and stored.traits.restored else ''}</Contents>"
            for name, stored in zip(names, map(bucket.objects.__getitem__, keys), strict=True)
        ]
    )


def _checksum_kind(algorithm: str, value: str, kind: str) -> str:
    return f"<ChecksumAlgorithm>{algorithm}</ChecksumAlgorithm><ChecksumType>{kind}</ChecksumType>"


def list_objects(account: Account, bucket: Bucket, request: Request) -> Reply:
    """ListObjects and ListObjectsV2."""
    query, encode, is_v2 = request.query, _encoder(request), request.operation == "ListObjectsV2"
    prefix, after = query.get("prefix", ""), query.get("start-after" if is_v2 else "marker", "")
    if token := query.get("continuation-token"):
        try:
            after = base64.b64decode(token, validate=True).decode()
        except ValueError:
            raise S3Error("InvalidArgument", "The continuation token provided is incorrect") from None
    max_keys = request.number("max-keys", 1000)
    keys, folders, more = _page(
        bucket, prefix, query.get("delimiter", ""), after, min(max_keys, account.page_entries)
    )
    last = max(keys[-1:] + folders[-1:]) if more and max_keys else None
    head = f"<Name>{bucket.name}</Name><Prefix>{encode(prefix)}</Prefix>"
    head += _echo(request, Delimiter="delimiter", StartAfter="start-after", Marker="marker")
    if is_v2:
        following = last and base64.b64encode(last.encode()).decode()
        head += elements(ContinuationToken=token, NextContinuationToken=following)
        head += elements(KeyCount=len(keys) + len(folders))
    elif last and query.get("delimiter"):
        head += f"<NextMarker>{encode(last)}</NextMarker>"
    head += elements(MaxKeys=max_keys, EncodingType=query.get("encoding-type"), IsTruncated=last is not None)
    tail = "".join(f"<CommonPrefixes><Prefix>{encode(name)}</Prefix></CommonPrefixes>" for name in folders)
    restored = _RESTORED if request.headers.get("x-amz-optional-object-attributes") == "RestoreStatus" else ""
    return document("ListBucketResult", f"{head}{_entries(bucket, keys, encode, restored)}{tail}")


def list_uploads(account: Account, bucket: Bucket, request: Request) -> Reply:
    query, encode = request.query, _encoder(request)
    limit = min(request.number("max-uploads", account.page_entries), account.page_entries)
    marker = (query.get("key-marker", ""), query.get("upload-id-marker") or "\U0010ffff")
    found = sorted(
        (upload.key, upload_id)
        for upload_id, upload in bucket.uploads.items()
        if upload.key.startswith(query.get("prefix", "")) and (upload.key, upload_id) > marker
    )
    page = found[:limit]
    inner = elements(Bucket=bucket.name, MaxUploads=limit, EncodingType=query.get("encoding-type"))
    inner += _echo(request, Prefix="prefix", KeyMarker="key-marker") + elements(
        IsTruncated=len(found) > limit
    )
    if page:
        inner += (
            f"<NextKeyMarker>{encode(page[-1][0])}</NextKeyMarker>{elements(NextUploadIdMarker=page[-1][1])}"
        )
    for key, upload_id in page:
        upload = bucket.uploads[upload_id]
        fields = elements(
            UploadId=upload_id, Initiated=upload.initiated, StorageClass=upload.traits.storage_class
        )
        inner += f"<Upload><Key>{encode(key)}</Key>{fields}</Upload>"
    return document("ListMultipartUploadsResult", inner)


def list_buckets(account: Account) -> Reply:
    entries = (elements(Name=name, CreationDate=account.now()) for name in sorted(account.buckets))
    inner = "".join(f"<Bucket>{entry}</Bucket>" for entry in entries)
    return document("ListAllMyBucketsResult", f"<Buckets>{inner}</Buckets>")


def region_header(bucket: Bucket, request: Request) -> str:
    return f"x-amz-bucket-region: {bucket.options.region or request.signed_region or 'us-east-1'}\r\n"


def head_bucket(account: Account, bucket: Bucket, request: Request) -> Reply:
    return Reply(200, region_header(bucket, request))


def get_location(account: Account, bucket: Bucket, request: Request) -> Reply:
    return document("LocationConstraint", bucket.options.region.replace("us-east-1", ""))


def get_versioning(account: Account, bucket: Bucket, request: Request) -> Reply:
    return document(
        "VersioningConfiguration", elements(Status="Enabled" if bucket.options.versioned else None)
    )


def put_versioning(account: Account, bucket: Bucket, request: Request) -> Reply:
    bucket.options.versioned = request.xml("VersioningConfiguration").findtext("Status") == "Enabled"
    return Reply()


def delete_bucket(account: Account, bucket: Bucket, request: Request) -> Reply:
    if bucket.objects:
        raise S3Error("BucketNotEmpty", "The bucket you tried to delete is not empty")
    del account.buckets[bucket.name]
    return Reply(204)
