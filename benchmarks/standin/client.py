"""Start the S3 stand-in, fill it, make it fail, and ask what happened.

    with run_standin() as s3:                       # in a test, the `standin` fixture
        work, results = s3.bucket(), s3.bucket()
        s3.generate(f"{work}/run/", 3000)
        s3.seed(f"{work}/run/", {"huge.bam": 12 * 2**30, "note.txt": b"real bytes"})
        s3.fault("error", status=500, operation="CopyObject", key="out/note.txt", times=2)
        ...                                         # run a tool with the environment os.environ | s3.env
        assert s3.compare(f"{work}/run/", f"{results}/out/").identical
        assert s3.count("CopyObject", status=500) == 2 and not s3.uploads()

A `where` is `bucket`, `bucket/prefix` or `s3://bucket/prefix`, and the keys given or returned with it are
relative to that prefix. Operations have S3's names: `CopyObject`, `UploadPartCopy`, `ListObjectsV2`.
Control calls are not S3 requests: they are not counted, wait for nothing and never meet a fault.
Any access key is accepted, so give each process its own to tell their requests apart.
"""

import base64
import json
import os
import secrets
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.standin.messages import OPERATIONS
from outhaul.demo.servers import HOST, S3Server, ServerProcess, free_port

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Comparison:
    matched: int
    missing: list[str]
    wrong: list[str]
    extra: list[str]

    @property
    def identical(self) -> bool:
        """The source holds something, and the target holds exactly that."""
        return self.matched > 0 and not (self.missing or self.wrong or self.extra)


@dataclass(frozen=True)
class Object:
    size: int
    etag: str  # without quotes
    content: str  # the same for a source and its faithful server-side copy, in whatever parts
    modified: str
    version: str
    checksum: dict[str, str] | None  # algorithm, value, type
    headers: dict[str, str]  # content-type, cache-control and the like, in lower case
    metadata: dict[str, str]
    tags: dict[str, str]
    storage_class: str
    sse: str
    kms_key_id: str
    acl: str
    archive_status: str
    restored: bool


@dataclass(frozen=True)
class Logged:
    time: float  # of arrival, as `time.time()`
    operation: str
    bucket: str
    key: str
    source: str  # bucket/key, for a copy
    query: dict[str, str]
    access_key: str
    headers: dict[str, str]  # in lower case
    status: int | None  # None until answered; 0 if dropped


@dataclass(frozen=True)
class Stats:
    """Since the last `reset` or `clear_counts`."""

    by_operation: Counter[str]
    by_access_key: Counter[str]
    by_status: Counter[int]
    in_flight: int  # now, queued and stalled requests included
    stalled: int
    held: int  # in the tail
    connections: int
    peak_in_flight: int
    peak_by_access_key: dict[str, int]  # served at once, so never above `slots`
    cpu_s: float  # the stand-in's own


