"""S3's errors, sorted by what to do next and worded for the person who must cure them."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from outhaul_core.errors import Fault, StoreError

# A page of 1,000 keys of 1,024 bytes, every byte escaped, is under half of this.
MAX_DOCUMENT_BYTES = 16 * 2**20
# Their `Call.key` is not part of the path. It only tells messages what was asked about.
ON_BUCKET = frozenset({"HeadBucket", "ListObjectsV2", "ListMultipartUploads", "DeleteObjects"})


class Call(NamedTuple):
    """One S3 operation, not yet addressed or signed."""

    operation: str  # as the API names it
    method: str
    bucket: str
    key: str
    query: str  # from `query_string`
    headers: dict[str, str]  # by lower-case name
    body: bytes = b""
    max_reply_bytes: int = MAX_DOCUMENT_BYTES


class NoReply(Exception):
    """A call got no whole, well-formed answer, or could not be sent."""

    def __init__(self, code: str, cause: str, fault: Fault = Fault.TRANSIENT) -> None:
        super().__init__(cause)
        self.code = code
        self.fault = fault


class BadReply(NoReply):
    def __init__(self, cause: str) -> None:
        super().__init__("BadReply", cause)


EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_BAD_KEYS = (
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidTokenId",
    "InvalidSecurity",
)
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_ARCHIVED = ("InvalidObjectState", "ObjectNotInActiveTierError")
_MAX_DETAIL_CHARACTERS = 400

_CODES = {
    Fault.THROTTLED: (
        *("SlowDown", "SlowDownRead", "SlowDownWrite", "ServiceUnavailable", "RequestLimitExceeded"),
        *("TooManyRequests", "TooManyRequestsException", "KMS.ThrottlingException"),
    ),
    Fault.TRANSIENT: (
        *(
            "InternalError",
            "RequestTimeout",
            "ConditionalRequestConflict",
            "OperationAborted",
            "TemporaryRedirect",
        ),
        *("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch"),  # the body was damaged on its way
    ),
    Fault.MISSING: ("NoSuchKey", "NoSuchVersion"),
    Fault.PRECONDITION: ("PreconditionFailed",),
    Fault.UPLOAD_GONE: ("NoSuchUpload", "InvalidPart"),
    Fault.DENIED: ("AccessDenied", "AllAccessDisabled", "KMS.DisabledException", "KMS.NotFoundException"),
    Fault.UNREACHABLE: (
        *("NoSuchBucket", "InvalidBucketName", "NoSuchAccessPoint", "RequestTimeTooSkewed"),
        *EXPIRED,
        *_BAD_KEYS,
        *_WRONG_REGION,
    ),
    Fault.PERMANENT: (
        *("InvalidRequest", "InvalidArgument", "InvalidTag", "InvalidStorageClass", "KeyTooLongError"),
        *("MetadataTooLarge", "EntityTooSmall", "EntityTooLarge", "InvalidPartOrder", "MalformedXML"),
        *("AccessControlListNotSupported", "NotImplemented"),
        *_ARCHIVED,
    ),
}
_FAULT_BY_CODE = {code: fault for fault, codes in _CODES.items() for code in codes}

_CHECK_KEYS = "check the keys with `aws sts get-caller-identity`, or choose others with --profile"
_CHECK_ENDPOINT = "check the endpoint and the network"
_HINTS = {
    **dict.fromkeys(EXPIRED, "renew them, or use a profile or a role that renews itself"),
    **dict.fromkeys(_BAD_KEYS, _CHECK_KEYS),
    **dict.fromkeys(_WRONG_REGION, "give the bucket's region with --region, and check the endpoint"),
    **dict.fromkeys(_ARCHIVED, "the object is archived: restore it first, with `aws s3api restore-object`"),
    **dict.fromkeys(("ConnectionError", "Timeout", "BadReply"), _CHECK_ENDPOINT),
    **dict.fromkeys(("KMS.DisabledException", "KMS.NotFoundException"), "name a KMS key that is enabled"),
    "NoCredentials": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a --profile that `aws s3 ls` takes",
    "CertificateError": "check the endpoint, or set AWS_CA_BUNDLE to the certificate of its authority",
    "NoSuchBucket": "check the bucket's name and the endpoint, or create the bucket",
    "RequestTimeTooSkewed": "set this machine's clock",
    "AccessControlListNotSupported": "the bucket has ACLs turned off: drop --acl",
    "InvalidStorageClass": "choose a --storage-class that this store has",
    "NotImplemented": "this store lacks a feature that was asked for, such as encryption, tags or conditions",
    "ChecksumUnavailable": "install awscrt, or choose CRC32, SHA1 or SHA256",
    "BadRequest": "S3 gives no reason; expired keys cause this, as do objects under a customer's key",
}
_HINT_BY_FAULT = {
    Fault.THROTTLED: "send fewer requests, with --max-rate",
    Fault.TRANSIENT: "try again",
    Fault.MISSING: "check the path, and that nothing deleted it meanwhile",
    Fault.PRECONDITION: "it changed after it was planned: publish it again",
    Fault.UPLOAD_GONE: "the upload must begin again",
    Fault.UNREACHABLE: _CHECK_ENDPOINT,
    Fault.PERMANENT: "check the key and the options against what this store allows",
}

_COPYING = "s3:GetObject on the source and s3:PutObject on the target"
_ACTIONS = {
    "ListObjectsV2": "s3:ListBucket on the bucket",
    "HeadObject": "s3:GetObject, and s3:ListBucket on the bucket to tell that a key is absent",
    "GetObject": "s3:GetObject",
    "GetObjectTagging": "s3:GetObjectTagging",
    "CopyObject": _COPYING,
    "UploadPartCopy": _COPYING,
    "AbortMultipartUpload": "s3:AbortMultipartUpload",
    "ListMultipartUploads": "s3:ListBucketMultipartUploads on the bucket",
    "DeleteObject": "s3:DeleteObject and s3:GetObject",
    "DeleteObjects": "s3:DeleteObject and s3:GetObject",
}
_ACTION_BY_HEADER = {
    "x-amz-tagging": "s3:PutObjectTagging",
    "x-amz-acl": "s3:PutObjectAcl",
    "x-amz-server-side-encryption-aws-kms-key-id": "kms:GenerateDataKey and kms:Decrypt on the key",
}


class ErrorReply(NamedTuple):
    """What an error reply says."""

    status: int
    code: str
    detail: str = ""
    region: str | None = None
    is_bare: bool = False  # the code is only inferred from the status


def refused(call: Call, refusal: ErrorReply, keys: Iterable[str | None] | None = None) -> StoreError:
    fault = _sort(call, refusal)
    # A complaint about keys may quote them, or the request that held them.
    detail = "" if refusal.code in (*_BAD_KEYS, *EXPIRED) else _printable(refusal.detail, keys).rstrip(".")
    code = _printable(refusal.code, keys)
    hint = _HINTS.get(code) or _HINT_BY_FAULT.get(fault) or _permissions(call, refusal)
    return StoreError(fault, code, f"{_subject(call)}: {code}" + (f" ({detail})" if detail else ""), hint)


def unanswered(call: Call, error: NoReply) -> StoreError:
    hint = _HINTS.get(error.code) or _HINT_BY_FAULT[error.fault]
    return StoreError(error.fault, error.code, f"{_subject(call)}: {error.code} ({error})", hint)


def _sort(call: Call, refusal: ErrorReply) -> Fault:
    """By code first, since any code can arrive inside a 200."""
    status, code = refusal.status, refusal.code
    if call.operation == "CompleteMultipartUpload" and (
        status == 409 or code == "ConditionalRequestConflict"
    ):
        return Fault.UPLOAD_GONE
    if fault := _FAULT_BY_CODE.get(code):
        return Fault.DENIED if fault is Fault.MISSING and status == 403 else fault
    if status in (429, 503) or code.startswith("Throttl"):
        return Fault.THROTTLED
    if status >= 500 or status < 300 or status == 409:
        return Fault.TRANSIENT
    if status in (401, 403):
        return Fault.DENIED
    if status == 412:
        return Fault.PRECONDITION
    return Fault.UNREACHABLE if status < 400 or call.operation == "HeadBucket" else Fault.PERMANENT


def _subject(call: Call) -> str:
    source = call.headers.get("x-amz-copy-source")
    target = f"s3://{call.bucket}/{call.key}"
    subject = f"s3://{unquote(source)} to {target}" if source else target
    return f"{call.operation} failed for {subject if subject.isprintable() else ascii(subject)[1:-1]}"


def _permissions(call: Call, refusal: ErrorReply) -> str:
    needs = [_ACTIONS.get(call.operation, "s3:PutObject")]
    needs += [action for header, action in _ACTION_BY_HEADER.items() if header in call.headers]
    if "if-match" in call.headers and call.method in ("PUT", "POST"):
        needs.append("s3:GetObject on the target")
    hint = f"it needs {', and '.join(needs)}"
    if "x-amz-expected-bucket-owner" in call.headers:
        hint += "; the bucket must also belong to the expected owner"
    return hint + ("; wrong keys get the same answer" if refusal.is_bare else "")


def _printable(text: str, keys: Iterable[str | None] | None) -> str:
    """A server's words on one line, with nothing secret and nothing that a terminal would obey."""
    for secret in keys or ():
        if secret and len(secret) >= 8:  # a short dummy would blot out ordinary words
            text = text.replace(secret, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:_MAX_DETAIL_CHARACTERS]).split())
