"""Bytes that pass through a worker: what they cost in requests and memory, and that they arrive right."""

import asyncio
import filecmp
import os
import random
import tempfile
import tracemalloc

import pytest

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.bodies import CHUNK_BYTES
from outhaul_core.storage.local import stretches, uploads
from outhaul_core.storage.local.versions import etag_of
from outhaul_core.storage.s3.config import Address
from outhaul_core.storage.store import ABSENT, Part
from outhaul_workers.execution import memory, streams
from tests.support import fronts
from tests.support.scene import IN_PARTS, MIB, Scene, counts, errors, plant, publish, tree

ENGINES = pytest.mark.parametrize("engine", ["native", "boto3"])
SIZES = {"small": 9, "middling": 2 * MIB + 1, "large": 6 * MIB}
FILES = {name: random.Random(size).randbytes(size) for name, size in SIZES.items()}


class Minio(fronts.Front):
    name = "MinIO"


class Damaging(Minio):
    """Flips a bit in the first try at each body."""

    def __init__(self, behind):
        super().__init__(behind)
        self.damaged = set()

    def vet(self, request):
        place = request.path, request.query.get("partNumber")
        if request.operation in ("PutObject", "UploadPart") and place not in self.damaged:
            self.damaged.add(place)
            request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])


class DamagingAndDeafToCrcs(Damaging):
    def vet(self, request):
        super().vet(request)
        request.headers.pop("x-amz-checksum-crc32", None)


class RefusingCrcs(Minio):
    def vet(self, request):
        fronts.refuse_headers(request, "x-amz-checksum-crc32")


class CuttingShort(Minio):
    def amend(self, request, answer):
        if request.operation == "GetObject":
            answer.body = answer.body[:-1]


class NoCopies(Minio):
    def vet(self, request):
        if request.operation == "CopyObject":
            raise fronts.Refused


def test_a_download_needs_no_head_and_still_has_its_sources_date(place_on, tmp_path):
    place = place_on(Minio)
    place.put(place.W, FILES)
    assert counts(publish(place.W, f"{tmp_path}/out/")) == (3, 0, 0)
    assert tree(tmp_path / "out") == FILES
    assert (place.server.sent["GetObject"], place.server.sent["HeadObject"]) == (3, 0)
    for name in FILES:
        dated = place.ask("head_object", place.W + name)["LastModified"].timestamp()
        assert (tmp_path / "out" / name).stat().st_mtime == dated


def test_a_small_read_that_amazon_holds_is_sent_again(standin, point_at, tmp_path):
    s3, files = Scene(point_at(standin)), {f"file{number}": b"data" for number in range(9)}
    s3.put(s3.W, files)
    s3.fault("stall", operation="GetObject", times=1)
    result = publish(s3.W, f"{tmp_path}/out/", max_attempts=1)
    assert s3.release(drop=True) == 1
    assert counts(result) == (9, 0, 0) and tree(tmp_path / "out") == files


@ENGINES
def test_a_body_that_is_damaged_on_the_way_is_sent_again(place_on, tmp_path, engine):
    place = place_on(Damaging)
    result = publish(f"{plant(tmp_path / 'in', FILES)}/", place.R, engine=engine, **IN_PARTS)
    assert counts(result) == (3, 0, 0) and place.read(place.R) == FILES
    assert (place.server.sent["PutObject"], place.server.sent["UploadPart"]) == (4, 4)


@pytest.mark.parametrize("front", [DamagingAndDeafToCrcs, RefusingCrcs])
def test_a_part_whose_crc_was_not_checked_is_sent_again_with_an_md5(place_on, tmp_path, front):
    place, large = place_on(front), {"large": FILES["large"]}
    assert counts(publish(f"{plant(tmp_path / 'in', large)}/", place.R, **IN_PARTS)) == (1, 0, 0)
    sent = [each for each in place.server.requests if each.operation == "UploadPart"]
    assert sent[0].has("x-amz-checksum-crc32") and not sent[0].has("content-md5")
    assert sum(each.has("content-md5") for each in sent) >= 2 and place.read(place.R) == large


def test_a_part_that_could_be_altered_on_its_way_has_an_md5(place_on, tmp_path, monkeypatch):
    assert Address("https", "minio.example", 443).is_private
    assert not Address("http", "minio.example", 80).is_private
    monkeypatch.setattr(Address, "is_private", False)
    place = place_on(Minio)
    publish(f"{plant(tmp_path / 'in', {'large': FILES['large']})}/", place.R, **IN_PARTS)
    sent = [each for each in place.server.requests if each.operation == "UploadPart"]
    assert [each.has("content-md5") for each in sent] == [True, True]