class StandIn(S3Server):
    """A running stand-in: `.url`, `.env` and `.client` (boto3) as for any S3 server, and its controls."""

    def __init__(self, url: str, control_port: int, ca_bundle: Path | None = None) -> None:
        super().__init__(url, ca_bundle)
        self.control_port = control_port

    def _call(self, method: str, /, **arguments: Any) -> Any:
        with closing(HTTPConnection(HOST, self.control_port, timeout=300)) as connection:
            connection.request("POST", f"/{method}", json.dumps(arguments).encode())
            reply = connection.getresponse()
            result = json.load(reply)
        if reply.status != 200:
            raise ValueError(f"the stand-in refused {method}: {result}")
        return result

    # Setting up

    def reset(self, **settings: Any) -> None:
        """Forget every bucket, fault, limit, count and setting; then `configure(**settings)`."""
        self._call("reset")
        self.configure(**settings)

    def configure(self, **settings: Any) -> None:
        """Change any of these, and keep the rest.

        latency_scale=1         multiplies every wait below; the `standin` fixture sets it to 0
        head_s=0.015            a HEAD, any other read, and any refusal
        list_s=0.1              a listing page
        write_s=0.05            a write, which lands when its wait ends
        copy_bytes_per_s=100e6  each copy request's speed, on top of `write_s`
        tail_share=0            the share of requests that take `tail_s` longer, half of them after landing
        tail_s=10               which `latency_scale` leaves alone
        prefix_writes_per_s=None, prefix_reads_per_s=None   what each bucket's top folders take; then 503
        slots=None              requests served at once for each access key; the rest queue
        page_entries=1000       the longest page of any listing
        clock_skew_s=0          the server's clock is this far ahead; past 15 minutes it refuses requests
        log=False               keep each request for `log()`
        """
        self._call("configure", **settings)

    def bucket(self, stem: str = "bucket", **options: Any) -> str:
        """Make a new, empty bucket with the options of `configure_bucket`, and return its unique name."""
        name = f"{stem}-{secrets.token_hex(5)}"
        self.configure_bucket(name, **options)
        return name

    def configure_bucket(self, name: str, **options: Any) -> None:
        """Change a bucket, making it if need be.

        region=""             if set, a request signed for another region is refused, with x-amz-bucket-region
        redirect_status=301   of that refusal: 301, 307 or 400
        versioned=False       writes get version ids, and old versions stay readable
        requester_pays=False  requests need x-amz-request-payer
        owner="111122223333"  for the expected-owner headers
        acls=False            if off, only bucket-owner-full-control passes
        sse="AES256", kms_key_id=""   the default encryption; under aws:kms each write gets a new ETag
        """
        self._call("bucket", name=name, **options)

    def remove_bucket(self, where: str) -> None:
        """Drop a bucket with all that it holds."""
        self._call("remove_bucket", where=where)

    def limit_writes(self, where: str, per_second: float | None, burst: float | None = None) -> None:
        """Answer 503 SlowDown to writes there beyond this rate; None lifts it. `burst` is 0.1 s's worth."""
        self._call("limit_writes", where=where, per_second=per_second, burst=burst)

    def seed(self, where: str, objects: Mapping[str, int | bytes], age_s: float = 0, **options: Any) -> None:
        """Make or replace objects, each from a size or from real bytes. The bucket is made if need be.

        A size gives new, invented content each time. A GET returns it repeatably, but its ETag is not the
        true MD5 of those bytes. `age_s` dates the objects back. Options apply to all of them:

        headers={"content-type": ...}, metadata={...}, tags={...}, acl, sse, kms_key_id
        storage_class, archive_status, restored   GLACIER and DEEP_ARCHIVE are unreadable until restored
        checksum="SHA256"   store a whole-object checksum; by default there is none, as on old objects
        parts=3             a multipart ETag, which objects over 5 GiB always have
        origin="name"       objects of one origin and one size have the same content
        """
        encoded = {
            key: base64.b64encode(value).decode() if isinstance(value, bytes) else value
            for key, value in objects.items()
        }
        self._call("seed", where=where, objects=encoded, age_s=age_s, **options)

    def generate(
        self,
        where: str,
        count: int,
        size: int = 4096,
        shape: str = "hashed",
        age_s: float = 0,
        **options: Any,
    ) -> None:
        """Seed `count` objects named `ab/<30 hex digits>/name`, four to a folder, or in one `flat` folder."""
        self._call("generate", where=where, count=count, size=size, shape=shape, age_s=age_s, **options)

    def clone(self, source: str, target: str) -> None:
        """Duplicate a prefix at once: to keep, before a move, something to `compare` with."""
        self._call("clone", source=source, target=target)

    # Failing

    def fault(self, kind: str, *, operation: Names = None, **rule: Any) -> int:
        """Add a rule, and return its number. The first rule that strikes a request decides its fate.

        Kinds:
            error           `status` and `code`, either of which implies the other (default 500
                            InternalError), and `message`; code="" sends no body
            error_in_200    the same, inside a 200
            empty_200       a 200 with no body
            cut_200         a 200 whose body breaks off
            reset           the connection is reset
            lost_reply      the request takes effect, then the connection is reset
            stall           nothing happens until `release()`
            delay           it takes `seconds` longer, whatever `latency_scale` is
            replace_source  the request goes through, and the object that it read gets new content
        With landed=True, the request takes effect first, and only its reply suffers.

        Which requests (all that are given must match):
            operation           a name, or several
            bucket, key, prefix, regex   of the request's own object: a copy's target, or a listing's prefix.
                                In DeleteObjects, an `error` rule that names keys fails just those keys.
            source              a copy's source key
            access_key, token   who signed it, and with which session token
            header              a header that it carries
        How often:
            after=0             spare this many matching requests first
            times=None          strike this many, or all
            probability=1, seed=0
        """
        return self._call("fault", kind=kind, operation=operation and _names(operation), **rule)

    def expire(self, *, access_key: str | None = None, token: str | None = None) -> int:
        """Answer 400 ExpiredToken to everything signed with these credentials."""
        message = "The provided token has expired."
        return self.fault("error", code="ExpiredToken", message=message, access_key=access_key, token=token)

    def replace_source(self, key: str, after: int = 1, operation: Names = None) -> int:
        """Give the source `key` new content of the same size, once `after` copy requests have read it."""
        return self.fault("replace_source", operation=operation, source=key, after=after - 1, times=1)

    def hits(self, rule: int) -> int:
        """How many requests a rule has struck."""
        return self._call("hits", rule=rule)

    def clear_faults(self, rule: int | None = None) -> None:
        """Remove one rule, or all. Stalled requests stay stalled."""
        self._call("clear_faults", rule=rule)

    def release(self, *, drop: bool = False) -> int:
        """Let stalled requests go on, even if their senders have gone, or drop them. Returns their number."""
        return self._call("release", drop=drop)

    def drop_connections(self) -> None:
        """Reset every open connection, idle or not. Requests under way still land."""
        self._call("drop_connections")

    def go_away(self, seconds: float | None = None) -> None:
        """Drop every connection and refuse new ones, for a time or until `come_back()`."""
        self._call("go_away", seconds=seconds)

    def come_back(self) -> None:
        self._call("come_back")

    # Looking

    def keys(self, where: str) -> list[str]:
        return self._call("keys", where=where)

    def objects(self, where: str) -> dict[str, Object]:
        return {key: Object(**fields) for key, fields in self._call("objects", where=where).items()}

    def compare(self, source: str, target: str, *, headers: bool = False) -> Comparison:
        """Compare two prefixes by content, and by headers and metadata too if asked."""
        return Comparison(**self._call("compare", source=source, target=target, headers=headers))

    def uploads(self) -> list[dict[str, Any]]:
        """Open multipart uploads, each with its bucket, key, upload_id, access_key and parts (numbers)."""
        return self._call("uploads")

    def writes(self, where: str, at_least: int = 1) -> dict[str, int]:
        """How often each key was written by a put, a copy or a completed upload."""
        return self._call("writes", where=where, at_least=at_least)

    def count(
        self,
        operation: Names = None,
        *,
        access_key: str | None = None,
        bucket: str | None = None,
        status: int | None = None,
    ) -> int:
        """Requests that have arrived or, given a `status`, been answered with it (0 for dropped)."""
        wanted = operation and _names(operation)
        rows = self._call("stats")["arrived" if status is None else "answered"]
        return sum(
            row[-1]
            for row in rows
            if (wanted is None or row[0] in wanted)
            and access_key in (None, row[1])
            and bucket in (None, row[2])
            and status in (None, row[3])
        )

    def stats(self) -> Stats:
        stats = self._call("stats")
        by_operation, by_access_key, by_status = Counter(), Counter(), Counter()
        for operation, access_key, _, number in stats.pop("arrived"):
            by_operation[operation] += number
            by_access_key[access_key] += number
        for *_, status, number in stats.pop("answered"):
            by_status[status] += number
        return Stats(by_operation, by_access_key, by_status, **stats)

    def log(self, operation: Names = None) -> list[Logged]:
        """Requests in order of arrival, since `configure(log=True)`."""
        wanted = operation and _names(operation)
        entries = (Logged(**entry) for entry in self._call("log"))
        return [entry for entry in entries if wanted is None or entry.operation in wanted]

    def clear_counts(self) -> None:
        """Zero the counts, the stats, the log and the number of writes to each key."""
        self._call("clear_counts")

    def wait_until(self, condition: Callable[[], object], timeout_s: float = 30) -> None:
        """Poll until the condition holds: `s3.wait_until(lambda: s3.stats().stalled)`."""
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"still waiting after {timeout_s} s: {self.stats()}")
            time.sleep(0.01)


