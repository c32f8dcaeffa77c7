"""Stepping down drops nothing that the user asked for, and leaves no target with Fusion's tags."""

import pytest

import outhaul
from outhaul_core.storage.lacks import Lack
from tests.support import fronts
from tests.support.repeats import repeat

TEMPORARY = "nextflow.io/temporary=true"


class NoDirective(fronts.Front):
    """It has tags, and a copy always keeps its source's."""

    def vet(self, request):
        fronts.refuse_headers(request, "x-amz-tagging-directive")


class NoDirectiveOrReading(NoDirective):
    def vet(self, request):
        super().vet(request)
        if request.operation == "GetObjectTagging":
            raise fronts.Refused(403, "AccessDenied")


class BrokenTagging(fronts.Storj):
    def vet(self, request):
        super().vet(request)
        if request.operation == "GetObjectTagging":
            raise fronts.Refused(500, "InternalError")


def failures(result):
    return [row.error for row in result.receipt() if row.status == "failed"]


@pytest.mark.parametrize("engine", ["native", repeat("boto3")])
@pytest.mark.parametrize("store", ["seaweedfs", "storj", NoDirective, NoDirectiveOrReading, BrokenTagging])
def test_fusions_tags_never_arrive(place_on, store, engine):
    place = place_on(store)
    plain, tagged = ({f"{kind}{n}": b"data" for n in range(8)} for kind in ("plain", "tagged"))
    place.put(place.W, plain)
    place.put(place.W, tagged, Tagging=TEMPORARY, Metadata={"lane": "7"})

    result = outhaul.publish(place.W, place.R, engine=engine)

    assert place.read(place.R) == plain | tagged
    assert [place.tags(place.R + name) for name in plain | tagged] == [{}] * 16
    assert place.ask("head_object", place.R + "tagged3")["Metadata"] == {"lane": "7"}
    assert result.warnings == (() if store is BrokenTagging else (Lack.TAG_STRIPPING,))


def test_a_gateway_that_calls_itself_minio_is_found_out_by_its_first_copy(place_on):
    place = place_on("storj")
    place.server.name = "MinIO"
    place.put(place.W, dict.fromkeys("abcdef", b"data"), Tagging=TEMPORARY)
    outhaul.publish(place.W, place.R)
    assert [place.tags(place.R + name) for name in "abcdef"] == [{}] * 6


def test_a_store_that_sets_tags_is_not_thereby_trusted_to_drop_them(place_on):
    place = place_on("seaweedfs")
    place.put(place.W, {"plain": b"data"})
    place.put(place.W, {"tagged": b"data"}, Tagging=TEMPORARY)
    with outhaul.Publisher() as publisher:
        publisher.submit(place.W + "plain", place.R, tags={"a": "b"}).result()
        publisher.submit(place.W + "tagged", place.R + "set/", tags={"a": "b"}).result()
        publisher.submit(place.W + "tagged", place.R).result()
    assert [place.tags(place.R + name) for name in ("plain", "set/tagged", "tagged")] == [{"a": "b"}] * 2 + [
        {}
    ]


@pytest.mark.parametrize("store", ["storj", NoDirective])
def test_only_tagged_files_are_streamed_for_it(place_on, store):
    place = place_on(store)
    place.put(place.W, {f"{n}": b"data" for n in range(20)})
    place.put(place.W, {"tagged": b"data"}, Tagging=TEMPORARY)
    outhaul.publish(place.W, place.R)
    assert place.server.sent["PutObject"] == 1


def test_a_store_that_is_seen_to_strip_tags_is_not_asked_again(place_on):
    place = place_on(fronts.Front)
    place.put(place.W, {f"{n}": b"data" for n in range(40)}, Tagging=TEMPORARY)
    assert not outhaul.publish(place.W, place.R, batch_size=1).warnings
    assert place.server.sent["GetObjectTagging"] < 20 and not place.server.sent["PutObject"]


