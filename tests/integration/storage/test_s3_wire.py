"""What both S3 engines make of a server that misbehaves, and how many requests they send it."""

import asyncio
import contextlib
import hashlib
import json
import re
import socket
import ssl
import struct
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
import trustme
import uvloop

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.bodies import CHUNK_BYTES, Body
from outhaul_core.storage.s3 import http
from outhaul_core.storage.s3 import store as s3_store
from outhaul_core.storage.store import ABSENT, Connection, Entry, Properties, Upload
from outhaul_core.storage.stores import Stores

RESULT = b"<CopyObjectResult><ETag>&quot;abc&quot;</ETag></CopyObjectResult>"
RESET, STALL, HANG_UP = object(), object(), object()


def reply(status=200, body=b"", *headers):
    head = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", "Server: AmazonS3", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body


def error(status, code, *headers, message="why"):
    return reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode(), *headers)


GOOD = reply(200, RESULT)


class Scripted:
    """Answers each request with the next of `steps`: bytes, a mishap, or a tuple of them."""

    def __init__(self, runner, engine):
        self.run, self.engine = runner.run, engine
        self.steps, self.heads, self.connections, self.hung_up = [], [], 0, 0
        self.closing, self.reads_bodies = [], True

    def store(self, *steps, tls=None, **options):
        self.steps = list(steps)
        server = self.run(asyncio.start_server(self.serve, "127.0.0.1", 0, ssl=tls))
        url = f"http{'s' * bool(tls)}://user:hunter2@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self.stores = Stores(Connection(url, **options), self.engine)
        self.closing.append((server, self.stores))
        return self.stores.target("s3://bucket/")

    def fails(self, call):
        with pytest.raises(StoreError) as caught:
            self.run(call)
        return caught.value

    async def serve(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode():
                if self.reads_bodies and (length := re.search(r"(?i)content-length: *(\d+)", head)):
                    await reader.readexactly(int(length[1]))
                self.heads.append(re.sub(r"(?m)^([\w-]+): ?", lambda name: name[1].lower() + ":", head))
                step = self.steps.pop(0)
                for action in step if isinstance(step, tuple) else [step]:
                    if isinstance(action, bytes):
                        writer.write(action)
                        continue
                    if action is RESET:
                        linger = struct.pack("ii", 1, 0)
                        writer.get_extra_info("socket").setsockopt(
                            socket.SOL_SOCKET, socket.SO_LINGER, linger
                        )
                    elif action is STALL:
                        await reader.read()
                        self.hung_up += 1
                    return


@pytest.fixture(params=["native", "boto3"])
def wire(request):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        scripted = Scripted(runner, request.param)
        yield scripted
        for server, stores in scripted.closing:
            runner.run(stores.close())
            server.close()


native_only = pytest.mark.parametrize("wire", ["native"], indirect=True)


def copy(store):
    return store.copy("s3://work/a b", "abc", "s3://bucket/b", ABSENT, Properties())


FAILURES = {
    "reset": (RESET, Fault.TRANSIENT, "ConnectionError"),
    "stall": (STALL, Fault.TRANSIENT, "Timeout"),
    "stall-in-200": ((GOOD[:-9], STALL), Fault.TRANSIENT, "Timeout"),
    "cut-off-200": ((GOOD[:-9], HANG_UP), Fault.TRANSIENT, "ConnectionError"),
    "empty-200": (reply(200, b"  \n"), Fault.TRANSIENT, "BadReply"),
    "half-a-document": (reply(200, RESULT[:-9]), Fault.TRANSIENT, "BadReply"),
    "no-etag": (reply(200, b"<CopyObjectResult/>"), Fault.TRANSIENT, "BadReply"),
    "endless": (reply(200, b" " * (17 << 20) + RESULT), Fault.TRANSIENT, "BadReply"),
    "error-in-200": (error(200, "InternalError"), Fault.TRANSIENT, "InternalError"),
    "slow-down-in-200": (error(200, "SlowDown"), Fault.THROTTLED, "SlowDown"),
    "bare-503": (reply(503), Fault.THROTTLED, "ServiceUnavailable"),
    "gateway": (reply(502, b"<html>"), Fault.TRANSIENT, "HTTP502"),
    "conflict": (error(409, "ConditionalRequestConflict"), Fault.TRANSIENT, "ConditionalRequestConflict"),
    "denied": (error(403, "AccessDenied"), Fault.DENIED, "AccessDenied"),
    "archived": (error(403, "InvalidObjectState"), Fault.PERMANENT, "InvalidObjectState"),
    "bad-keys": (error(403, "SignatureDoesNotMatch"), Fault.UNREACHABLE, "SignatureDoesNotMatch"),
    "expired-for-good": (error(400, "ExpiredToken"), Fault.UNREACHABLE, "ExpiredToken"),
    "redirect-to-another-host": (
        error(301, "PermanentRedirect", "x-amz-bucket-region: x.invalid/"),
        Fault.UNREACHABLE,
        "PermanentRedirect",
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_sorted_and_worded_after_exactly_one_request(wire, name):
    step, fault, code = FAILURES[name]
    failure = wire.fails(copy(wire.store(step, GOOD, timeout_s=0.25 if "stall" in name else 60)))
    assert (failure.fault, failure.code, len(wire.heads)) == (fault, code, 1)
    assert f"CopyObject failed for s3://work/a b to s3://bucket/b: {code}" in failure.message
    assert failure.hint and "hunter2" not in str(failure)


@pytest.mark.parametrize("code", ["SignatureDoesNotMatch", "AccessDenied"])
def test_a_token_that_the_server_echoes_is_not_shown(wire, monkeypatch, code):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-session-token")
    failure = wire.fails(copy(wire.store(error(403, code, message="saw the-session-token"))))
    assert "the-session-token" in wire.heads[0] and "the-session-token" not in str(failure)


def test_a_denial_passes_the_check_but_is_never_taken_for_absence(wire):
    store = wire.store(reply(403), reply(403))
    wire.run(store.check("s3://bucket/a"))
    failure = wire.fails(store.stat("s3://bucket/a"))
    assert failure.fault is Fault.DENIED and "s3:ListBucket" in failure.hint


def test_a_conflict_on_completion_means_that_the_upload_is_gone(wire):
    store = wire.store(error(409, "ConditionalRequestConflict"))
    completion = store.complete_upload(Upload("s3://bucket/a", "1"), [], 0, ABSENT, Properties())
    assert wire.fails(completion).fault is Fault.UPLOAD_GONE


@pytest.mark.parametrize("padding", [b"", b" \n"])
@pytest.mark.parametrize("echo", [b"a", b"a&#x1;"])
def test_a_completion_that_is_padded_or_echoes_an_odd_key_succeeds_at_once(wire, padding, echo):
    root = b"CompleteMultipartUploadResult"
    body = b'%s<?xml version="1.0"?><%s><Key>%s</Key><ETag>e-1</ETag></%s>' % (padding, root, echo, root)
    completion = wire.store(reply(200, body)).complete_upload(
        Upload("s3://bucket/a", "1"), [], 0, ABSENT, Properties()
    )
    assert (wire.run(completion).etag, len(wire.heads)) == ("e-1", 1)


def test_a_missing_bucket_is_not_taken_for_a_missing_object(wire):
    store = wire.store(reply(404, b"", "x-minio-error-code: NoSuchBucket"))
    assert wire.fails(store.stat("s3://bucket/a")).fault is Fault.UNREACHABLE


def test_an_empty_reply_is_not_taken_for_an_empty_listing_or_for_no_tags(wire):
    store = wire.store(*[reply(200)] * 3)
    url = "s3://bucket/a"
    for request in store.list(url), store.tags(url), store.open_uploads(url, 0):
        assert wire.fails(request).code == "BadReply"


def test_an_expires_header_that_is_no_date_is_kept_as_it_is(wire):
    known = "ETag: e", "Last-Modified: Fri, 02 Jan 2026 03:04:05 GMT", "Expires: never"
    store = wire.store(reply(200, b"", *known), GOOD)
    headers = wire.run(store.stat("s3://bucket/a")).headers
    wire.run(store.copy("s3://bucket/a", "e", "s3://bucket/b", ABSENT, Properties(headers)))
    assert "expires:never" in wire.heads[1]


def test_a_key_whose_deletion_is_not_confirmed_is_deleted_by_itself(wire):
    confirmed = reply(200, b"<DeleteResult><Deleted><Key>a</Key></Deleted></DeleteResult>")
    store = wire.store(confirmed, error(403, "AccessDenied"))
    staying = wire.run(store.delete([Entry(f"s3://bucket/{key}", 1, "e", "") for key in "ab"]))
    assert list(staying) == ["s3://bucket/b"] and "content-md5:" in wire.heads[0]
    assert wire.heads[1].startswith("DELETE /bucket/b ") and 'if-match:"e"' in wire.heads[1]


def test_a_listing_goes_on_through_an_empty_page(wire):
    page = b"<ListBucketResult><IsTruncated>%s</IsTruncated>%s</ListBucketResult>"
    token = b"<NextContinuationToken>t+1</NextContinuationToken>"
    store = wire.store(reply(200, page % (b"true", token)), reply(200, page % (b"false", b"")))
    assert wire.run(store.list("s3://bucket/")) == ([], None)
    assert "continuation-token=t%2B1" in wire.heads[1]


def test_the_expected_owner_is_sent_for_the_target_only(wire):
    target = wire.store(reply(404), reply(404), request_payer=True, expected_bucket_owner="111122223333")
    for store in (target, wire.stores.source("s3://work/")):
        assert wire.run(store.stat("s3://bucket/a")) is None
    assert ["expected-bucket-owner:111122223333" in head for head in wire.heads] == [True, False]
    assert all("request-payer:requester" in head for head in wire.heads) and wire.connections == 1


@pytest.mark.parametrize("status", [301, 307, 400])
def test_a_buckets_region_is_learnt_once(wire, status):
    store = wire.store(reply(status, b"", "x-amz-bucket-region: eu-west-2"), GOOD, GOOD)
    assert wire.run(copy(store)).etag == wire.run(copy(store)).etag == "abc"
    assert ["/eu-west-2/s3/" in head for head in wire.heads] == [False, True, True]


@pytest.mark.parametrize(
    "refusal",
    [reply(301), error(301, "PermanentRedirect"), error(400, "IllegalLocationConstraintException")],
    ids=["bare", "redirect", "constraint"],
)
def test_a_refusal_that_names_no_region_is_followed_by_one_question(wire, refusal):
    named = reply(403, b"", "x-amz-bucket-region: ap-east-1")
    store = wire.store(refusal, named, GOOD, GOOD)
    assert wire.run(copy(store)).etag == wire.run(copy(store)).etag == "abc"
    assert [(head[:4], "/ap-east-1/s3/" in head) for head in wire.heads[1:]] == [
        ("HEAD", False),
        ("PUT ", True),
        ("PUT ", True),
    ]


def test_a_region_that_only_the_message_names_is_taken(wire):
    said = "the region 'us-east-1' is wrong; expecting 'fr-par'"
    wire.run(copy(wire.store(error(400, "AuthorizationHeaderMalformed", message=said), GOOD)))
    assert "/fr-par/s3/" in wire.heads[1]


def test_a_web_page_is_not_taken_for_an_empty_listing_or_for_no_tags(wire):
    store = wire.store(*[reply(200, b"<html><body>Sign in to this network</body></html>")] * 3)
    url = "s3://bucket/a"
    for request in store.list(url), store.tags(url), store.open_uploads(url, 0):
        assert wire.fails(request).code == "BadReply"


def test_a_wrong_clock_is_corrected_from_the_reply(wire):
    there = time.time() + 7200
    wire.run(
        copy(wire.store(error(403, "RequestTimeTooSkewed", f"Date: {formatdate(there, usegmt=True)}"), GOOD))
    )
    signed_at = datetime.fromisoformat(re.search(r"x-amz-date:(\w+)", wire.heads[1])[1])
    assert abs(signed_at - datetime.fromtimestamp(there, UTC)).total_seconds() < 60


def test_expired_keys_are_fetched_again_from_their_process(wire, tmp_path, monkeypatch):
    keys, config = tmp_path / "keys.json", tmp_path / "config"
    config.write_text(f"[profile p]\ncredential_process = cat {keys}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    store = wire.store(GOOD, error(400, "ExpiredToken"), GOOD, GOOD, profile="p")
    for name in ("OLD", "NEW", "UNASKED"):
        fields = {"AccessKeyId": name, "SecretAccessKey": "s", "SessionToken": "t"}
        keys.write_text(json.dumps({"Version": 1, "Expiration": "2999-01-01T00:00:00Z", **fields}))
        wire.run(copy(store))
    assert [re.search(r"Credential=(\w+)", head)[1] for head in wire.heads] == ["OLD", "OLD", "NEW", "NEW"]


def test_having_no_credentials_is_told_before_any_request(wire, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    failure = wire.fails(copy(wire.store()))
    assert (failure.fault, failure.code, wire.connections) == (Fault.UNREACHABLE, "NoCredentials", 0)


@pytest.mark.parametrize("case", ["trusted", "unknown-authority", "another-name", "no-bundle"])
def test_only_a_certificate_that_verifies_is_accepted(wire, tmp_path, monkeypatch, case):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("other.test" if case == "another-name" else "127.0.0.1").configure_cert(tls)
    if case != "no-bundle":
        (trustme.CA() if case == "unknown-authority" else authority).cert_pem.write_to_path(tmp_path / "ca")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca"))
    store = wire.store(reply(200, RESULT, "Connection: close"), GOOD, tls=tls)
    if case == "trusted":
        assert wire.run(copy(store)).etag == wire.run(copy(store)).etag == "abc"
        assert wire.engine == "boto3" or tls.session_stats()["hits"] == 1  # the second handshake resumed
    else:
        failure = wire.fails(copy(store))
        assert (failure.fault, failure.code, wire.heads) == (Fault.UNREACHABLE, "CertificateError", [])


def test_a_connection_that_closed_while_idle_costs_nothing(wire):
    store = wire.store((GOOD, HANG_UP), GOOD)
    wire.run(copy(store))
    wire.run(asyncio.sleep(0.05))
    assert (wire.run(copy(store)).etag, len(wire.heads)) == ("abc", 2)


@pytest.mark.parametrize("headers", [[], ["Connection: close"]])
def test_a_connection_on_which_a_body_was_refused_is_not_used_again(wire, headers):
    """MinIO hangs up just after such a 412, unannounced, so the next request would race with that."""
    store = wire.store(error(412, "PreconditionFailed", *headers, message="x" * 100_000), GOOD, GOOD)
    refusal = wire.fails(store.write("s3://bucket/a", b"data", ABSENT, Properties()))
    assert (refusal.fault, refusal.code) == (Fault.PRECONDITION, "PreconditionFailed")
    assert wire.run(copy(store)) == wire.run(copy(store))
    assert (len(wire.heads), wire.connections) == (3, 2)


@pytest.mark.parametrize("wire", ["boto3"], indirect=True)
def test_a_directory_bucket_is_written_with_the_keys_of_its_session(wire):
    session = (
        b"<CreateSessionResult><Credentials><AccessKeyId>SESSION</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
        b"<SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>"
        b"</CreateSessionResult>"
    )
    wire.store(error(403, "AccessDenied"), reply(200, session), reply(200, b"", 'ETag: "e"'))
    url, properties = "s3://b--use1-az4--x-s3/a", Properties(metadata={"lane": "7"})
    store = wire.stores.target(url)
    assert wire.fails(store.write(url, b"data", ABSENT, properties)).fault is Fault.DENIED
    assert wire.run(store.write(url, b"data", ABSENT, properties)).etag == "e"
    assert ["x-amz-meta-lane:7" in head for head in wire.heads] == [False, False, True]
    assert "Credential=SESSION/" in wire.heads[2]


@native_only
def test_a_request_that_meets_a_closing_connection_is_resent_once(wire):
    store = wire.store(GOOD, HANG_UP, GOOD, HANG_UP, HANG_UP)
    assert wire.run(copy(store)) == wire.run(copy(store))
    assert (wire.fails(copy(store)).code, len(wire.heads)) == ("ConnectionError", 5)


@native_only
def test_a_resend_never_hides_that_the_first_request_may_have_landed(wire):
    store = wire.store(GOOD, HANG_UP, error(412, "PreconditionFailed"), HANG_UP)
    wire.run(copy(store))
    assert wire.fails(copy(store)).fault is Fault.TRANSIENT
    assert wire.fails(store.open_upload("s3://bucket/a", Properties())).fault is Fault.TRANSIENT
    assert len(wire.heads) == 4


@native_only
def test_cancelling_a_request_closes_its_connection(wire):
    async def cancel(store):
        task = asyncio.create_task(copy(store))
        while not wire.heads:
            await asyncio.sleep(0.01)
        task.cancel()
        while not wire.hung_up:
            await asyncio.sleep(0.01)

    store = wire.store(STALL, GOOD)
    wire.run(asyncio.wait_for(cancel(store), 20))
    assert (wire.run(copy(store)).etag, wire.connections) == ("abc", 2)


@native_only
def test_callers_beyond_the_pools_limit_wait(wire, monkeypatch):
    async def many(store):
        return await asyncio.gather(*[copy(store) for _ in range(50)])

    monkeypatch.setattr(http, "MAX_CONNECTIONS", 3)
    assert (len(wire.run(many(wire.store(*[GOOD] * 50)))), wire.connections) == (50, 3)


@native_only
def test_a_proxy_is_used_through_boto3_with_one_warning(wire, monkeypatch, shown):
    wire.store(GOOD)
    [(proxy, _)] = wire.closing
    address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    monkeypatch.setenv("HTTP_PROXY", address)
    stores = Stores(Connection(address))
    wire.closing.append((proxy, stores))
    wire.run(copy(stores.target("s3://bucket/")))
    assert (stores.source("s3://work/").engine, len(shown)) == ("boto3", 1)
    assert wire.heads[0].startswith(f"PUT {address}/bucket/b ")


# Bodies that are not held

DATA = bytes(range(251)) * (3 * CHUNK_BYTES // 251)
WHOLE, STORED = reply(200, DATA, "ETag: e"), reply(200, b"", "ETag: e")
IN_CHUNKS = b"HTTP/1.1 200 X\r\nETag: e\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"


def pour(store, poured, offset=0):
    entry = Entry("s3://bucket/a", offset + len(DATA), "e", "")
    return store.pour(entry, offset, len(DATA), lambda chunks: [*map(poured.extend, chunks)])


def flow(store, times=1, properties=Properties()):  # noqa: B008
    body = Body(times * len(DATA), lambda: iter([DATA] * times))
    return store.write("s3://bucket/a", body, ABSENT, properties)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca"))
    return context


@pytest.mark.parametrize(
    "step",
    [WHOLE, IN_CHUNKS % (len(DATA), DATA), (b"HTTP/1.1 200 X\r\nETag: e\r\n\r\n" + DATA, HANG_UP)],
    ids=["stated-length", "in-chunks", "until-closed"],
)
def test_a_reply_is_poured_however_it_is_framed(wire, step):
    wire.run(pour(wire.store(step), poured := bytearray()))
    assert poured == DATA


SPILLS = {  # the reply, the offset, the error, and whether some bytes may be poured
    "another-version": (reply(200, DATA, "ETag: other"), 0, "PreconditionFailed", False),
    "another-range": (WHOLE, 1, "BadReply", False),
    "denied": (error(403, "AccessDenied"), 0, "AccessDenied", False),
    "too-long": (reply(200, DATA + b"more", "ETag: e"), 0, "BadReply", True),
    "too-short": (reply(200, DATA[:-1], "ETag: e"), 0, "BadReply", True),
    "cut-off": ((WHOLE[:-9], HANG_UP), 0, "ConnectionError", True),
    "reset": ((WHOLE[:-9], RESET), 0, "ConnectionError", True),
    "stall": ((WHOLE[:-9], STALL), 0, "Timeout", True),
}


@pytest.mark.parametrize("name", SPILLS)
def test_only_the_bytes_that_were_asked_for_are_poured(wire, name):
    step, offset, code, may_pour = SPILLS[name]
    store = wire.store(step, step, timeout_s=0.25 if name == "stall" else 60)
    assert wire.fails(pour(store, poured := bytearray(), offset)).code == code
    assert DATA.startswith(poured) and (may_pour or not poured)


def test_bytes_flow_both_ways_over_tls(wire, tls):
    store = wire.store(STORED, WHOLE, tls=tls)
    assert wire.run(flow(store)).etag == "e"
    wire.run(pour(store, poured := bytearray()))
    assert poured == DATA and (wire.engine == "boto3" or wire.connections == 1)


def test_no_bytes_flow_to_a_server_that_is_not_trusted(wire, tls, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca")
    assert (wire.fails(flow(wire.store(STORED, tls=tls))).code, wire.heads) == ("CertificateError", [])


@native_only
@pytest.mark.parametrize("is_tls", [False, True])
def test_a_refusal_that_overtakes_its_body_is_heard(wire, tls, is_tls):
    wire.reads_bodies = False
    store = wire.store((error(412, "PreconditionFailed"), STALL), tls=tls if is_tls else None)
    assert wire.fails(flow(store, times=40)).fault is Fault.PRECONDITION


def test_a_body_that_fails_says_why_and_never_arrives_whole(wire):
    def chunks():
        yield DATA
        if next(passes):
            raise StoreError(Fault.PRECONDITION, "Changed", "it has changed")
        yield b"end"

    store = wire.store(GOOD, STORED)
    wire.run(copy(store))
    passes = iter([False] * (2 if wire.engine == "boto3" else 1) + [True])
    write = store.write("s3://bucket/a", Body(len(DATA) + 3, chunks), ABSENT, Properties())
    assert (wire.fails(write).code, len(wire.heads)) == ("Changed", 1)


@native_only
def test_cancelling_a_flow_closes_its_connection(wire):
    async def cancel(store):
        task = asyncio.create_task(pour(store, poured := bytearray()))
        while not poured:
            await asyncio.sleep(0.01)
        task.cancel()
        while not wire.hung_up:
            await asyncio.sleep(0.01)

    store = wire.store((WHOLE[:-9], STALL), STORED)
    wire.run(asyncio.wait_for(cancel(store), 20))
    assert (wire.run(flow(store)).etag, wire.connections) == ("e", 2)


@native_only
def test_closing_the_store_ends_a_flow_and_does_not_send_it_again(wire):
    async def close_meanwhile(store):
        await flow(store)
        task = asyncio.create_task(flow(store))
        while len(wire.heads) < 2:
            await asyncio.sleep(0.01)
        await store.close()
        await task

    assert (wire.fails(close_meanwhile(wire.store(STORED, STALL))).code, wire.connections) == ("Closed", 1)


@native_only
def test_a_flow_that_meets_a_closed_connection_takes_a_new_one(wire):
    store = wire.store((STORED, HANG_UP), STORED, HANG_UP, STORED)
    assert [wire.run(flow(store)).etag for _ in range(3)] == ["e"] * 3


@native_only
def test_a_body_is_signed_as_well_only_until_the_store_is_known_to_check_its_md5(wire):
    store = wire.store(*[STORED] * 3)
    for properties in Properties(), Properties(), Properties(checksum_algorithm="SHA256"):
        wire.run(flow(store, properties=properties))
    signed = hashlib.sha256(DATA).hexdigest()
    sent = [(re.search(r"content-sha256:(\S+)", head)[1], "content-md5;" in head) for head in wire.heads]
    assert sent == [(signed, True), ("UNSIGNED-PAYLOAD", True), (signed, False)]


@native_only
@pytest.mark.parametrize(
    ("server", "near_s", "is_spared"), [("MinIO", 60, True), ("MinIO", 0, False), ("AmazonS3", 60, False)]
)
def test_only_a_minio_that_is_near_is_spared_a_crowd(wire, monkeypatch, server, near_s, is_spared):
    monkeypatch.setattr(s3_store, "NEAR_S", near_s)
    store = wire.store(reply(200).replace(b"AmazonS3", server.encode()))
    wire.run(store.check("s3://bucket/"))
    assert (store.max_requests == s3_store.NEAR_REQUESTS) == is_spared