@ENGINES
def test_a_download_that_comes_short_leaves_nothing(place_on, tmp_path, engine):
    place = place_on(CuttingShort)
    place.put(place.W, FILES)
    result = publish(place.W, f"{tmp_path}/out/", engine=engine, max_attempts=1, **IN_PARTS)
    assert counts(result) == (0, 0, 3) and tree(tmp_path / "out") == {}


@ENGINES
def test_no_file_or_part_is_held_on_its_way_up_across_or_down(place_on, tmp_path, engine):
    place, here = place_on("minio"), plant(tmp_path / "in", {"whole": os.urandom(15 * MIB)})
    plant(here, {"in-parts": os.urandom(17 * MIB)})
    across = {"source_endpoint_url": place.server.url.replace("127.0.0.1", "localhost")}
    ways = (f"{here}/", place.W, {}), (place.W, place.R, across), (place.R, f"{tmp_path}/out/", {})
    publish(f"{plant(tmp_path / 'warm', {'up': b'the imports'})}/", f"s3://{place.work}/warm/", engine=engine)
    for source, target, options in ways:
        tracemalloc.start()
        try:
            assert counts(publish(source, target, engine=engine, **options)) == (2, 0, 0)
            assert tracemalloc.get_traced_memory()[1] < 14 * MIB
        finally:
            tracemalloc.stop()
    assert filecmp.cmpfiles(here, tmp_path / "out", ["whole", "in-parts"], shallow=False)[1:] == ([], [])


def test_a_copy_that_must_stream_more_than_fits_in_memory_uses_a_temporary_file(
    place_on, tmp_path, monkeypatch
):
    place = place_on(NoCopies)
    place.put(place.W, {"large": FILES["large"]}, Metadata={"lane": "7"})
    monkeypatch.setattr(streams, "MEMORY_BYTES", 5 * MIB)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    (tmp_path / "tmp").touch()
    assert "set TMPDIR" in errors(publish(place.W, place.R))
    (tmp_path / "tmp").unlink()
    (tmp_path / "tmp").mkdir()
    assert counts(publish(place.W, place.R)) == (1, 0, 0)
    assert place.read(place.R) == {"large": FILES["large"]} and tree(tmp_path / "tmp") == {}
    assert place.ask("head_object", place.R + "large")["Metadata"] == {"lane": "7"}


@pytest.mark.parametrize("change", ["overwritten", "cut"])
def test_a_file_that_changes_while_it_is_read_never_gives_its_last_chunk(tmp_path, change):
    (path := tmp_path / "a").write_bytes(bytes(2 * CHUNK_BYTES))
    os.utime(path, (1, 1))
    chunks = stretches.of_file(str(path), etag_of(path.stat()), 0, 2 * CHUNK_BYTES).chunks()
    next(chunks)
    with path.open("r+b") as file:
        file.write(b"new") if change == "overwritten" else file.truncate(9)
    with pytest.raises(StoreError, check=lambda error: error.fault is Fault.PRECONDITION):
        next(chunks)


def test_a_part_that_hangs_neither_holds_up_its_upload_nor_touches_the_target(tmp_path):
    upload, part = uploads.begin(str(tmp_path / "a"), None), Part(1, 0, 4)

    def overtaken():
        yield b"da"
        uploads.complete(upload, [uploads.write_part(upload, part, b"data")], 4, ABSENT, None)
        yield b"XX"

    with pytest.raises(StoreError, check=lambda error: error.fault is Fault.UPLOAD_GONE):
        uploads.fill(upload, part, overtaken())
    assert tree(tmp_path) == {"a": b"data"}


def test_memory_is_given_in_order_and_a_cancelled_waiter_takes_none():
    limit, held = memory.MemoryLimit(), []

    async def hold(name, share):
        async with limit.holding(int(share * memory.MEMORY_BYTES)):
            held.append(name)
            await asyncio.Event().wait()

    async def main():
        shares = {"first": 0.5, "too much": 2, "quitter": 0.5, "last": 0.1}
        tasks = {name: asyncio.create_task(hold(name, share)) for name, share in shares.items()}
        for name, expected in ("quitter", ["first"]), ("first", ["too much"]), ("too much", ["last"]):
            await asyncio.sleep(0)
            tasks[name].cancel()
            await asyncio.wait([tasks[name]])
            await asyncio.sleep(0)
            assert held == expected
            held.clear()

    asyncio.run(main())
