"""A request's life: it arrives, waits for a slot, is checked, takes its time, lands and is answered."""

import asyncio
import calendar
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks.standin import listing, multipart, objects, rules
from benchmarks.standin.buckets import Account, Bucket
from benchmarks.standin.connection import Connection
from benchmarks.standin.faults import Fault, TokenBucket
from benchmarks.standin.messages import COPIES, PROLOG, WRITES, XML_TYPE, Reply, Request, S3Error

MAX_SKEW_S = 15 * 60
NO_REPLY = 0  # the status under which a dropped request is counted

_HANDLERS: dict[str, Callable[[Account, Bucket, Request], Reply]] = {
    "CopyObject": objects.copy_object,
    "HeadObject": objects.head_object,
    "GetObject": objects.head_object,
    "PutObject": objects.put_object,
    "DeleteObject": objects.delete_object,
    "GetObjectTagging": objects.get_object_tagging,
    "PutObjectTagging": objects.set_object_tagging,
    "DeleteObjectTagging": objects.set_object_tagging,
    "CreateMultipartUpload": multipart.create_upload,
    "UploadPart": multipart.upload_part,
    "UploadPartCopy": multipart.upload_part_copy,
    "CompleteMultipartUpload": multipart.complete_upload,
    "AbortMultipartUpload": multipart.abort_upload,
    "ListParts": multipart.list_parts,
    "ListObjects": listing.list_objects,
    "ListObjectsV2": listing.list_objects,
    "ListMultipartUploads": listing.list_uploads,
    "HeadBucket": listing.head_bucket,
    "DeleteBucket": listing.delete_bucket,
    "GetBucketLocation": listing.get_location,
    "GetBucketVersioning": listing.get_versioning,
    "PutBucketVersioning": listing.put_versioning,
}


@dataclass(slots=True)
class Settings:
    """`StandIn.configure` documents these."""

    latency_scale: float = 1.0
    head_s: float = 0.015
    list_s: float = 0.1
    write_s: float = 0.05
    copy_bytes_per_s: float = 100e6
    tail_share: float = 0.0
    tail_s: float = 10.0
    prefix_writes_per_s: float | None = None
    prefix_reads_per_s: float | None = None
    slots: int | None = None
    log: bool = False


@dataclass(slots=True)
class Tally:
    arrived: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # operation, access key, bucket
    answered: Counter[tuple[str, str, str, int]] = field(default_factory=Counter)  # and status
    held: int = 0
    peak_in_flight: int = 0
    peak_by_access_key: Counter[str] = field(default_factory=Counter)
    log: list[dict[str, object]] = field(default_factory=list)
    cpu_at_start_s: float = field(default_factory=time.process_time)


