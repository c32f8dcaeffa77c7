"""Both engines take a reply that the AWS SDK takes, and can do without any one header or operation."""

import re

import pytest

import outhaul
from tests.support import fronts
from tests.support.repeats import repeat

FILES = {"a b": b"one", "qc/b": b"two", "large": bytes((5 << 20) + 1)}


def body(pattern, replacement):
    def amend(request, answer):
        if request.operation != "GetObject":
            answer.body = re.sub(pattern, replacement, answer.body, flags=re.DOTALL)

    return amend


def only(operation, amend):
    return lambda request, answer: request.operation == operation and amend(request, answer)


def etag_in_the_header(request, answer):
    if request.operation in ("CopyObject", "UploadPartCopy", "CompleteMultipartUpload"):
        answer.headers["etag"] = re.search(rb"<ETag>(?:&#34;)?([\w-]+)", answer.body)[1].decode()
        answer.body = b""


def weak_etags(request, answer):
    if "etag" in answer.headers:
        answer.headers["etag"] = "W/" + answer.headers["etag"]


LOOSE = {
    "other roots": body(rb"(</?\w+)Result\b", rb"\1Response"),
    "a prefix for the namespace": body(
        rb"<(/?)(?=[A-Z])|(xmlns)=", lambda m: b"xmlns:s=" if m[2] else b"<%ss:" % m[1]
    ),
    "a byte-order mark": body(rb"\A(?=.)", b"\xef\xbb\xbf"),
    "indented": body(rb"(</\w+>)", rb"\1\n  "),
    "a copy with no ETag": only("CopyObject", body(rb"<ETag>.*</ETag>", b"")),
    "a listing with no ETags": only("ListObjectsV2", body(rb"<ETag>.*?</ETag>", b"")),
    "the ETag in a header": etag_in_the_header,
    "weak ETags": weak_etags,
    "a count too high": body(rb"<KeyCount>\d+", b"<KeyCount>999"),
    "a count of nothing": body(rb"<KeyCount>\d+", b"<KeyCount>0"),
    "no word on truncation": body(rb"<IsTruncated>false</IsTruncated>", b""),
    "dates with an offset": body(rb"Z</LastModified>", b"+00:00</LastModified>"),
    "quiet deletes": body(rb"<Deleted>.*</Deleted>", b""),
    "deletes with no body": only("DeleteObjects", body(rb".+", b"")),
    "no tag set": body(rb"<TagSet>.*</TagSet>", b""),
}
HEADERS = [
    *("content-md5", "if-match", "if-none-match", "x-amz-copy-source", "x-amz-copy-source-if-match"),
    *("x-amz-copy-source-range", "x-amz-mp-object-size", "x-amz-checksum-mode", "x-amz-tagging-directive"),
]
OPERATIONS = [
    *("HeadBucket", "ListObjectsV2", "CopyObject", "UploadPartCopy", "CreateMultipartUpload"),
    *("DeleteObjects", "GetObjectTagging", "ListMultipartUploads"),
]


def publish_prune_and_move(place, engine):
    place.put(place.W, FILES)
    place.put(place.R, {"qc/stale": b"stale", "a b": b"older"})
    options = {"engine": engine, "multipart_threshold": "5MiB", "max_attempts": 1}
    assert outhaul.publish(place.W, place.R, prune=True, **options).copied == 3
    assert outhaul.publish(place.W, place.R, **options).skipped == 3
    moved = f"s3://{place.results}/moved/"
    outhaul.publish(place.W, moved, mode="move", **options)
    assert (place.read(place.R), place.read(moved), place.names(place.W)) == (FILES, FILES, [])


@pytest.mark.parametrize("engine", ["native", repeat("boto3")])
@pytest.mark.parametrize("how", LOOSE)
def test_a_loose_reply(place_on, how, engine):
    place = place_on(fronts.Front)
    place.server.amend = LOOSE[how]
    publish_prune_and_move(place, engine)


@pytest.mark.parametrize(
    "answer", [repeat((501, "NotImplemented")), (400, "InvalidArgument")], ids=["501", "400"]
)
@pytest.mark.parametrize("feature", HEADERS + OPERATIONS)
def test_a_refusal_of_any_one_thing_that_nobody_asked_for(place_on, feature, answer):
    def vet(request):
        if request.has(feature) or request.operation == feature:
            raise fronts.Refused(*answer)

    place = place_on(fronts.Front)
    place.server.vet = vet
    publish_prune_and_move(place, "native")


def test_a_store_that_takes_a_copy_for_an_empty_write_is_found_out(place_on):
    place = place_on(fronts.Front)
    place.server.vet = lambda request: request.headers.pop("x-amz-copy-source", None)
    publish_prune_and_move(place, "native")


def test_a_source_that_changed_fails_where_its_condition_is_ignored(place_on):
    def vet(request):
        if request.headers.pop("x-amz-copy-source-if-match", None):
            place.put(place.W, {"a": b"new"})

    place = place_on(fronts.Front)
    place.put(place.W, {"a": b"old"})
    place.server.vet = vet
    with pytest.raises(outhaul.PublishError, match="changed after it was planned"):
        outhaul.publish(place.W, place.R)


@pytest.mark.parametrize("operation", ["CopyObject", "PutObject"])
def test_a_success_with_no_etag_is_not_believed_of_an_older_target(place_on, tmp_path, operation):
    class Idle(fronts.Front):
        def forward(self, request):
            if request.operation == operation and self.sent[operation] == 1:
                said = (
                    b"<CopyObjectResult><LastModified>2026-01-02T03:04:05Z</LastModified></CopyObjectResult>"
                )
                return fronts.Answer(200, {}, said * (operation == "CopyObject"))
            return super().forward(request)

    place = place_on(Idle)
    place.put(place.W, {"a": b"new"})
    place.put(place.R, {"a": b"old"})
    (tmp_path / "a").write_bytes(b"new")
    outhaul.publish(place.W + "a" if operation == "CopyObject" else "a", place.R, retry_delay=0.01)
    assert place.read(place.R) == {"a": b"new"}


def test_a_bad_request_for_one_files_tags_is_not_taken_for_no_tags(place_on):
    def vet(request):
        if request.operation == "GetObjectTagging" and request.path.endswith("/b"):
            raise fronts.Refused(400, "InvalidArgument")

    place = place_on(fronts.Front)
    place.put(place.W, {"a": b"1", "b": b"2"}, Tagging="project=atlas")
    place.server.vet = vet
    with outhaul.Publisher(keep_source_tags=True, fail_on_error=False) as publisher:
        failed = [publisher.submit(place.W + name, place.R).result().failed for name in "ab"]
    assert (failed, place.names(place.R)) == ([0, 1], ["a"])


def test_an_object_too_large_to_send_whole_is_not_read(place_on):
    place = place_on("barest", behind="standin")
    place.server.behind.seed(place.W, {"huge": 6 << 30})
    with pytest.raises(outhaul.PublishError, match="too large for one request"):
        outhaul.publish(place.W, place.R)
    assert not place.server.sent["GetObject"]


@pytest.mark.parametrize("answer", [(501, "NotImplemented"), (400, "InvalidArgument")], ids=["501", "400"])
def test_a_store_that_calls_itself_amazon_may_still_refuse(place_on, answer):
    def vet(request):
        if request.has("if-none-match", "x-amz-object-annotation-directive"):
            raise fronts.Refused(*answer)

    place = place_on(fronts.Front)
    place.server.name, place.server.vet = "AmazonS3", vet
    publish_prune_and_move(place, "native")
