"""Multipart uploads and copies."""

import time
from itertools import count, pairwise

from benchmarks.standin import content, rules
from benchmarks.standin.buckets import MAX_PARTS, MIN_PART_BYTES, Account, Bucket, Checksum, Stored, Upload
from benchmarks.standin.messages import Reply, Request, S3Error, document, elements
from benchmarks.standin.objects import source_version_header

_serial = count(time.time_ns())


def create_upload(account: Account, bucket: Bucket, request: Request) -> Reply:
    algorithm = rules.named_algorithm(request)
    allowed = {
        "": [""],
        "CRC64NVME": ["FULL_OBJECT"],
        "CRC32": ["COMPOSITE", "FULL_OBJECT"],
        "CRC32C": ["COMPOSITE", "FULL_OBJECT"],
    }.get(algorithm, ["COMPOSITE"])
    kind = request.headers.get("x-amz-checksum-type", allowed[0])
    if kind not in allowed:
        raise S3Error("InvalidRequest", f"The {kind} checksum type cannot be used with this algorithm.")
    traits = rules.traits_of(request, bucket)
    upload_id = f"{next(_serial):x}.up_-"  # ids sort by age, as S3 lists them
    bucket.uploads[upload_id] = Upload(
        request.key, account.now(), traits, algorithm, kind, request.access_key
    )
    headers = f"x-amz-checksum-algorithm: {algorithm}\r\nx-amz-checksum-type: {kind}\r\n" if algorithm else ""
    inner = elements(Bucket=bucket.name, Key=request.key, UploadId=upload_id)
    return document("InitiateMultipartUploadResult", inner, headers)


def _upload(bucket: Bucket, request: Request) -> Upload:
    upload = bucket.uploads.get(request.query["uploadId"])
    if upload is None or upload.key != request.key:
        raise S3Error("NoSuchUpload", "The specified upload does not exist.")
    return upload


def _add_part(
    account: Account, bucket: Bucket, request: Request, extents: content.Content, sent: Checksum | None = None
) -> Stored:
    upload, number = _upload(bucket, request), request.number("partNumber", 0)
    if not 1 <= number <= MAX_PARTS:
        raise S3Error(
            "InvalidArgument", f"Part number must be an integer between 1 and {MAX_PARTS}, inclusive"
        )
    checksum = sent
    if upload.algorithm and sent and sent.algorithm != upload.algorithm:
        raise S3Error("InvalidRequest", f"Checksum Type mismatch occurred, expected {upload.algorithm}.")
    if upload.algorithm and not sent:
        checksum = Checksum(upload.algorithm, content.checksum(upload.algorithm, extents))
    etag = rules.etag_under(upload.traits, content.identity(extents))
    upload.parts[number] = Stored(
        content.size_of(extents), etag, extents, account.now(), traits=upload.traits, checksum=checksum
    )
    return upload.parts[number]


def upload_part(account: Account, bucket: Bucket, request: Request) -> Reply:
    part = _add_part(account, bucket, request, (request.body,), rules.verified_checksum(request))
    return Reply(
        200, f'ETag: "{part.etag}"\r\n{rules.checksum_header(part.checksum)}{rules.storage_headers(part)}'
    )


def upload_part_copy(account: Account, bucket: Bucket, request: Request) -> Reply:
    part = _add_part(account, bucket, request, content.cut(request.source.content, *request.source_range))
    headers = source_version_header(request.source) + rules.storage_headers(part)
    return document("CopyPartResult", _describe(part), headers)


def _describe(part: Stored) -> str:
    return elements(LastModified=part.modified, ETag=f'"{part.etag}"') + rules.checksum_element(part.checksum)


