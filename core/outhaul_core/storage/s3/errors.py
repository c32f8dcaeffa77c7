"""S3's errors, sorted by what to do next and worded for the person who must fix them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from outhaul_core import denials
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.bodies import Body, Chunk

# For these, `Call.key` is not sent. It only tells messages what was asked about.
ON_BUCKET = frozenset(
    {
        *("HeadBucket", "GetBucketVersioning", "DeleteObjects"),
        *("ListObjects", "ListObjectsV2", "ListObjectVersions", "ListMultipartUploads"),
    }
)
ANNOTATION_DIRECTIVE = "x-amz-object-annotation-directive"
STUCK = "the listing does not go on from where it was asked to"
_MAX_DETAIL_CHARACTERS = 2000  # Amazon gives the reason for a denial after two ARNs

EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_BAD_KEYS = (
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidTokenId",
    "InvalidSecurity",
)
WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_ARCHIVED = ("InvalidObjectState", "ObjectNotInActiveTierError")
_THROTTLED = ("SlowDown", "SlowDownRead", "SlowDownWrite", "ServiceUnavailable", "RequestLimitExceeded")
_TOO_MANY = ("TooManyRequests", "TooManyRequestsException", "KMS.ThrottlingException")
_CONFLICT = ("ConditionalRequestConflict", "OperationAborted")
_DAMAGED_BODY = ("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch", "XAmzContentChecksumMismatch")
_NO_BUCKET = ("NoSuchBucket", "InvalidBucketName", "NoSuchAccessPoint")
_INVALID = ("InvalidRequest", "InvalidArgument", "MalformedXML", "InvalidPartOrder")
_WRONG_SIZE = ("KeyTooLongError", "MetadataTooLarge", "EntityTooSmall", "EntityTooLarge")
_UNSUPPORTED = ("NotImplemented", "NotSupported", "MethodNotAllowed")
_WRONG_OPTION = ("AccessControlListNotSupported", "InvalidTag", "InvalidStorageClass", "TagsNotKept")
# A bad request with one of these codes is not for a feature that the store lacks.
_is_explained = re.compile(r"Name|Key|KMS|XMinio|Quota|Entity|Metadata|Part|Range|Digest|Token").search
_speaks_of_a_lack = re.compile(r"(?i)(not |n't |un)(yet )?(implement|support)").search
_CROSSES_REGIONS = "VPC endpoints do not support cross-region requests"
_CODES = {
    Fault.THROTTLED: _THROTTLED + _TOO_MANY,
    Fault.TRANSIENT: ("InternalError", "RequestTimeout", "TemporaryRedirect", *_CONFLICT, *_DAMAGED_BODY),
    Fault.MISSING: ("NoSuchKey", "NoSuchVersion"),
    Fault.PRECONDITION: ("PreconditionFailed",),
    Fault.UPLOAD_GONE: ("NoSuchUpload", "InvalidPart"),
    Fault.DENIED: ("AccessDenied", "AllAccessDisabled", "KMS.DisabledException", "KMS.NotFoundException"),
    Fault.UNREACHABLE: ("RequestTimeTooSkewed", *_NO_BUCKET, *EXPIRED, *_BAD_KEYS, *WRONG_REGION),
    Fault.PERMANENT: _INVALID + _WRONG_SIZE + _WRONG_OPTION + _UNSUPPORTED + _ARCHIVED,
}
_FAULT_BY_CODE = {code: fault for fault, codes in _CODES.items() for code in codes}

_CHECK_KEYS = "check the keys with `aws sts get-caller-identity`, or choose others with --profile"
_CHECK_ENDPOINT = "check the endpoint and the network"
_HINTS = {
    **dict.fromkeys(EXPIRED, "renew them, or use a profile or a role that renews itself"),
    **dict.fromkeys(_BAD_KEYS, _CHECK_KEYS),
    **dict.fromkeys(WRONG_REGION, "give the bucket's region with --region, and check the endpoint"),
    **dict.fromkeys(_ARCHIVED, "the object is archived: restore it first, with `aws s3api restore-object`"),
    **dict.fromkeys(("ConnectionError", "Timeout", "BadReply"), _CHECK_ENDPOINT),
    **dict.fromkeys(("KMS.DisabledException", "KMS.NotFoundException"), "name a KMS key that is enabled"),
    "CertificateError": "check the endpoint, or set AWS_CA_BUNDLE to the certificate of its authority",
    "NoSuchBucket": "check the bucket's name and the endpoint, or create the bucket",
    "RequestTimeTooSkewed": "set this machine's clock",
    "AccessControlListNotSupported": "the bucket has ACLs turned off: drop --acl",
    "InvalidStorageClass": "choose a --storage-class that this store has",
    "NotImplemented": "leave out the option that this store lacks, such as --sse, --tag or --acl",
    "InvalidTag": "S3's tags take letters, digits, spaces and + - = . _ : / @",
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
    "ListObjects": "s3:ListBucket on the bucket",
    "ListObjectsV2": "s3:ListBucket on the bucket",
    "ListObjectVersions": "s3:ListBucketVersions on the bucket",
    "GetBucketVersioning": "s3:GetBucketVersioning on the bucket",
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
_ACTION_BY_PARAMETER = {
    "Tagging": "s3:PutObjectTagging",
    "ACL": "s3:PutObjectAcl",
    "VersionId": "s3:GetObjectVersion and s3:GetObjectVersionTagging",
    "CopySourceVersionId": "s3:GetObjectVersion, s3:GetObjectVersionTagging and s3:PutObjectTagging",
    "SSEKMSKeyId": "kms:GenerateDataKey and kms:Decrypt on the key",
}


class Call(NamedTuple):
    """One operation of the S3 API. It and its parameters are named as the API names them."""

    operation: str
    bucket: str
    key: str
    params: dict[str, Any]
    source: str = ""  # the URL of what is copied
    body: bytes | Body = b""
    # The object's own headers and metadata, as text: boto3's parameters would alter or refuse some.
    headers: Mapping[str, str] = {}
    reply_bytes: int = 0  # how much of the object it asks for
    # Called on the request's thread with a good `Reply`, as soon as its headers have come, and its body.
    take: Callable[[Any, Iterable[Chunk]], None] | None = None
    guard: str = ""  # the parameter with a digest that the store is known to check the body against

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


class NoReply(Exception):
    """A call got no whole, well-formed answer, or could not be sent."""

    def __init__(self, code: str, cause: str, fault: Fault = Fault.TRANSIENT, hint: str = "") -> None:
        super().__init__(cause)
        self.code = code
        self.fault = fault
        self.hint = hint


class BadReply(NoReply):
    def __init__(self, cause: str) -> None:
        super().__init__("BadReply", cause)


class Untrusted(NoReply):
    def __init__(self, cause: str) -> None:
        super().__init__("CertificateError", cause, Fault.UNREACHABLE)


class ErrorReply(NamedTuple):
    """What an error reply says."""

    status: int
    code: str
    detail: str = ""
    region: str | None = None
    is_bare: bool = False  # the code is only inferred from the status


class Refusal(StoreError):
    """The store may lack some feature of the call. Unless that `is_sure`, the fault may be the file's."""

    def __init__(self, call: Call, reply: ErrorReply, is_sure: bool, is_of_operation: bool = False) -> None:
        super().__init__(
            Fault.PERMANENT, reply.code, _message(call, reply), _hint(call, reply, Fault.PERMANENT)
        )
        self.reply = reply
        self.is_sure = is_sure
        self.is_of_operation = is_of_operation  # and of none of its parameters

    @classmethod
    def of_operation(cls, call: Call, why: str) -> "Refusal":
        return cls(call, ErrorReply(501, "NotImplemented", why), is_sure=True, is_of_operation=True)

    def about(self, call: Call) -> "Refusal":
        """The same, for another call of its kind."""
        return Refusal(call, self.reply, self.is_sure, self.is_of_operation)