@pytest.mark.parametrize("store", ["seaweedfs", "storj", NoDirective])
def test_tags_and_a_content_type_arrive_where_a_copy_cannot_set_them(place_on, store):
    place = place_on(store)
    place.put(place.W, dict.fromkeys("abc", b"data"), ContentType="text/plain")
    outhaul.publish(place.W, place.R + "tags/", tags={"project": "atlas"})
    outhaul.publish(place.W, place.R + "type/", content_type="text/csv")
    for name in "abc":
        assert place.tags(f"{place.R}tags/{name}") == {"project": "atlas"}
        assert place.ask("head_object", f"{place.R}type/{name}")["ContentType"] == "text/csv"


@pytest.mark.parametrize("size", [4, (5 << 20) + 1])
@pytest.mark.parametrize(
    ("store", "option", "words"),
    [
        ("r2", {"tags": {"a": "b"}}, "x-amz-tagging"),
        ("r2", {"acl": "private"}, "x-amz-acl"),
        ("b2", {"tags": {"a": "b"}}, "x-amz-tagging"),
        ("google", {"tags": {"a": "b"}}, "InvalidArgument"),
        ("barest", {"storage_class": "STANDARD"}, "MethodNotAllowed|InvalidRequest"),
        ("minio", {"sse": "AES256"}, "NotImplemented"),
    ],
)
def test_an_option_that_the_store_refuses_fails_the_file(place_on, store, option, words, size):
    place = place_on(store)
    place.put(place.W, {"a": bytes(size)})
    with pytest.raises(outhaul.PublishError, match=words) as failure:
        outhaul.publish(place.W, place.R, multipart_threshold="5MiB", **option)
    assert not place.names(place.R) and Lack.COPY not in failure.value.result.warnings


def test_tags_that_a_store_takes_and_does_not_keep_fail_the_move(place_on):
    place = place_on("rclone_s3")
    place.put(place.W, {"a": b"data"})
    with pytest.raises(outhaul.PublishError, match="took the object, but not its tags"):
        outhaul.publish(place.W, place.R, tags={"a": "b"}, mode="move")
    assert place.names(place.W) == ["a"]


def test_a_class_that_a_store_takes_and_does_not_show_is_a_shortfall(place_on):
    class Deaf(fronts.Front):
        def vet(self, request):
            request.headers.pop("x-amz-storage-class", None)

    place = place_on(Deaf)
    place.put(place.W, {"a": b"data"})
    with pytest.raises(outhaul.OuthaulError, match="do not show what was asked for"):
        outhaul.publish(place.W, place.R, storage_class="GLACIER", strict=True)


def test_a_checksum_that_a_copy_refuses_comes_with_the_bytes(place_on):
    place = place_on("r2")
    place.put(place.W, {"a": b"data"})
    [row] = outhaul.publish(place.W, place.R, checksum_algorithm="SHA256").receipt()
    assert row.checksum.endswith("Om6weQ85rIfJTzhWst0sXREOaBFgImGpqSPTuyOtyLc=")


def test_a_website_redirect_is_no_reason_to_fail(place_on):
    place = place_on("r2")
    place.put(place.W, {"old.html": b""}, WebsiteRedirectLocation="/new.html")

    def with_redirect(request, answer):  # MinIO keeps none
        if request.operation == "HeadObject" and place.work in request.path:
            answer.headers["x-amz-website-redirect-location"] = "/new.html"

    place.server.amend = with_redirect
    assert outhaul.publish(place.W, place.R).warnings == (Lack.REDIRECTS,)
    assert place.names(place.R) == ["old.html"]


def test_a_key_that_the_store_renames_fails_and_nothing_is_pruned(place_on, tmp_path):
    place = place_on("seaweedfs")
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "a\\b").write_text("only copy")
    result = outhaul.publish("here/", place.R, mode="move", prune=True, fail_on_error=False)
    [error] = failures(result)
    assert "keeps it under another name" in error and (tmp_path / "here" / "a\\b").exists()