def _listed_parts(upload: Upload, request: Request) -> list[Stored]:
    if "x-www-form-urlencoded" in request.headers.get("content-type", ""):
        raise S3Error("MalformedXML", "The body was sent as a form.")
    entries = request.xml("CompleteMultipartUpload").findall("Part")
    texts = [entry.findtext("PartNumber", "") for entry in entries]
    if not texts or not all(text.isdecimal() for text in texts):
        raise S3Error("MalformedXML", "Name at least one part, each with its number.")
    numbers = list(map(int, texts))
    if any(earlier >= later for earlier, later in pairwise(numbers)):
        raise S3Error("InvalidPartOrder", "The list of parts was not in ascending order.")
    parts = []
    for number, entry in zip(numbers, entries, strict=True):
        part = upload.parts.get(number)
        if part is None or entry.findtext("ETag", "").strip('"') != part.etag:
            raise S3Error("InvalidPart", "One or more of the specified parts could not be found.")
        if upload.algorithm and part.checksum:
            echoed = entry.findtext(f"Checksum{upload.algorithm}")
            if echoed is None and upload.checksum_type == "COMPOSITE":
                raise S3Error("InvalidRequest", f"The checksum of part {number} is missing from the request.")
            if echoed not in (None, part.checksum.value):
                raise S3Error("InvalidPart", f"The checksum of part {number} differs.")
        parts.append(part)
    if any(part.size < MIN_PART_BYTES for part in parts[:-1]):
        raise S3Error("EntityTooSmall", "Your proposed upload is smaller than the minimum allowed size")
    return parts


def complete_upload(account: Account, bucket: Bucket, request: Request) -> Reply:
    upload = _upload(bucket, request)
    parts = _listed_parts(upload, request)
    extents = content.join(part.content for part in parts)
    size = content.size_of(extents)
    if request.headers.get("x-amz-mp-object-size", str(size)) != str(size):
        raise S3Error(
            "InvalidRequest", "The provided 'x-amz-mp-object-size' does not match what was computed."
        )
    algorithm = upload.algorithm or "CRC64NVME"
    if upload.checksum_type == "COMPOSITE":
        values = [part.checksum.value for part in parts if part.checksum]
        checksum = Checksum(algorithm, content.composite_checksum(algorithm, values), "COMPOSITE")
    else:
        checksum = Checksum(algorithm, content.checksum(algorithm, extents))
    etag = content.multipart_etag([part.etag for part in parts])
    # S3 dates a multipart object from the start of its upload.
    stored = Stored(size, etag, extents, upload.initiated, upload.traits, checksum)
    stored.part_sizes = tuple(part.size for part in parts)
    headers = rules.land(request, bucket, stored)
    del bucket.uploads[request.query["uploadId"]]
    inner = elements(Bucket=bucket.name, Key=request.key, ETag=f'"{etag}"')
    return document(
        "CompleteMultipartUploadResult", inner + rules.checksum_element(checksum, typed=True), headers
    )


def abort_upload(account: Account, bucket: Bucket, request: Request) -> Reply:
    _upload(bucket, request)
    del bucket.uploads[request.query["uploadId"]]
    return Reply(204)


def list_parts(account: Account, bucket: Bucket, request: Request) -> Reply:
    upload, marker = _upload(bucket, request), request.number("part-number-marker", 0)
    limit = min(request.number("max-parts", account.page_entries), account.page_entries)
    numbers = sorted(number for number in upload.parts if number > marker)
    page = numbers[:limit]
    inner = elements(
        Bucket=bucket.name,
        Key=request.key,
        UploadId=request.query["uploadId"],
        PartNumberMarker=marker,
        NextPartNumberMarker=page[-1] if page else marker,
        MaxParts=limit,
        IsTruncated=len(numbers) > limit,
        StorageClass=upload.traits.storage_class,
        ChecksumAlgorithm=upload.algorithm or None,
        ChecksumType=upload.checksum_type or None,
    )
    for number in page:
        part = upload.parts[number]
        inner += f"<Part>{elements(PartNumber=number, Size=part.size)}{_describe(part)}</Part>"
    return document("ListPartsResult", inner)