def refused(
    call: Call, reply: ErrorReply, keys: Iterable[str | None] = (), is_amazon: bool = False
) -> StoreError:
    """Amazon says plainly what it lacks. Other stores may only call the request bad."""
    fault = _sort(call, reply)
    # A complaint about keys may quote them, or the request that held them.
    detail = "" if reply.code in (*_BAD_KEYS, *EXPIRED) else _printable(reply.detail, keys).rstrip(".")
    reply = reply._replace(code=_printable(reply.code, keys), detail=detail)
    if fault is Fault.DENIED and next(iter(keys), None) == "":
        hint = "it is not public, or not for this request: leave out --no-sign-request, and use keys"
        return StoreError(fault, reply.code, _message(call, reply), hint)
    if call.source and _CROSSES_REGIONS in detail:
        return Refusal(call, reply, is_sure=True, is_of_operation=True)
    if reply.code in _UNSUPPORTED or (reply.status in (405, 501) and reply.code not in _WRONG_OPTION):
        return Refusal(call, reply, is_sure=True)
    is_explained = reply.code in _WRONG_OPTION or _is_explained(reply.code) or lacks_part_checksum(detail)
    may_be_a_lack = not is_amazon or _speaks_of_a_lack(detail)
    if fault is Fault.PERMANENT and reply.status == 400 and may_be_a_lack and not is_explained:
        return Refusal(call, reply, is_sure=False)
    return StoreError(fault, reply.code, _message(call, reply), _hint(call, reply, fault))