def _names(operation: str | Sequence[str]) -> list[str]:
    """A misspelt operation would otherwise count as one that was never sent."""
    names = [operation] if isinstance(operation, str) else list(operation)
    if unknown := set(names) - OPERATIONS:
        raise ValueError(f"no operation is called {', '.join(unknown)}")
    return names


@contextmanager
def run_standin(*, tls: bool = False, host: str = HOST, **settings: Any) -> Iterator[StandIn]:
    """A stand-in in a process of its own, with the settings of `configure`. With `tls`, `.env` trusts it."""
    port, control_port = free_port(), free_port()
    with tempfile.TemporaryDirectory(prefix="outhaul-standin-") as folder:
        log, ca_bundle = Path(folder, "standin.log"), Path(folder, "ca.pem") if tls else None
        command = [
            sys.executable,
            "-m",
            "benchmarks.standin",
            f"--host={host}",
            f"--port={port}",
            f"--control-port={control_port}",
        ]
        command += [f"--parent={os.getpid()}", *([f"--tls={ca_bundle}"] if tls else [])]
        env = {"PYTHONPATH": str(Path(__file__).parents[2])}
        with ServerProcess("the stand-in", command, log, lambda: b"S3 at" in log.read_bytes(), env).running():
            server = StandIn(f"{'https' if tls else 'http'}://{host}:{port}", control_port, ca_bundle)
            server.configure(**settings)
            try:
                yield server
            finally:
                sys.stderr.write(log.read_text().partition("\n")[2])  # tracebacks, if it had any