class Service:
    def __init__(self) -> None:
        self.account = Account()
        self.settings = Settings()
        self.tally = Tally()
        self.faults: dict[int, Fault] = {}
        self.write_limits: dict[tuple[str, str], TokenBucket] = {}  # by bucket and prefix
        self._prefix_limits: dict[tuple[str, str, float], TokenBucket] = {}
        self._chance = random.Random(0)
        self.stalled: list[tuple[Connection, Request, Callable[[], None]]] = []
        self.in_flight = 0
        self._serving: Counter[str] = Counter()
        self._waiting: defaultdict[str, deque[tuple[Connection, Request]]] = defaultdict(deque)
        self._loop = asyncio.get_running_loop()

    def receive(self, connection: Connection, request: Request) -> None:
        tally, caller = self.tally, request.access_key
        tally.arrived[request.operation, caller, request.bucket] += 1
        if self.settings.log:
            request.logged = _log_entry(request)
            tally.log.append(request.logged)
        self.in_flight += 1
        if self.in_flight > tally.peak_in_flight:
            tally.peak_in_flight = self.in_flight
        serving = self._serving[caller]
        if self.settings.slots and serving >= self.settings.slots:
            self._waiting[caller].append((connection, request))
            return
        self._serving[caller] = serving + 1
        if serving >= tally.peak_by_access_key[caller]:
            tally.peak_by_access_key[caller] = serving + 1
        self._begin(connection, request)

    def _begin(self, connection: Connection, request: Request) -> None:
        fault = self._fault_for(request) if self.faults else None
        if fault and not fault.landed and fault.kind != "delay":
            self._later(self._refusal_s(), self._misbehave, connection, request, fault, None)
        else:
            self._serve(connection, request, fault)

    def _serve(self, connection: Connection, request: Request, fault: Fault | None) -> None:
        try:
            self._admit(request)
        except S3Error as error:
            self._later(self._refusal_s(), self._answer, connection, request, error.reply(), fault)
            return
        delay_s = self._latency_s(request)
        if self.settings.tail_share and not fault and self._chance.random() < self.settings.tail_share:
            self.tally.held += 1
            fault = Fault("delay", seconds=self.settings.tail_s, landed=self._chance.random() < 0.5)
        if fault and not fault.landed:
            delay_s, fault = delay_s + fault.seconds, None
        elif fault and fault.kind == "replace_source" and request.source_key:
            self._replace(request.source_bucket, request.source_key)
            fault = None
        self._later(delay_s, self._land, connection, request, fault)

    def _admit(self, request: Request) -> None:
        """Raise whatever S3 decides as a request arrives."""
        account = self.account
        if account.clock_skew_s:
            self._check_clock(request)
        if request.operation in ("CreateBucket", "ListBuckets"):
            return
        bucket = account.bucket(request.bucket)
        if bucket.options.region and request.operation != "GetBucketLocation":
            _check_region(bucket, request)
        rules.check_access(request, bucket, "x-amz-expected-bucket-owner")
        if not self._is_within_limits(request):
            raise S3Error("SlowDown", "Please reduce your request rate.")
        if request.operation in COPIES:
            objects.open_source(account, request)

    def _is_within_limits(self, request: Request) -> bool:
        is_write = request.operation in WRITES
        for (bucket, prefix), limit in self.write_limits.items() if is_write else ():
            if bucket == request.bucket and request.key.startswith(prefix) and not limit.admits():
                return False
        if not (rate := self.settings.prefix_writes_per_s if is_write else self.settings.prefix_reads_per_s):
            return True
        key = request.key or request.query.get("prefix", "")
        if (where := (request.bucket, key[: key.find("/") + 1], rate)) not in self._prefix_limits:
            self._prefix_limits[where] = TokenBucket(rate, burst=rate)
        return self._prefix_limits[where].admits()

    def _check_clock(self, request: Request) -> None:
        try:
            signed_at = calendar.timegm(time.strptime(request.headers["x-amz-date"], "%Y%m%dT%H%M%SZ"))
        except (KeyError, ValueError):
            raise S3Error("AccessDenied", "AWS authentication requires a valid x-amz-date header") from None
        if abs(signed_at - self.account.second()) > MAX_SKEW_S:
            message = "The difference between the request time and the current time is too large."
            raise S3Error("RequestTimeTooSkewed", message, ServerTime=self.account.now())

    def _latency_s(self, request: Request) -> float:
        settings, operation = self.settings, request.operation
        if operation in COPIES:
            seconds = settings.write_s + request.source_range[1] / settings.copy_bytes_per_s
        elif operation in WRITES:
            seconds = settings.write_s
        else:
            seconds = settings.list_s if operation.startswith("List") else settings.head_s
        return seconds * settings.latency_scale

    def _refusal_s(self) -> float:
        return self.settings.head_s * self.settings.latency_scale

    def _later(self, delay_s: float, step: Callable[..., None], *arguments: object) -> None:
        if delay_s:
            self._loop.call_later(delay_s, step, *arguments)
        else:
            self._loop.call_soon(step, *arguments)

    def _land(self, connection: Connection, request: Request, fault: Fault | None) -> None:
        """A request takes effect even if its sender has gone."""
        try:
            reply = self._perform(request)
        except S3Error as error:
            reply = error.reply()
        self._answer(connection, request, reply, fault)

    def _perform(self, request: Request) -> Reply:
        account = self.account
        if handler := _HANDLERS.get(request.operation):
            return handler(account, account.bucket(request.bucket), request)
        match request.operation:
            case "DeleteObjects":
                check_key = partial(self._check_deleted_key, request)
                return objects.delete_objects(account.bucket(request.bucket), request, check_key)
            case "CreateBucket":
                account.create(request.bucket)
                return Reply()
            case "ListBuckets":
                return listing.list_buckets(account)
        raise S3Error("NotImplemented", f"The stand-in has no {request.method} {list(request.query)}.")

    def _answer(
        self, connection: Connection, request: Request, reply: Reply, fault: Fault | None = None
    ) -> None:
        if fault and fault.landed:
            self._misbehave(connection, request, fault, reply)
            return
        if (
            request.operation == "HeadBucket"
            and reply.status == 403
            and request.bucket in self.account.buckets
        ):
            reply = Reply(403, listing.region_header(self.account.buckets[request.bucket], request))
        connection.send(reply)
        self._finish(request, reply.status)

    def hang_up(self, connection: Connection, request: Request) -> None:
        connection.drop()
        self._finish(request, NO_REPLY)

    def _finish(self, request: Request, status: int) -> None:
        caller = request.access_key
        self.tally.answered[request.operation, caller, request.bucket, status] += 1
        if request.logged:
            request.logged["status"] = status
        self.in_flight -= 1
        if waiting := self._waiting.get(caller):
            self._begin(*waiting.popleft())
        else:
            self._serving[caller] -= 1

    def _fault_for(self, request: Request) -> Fault | None:
        key = request.key or request.query.get("prefix", "")
        for fault in self.faults.values():
            decided_by_key = request.operation == "DeleteObjects" and fault.names_keys
            if not decided_by_key and fault.strikes(request, key):
                return fault
        return None

    def _check_deleted_key(self, request: Request, key: str) -> None:
        for fault in self.faults.values():
            if fault.kind == "error" and fault.names_keys and fault.strikes(request, key):
                raise fault.error()

    def _misbehave(self, connection: Connection, request: Request, fault: Fault, reply: Reply | None) -> None:
        """`reply` is the true one, if the request has taken effect."""
        answer = partial(self._answer, connection, request)
        match fault.kind:
            case "error":
                answer(fault.error().reply())
            case "error_in_200":
                body = fault.error().reply().body
                answer(Reply(200, XML_TYPE, body.replace(b"\n", b"\n    \n", 1)))
            case "empty_200":
                answer(Reply(200, XML_TYPE))
            case "cut_200":
                opening = f"{PROLOG}<{request.operation}Result><LastModified>".ljust(200).encode()
                connection.send_cut_off(reply or Reply(200, XML_TYPE, opening))
                self._finish(request, reply.status if reply else 200)
            case "reset" | "lost_reply":
                self.hang_up(connection, request)
            case "stall":
                go_on = partial(answer, reply) if reply else partial(self._serve, connection, request, None)
                self.stalled.append((connection, request, go_on))
            case "delay":
                self._later(fault.seconds, answer, reply)
            case "replace_source":
                if not request.source_key:
                    self._replace(request.bucket, request.key)
                answer(reply)

    def _replace(self, bucket_name: str, key: str) -> None:
        bucket = self.account.buckets.get(bucket_name)
        if bucket and (old := bucket.objects.get(key)):
            bucket.put(key, objects.replaced(old, f"after {old.etag}", self.account.now()))


def _check_region(bucket: Bucket, request: Request) -> None:
    region, status = bucket.options.region, bucket.options.redirect_status
    if request.signed_region != region:
        code = {301: "PermanentRedirect", 307: "TemporaryRedirect"}.get(
            status, "AuthorizationHeaderMalformed"
        )
        message = f"The region '{request.signed_region}' is wrong; expecting '{region}'"
        raise S3Error(code, message, status, listing.region_header(bucket, request), Region=region)


def _log_entry(request: Request) -> dict[str, object]:
    return {
        "time": time.time(),
        "operation": request.operation,
        "bucket": request.bucket,
        "key": request.key,
        "source": request.source_key and f"{request.source_bucket}/{request.source_key}",
        "query": request.query,
        "access_key": request.access_key,
        "headers": request.headers,
        "status": None,
    }