def lacks_part_checksum(message: str) -> bool:
    """MinIO computes no checksum when it copies, and says so only when it is asked for a part."""
    return "checksum missing" in message


def may_be_of_every_file(error: StoreError) -> bool:
    """Whether the fault may lie in the role, the bucket or the options, and not in the file."""
    is_of_options = isinstance(error, Refusal) or error.code in (*_WRONG_OPTION, *_INVALID)
    return is_of_options or error.fault in (Fault.DENIED, Fault.UNREACHABLE) or error.code.startswith("KMS.")


def unanswered(call: Call, error: NoReply) -> StoreError:
    hint = error.hint or _HINTS.get(error.code) or _HINT_BY_FAULT[error.fault]
    return StoreError(error.fault, error.code, f"{_subject(call)}: {error.code} ({error})", hint)


def _sort(call: Call, reply: ErrorReply) -> Fault:
    """By code first, since any code can arrive inside a 200."""
    status, code = reply.status, reply.code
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
    if status in (401, 403) or code == "KMS.AccessDeniedException":
        return Fault.DENIED
    if status in (304, 412):  # older MinIO answers 304 to a write that is only for an absent key
        return Fault.PRECONDITION
    return Fault.UNREACHABLE if status < 400 or call.operation == "HeadBucket" else Fault.PERMANENT


def _message(call: Call, reply: ErrorReply) -> str:
    return f"{_subject(call)}: {reply.code}" + (f" ({reply.detail})" if reply.detail else "")


def _hint(call: Call, reply: ErrorReply, fault: Fault) -> str:
    known = _HINTS.get(reply.code) or _HINT_BY_FAULT.get(fault)
    return known or denials.cure_for(reply.detail) or _permissions(call, reply)


def _subject(call: Call) -> str:
    subject = f"{call.source} to {call.url}" if call.source else call.url
    return f"{call.operation} failed for {subject if subject.isprintable() else ascii(subject)[1:-1]}"


def _permissions(call: Call, reply: ErrorReply) -> str:
    needs = [_ACTIONS.get(call.operation, "s3:PutObject")]
    needs += [action for name, action in _ACTION_BY_PARAMETER.items() if name in call.params]
    if "IfMatch" in call.params and call.operation in ("PutObject", "CopyObject", "CompleteMultipartUpload"):
        needs.append("s3:GetObject on the target")
    hint = f"it needs {', and '.join(needs)}"
    if "ExpectedBucketOwner" in call.params:
        hint += "; the bucket must also belong to the expected owner"
    return hint + ("; wrong keys get the same answer" if reply.is_bare else "")


def _printable(text: str, keys: Iterable[str | None]) -> str:
    """A server's words on one line, with nothing secret and nothing that a terminal would obey."""
    for secret in keys:
        if secret and len(secret) >= 8:  # a short dummy would blot out ordinary words
            text = text.replace(secret, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:_MAX_DETAIL_CHARACTERS]).split())
