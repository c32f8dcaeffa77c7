import asyncio
import base64
import contextlib
import hashlib
import random

import pytest

from outhaul_core.storage import streaming
from outhaul_core.storage.digests import Digest, DigestOfParts, told_by
from outhaul_core.storage.store import Entry, ObjectInfo

DATA = random.Random(1).randbytes(1000)
MD5, SHA = hashlib.md5(DATA), hashlib.sha256(DATA)
STORED = f"SHA256:FULL_OBJECT:{base64.b64encode(SHA.digest()).decode()}"


@pytest.mark.parametrize(
    ("algorithm", "check"), [("CRC32", "cbf43926"), ("CRC32C", "e3069283"), ("CRC64NVME", "ae8b14860a799888")]
)
def test_a_crc_has_its_published_check_value(algorithm, check):
    digest = Digest(algorithm)
    for chunk in b"1234", b"", memoryview(b"56789"):
        digest.update(chunk)
    assert digest.digest().hex() == check


@pytest.mark.parametrize("chunk", [1, 250, 333, 1000])
@pytest.mark.parametrize("part", [250, 400, 2000])
def test_the_etag_of_parts_is_the_same_however_the_bytes_arrive(chunk, part):
    digest = DigestOfParts("MD5", part)
    for offset in range(0, 1000, chunk):
        digest.update(DATA[offset : offset + chunk])
    parts = [hashlib.md5(DATA[offset : offset + part]).digest() for offset in range(0, 1000, part)]
    assert digest.etag() == f"{hashlib.md5(b''.join(parts)).hexdigest()}-{len(parts)}"


@pytest.mark.parametrize(
    ("url", "etag", "head", "told"),
    [
        ("s3://b/k", MD5.hexdigest(), {"checksum": STORED}, (MD5.hexdigest(), SHA.hexdigest())),
        ("s3://b/k", MD5.hexdigest(), {"sse": "aws:kms", "checksum": STORED[:-8]}, (None, None)),
        ("s3://b/k", MD5.hexdigest() + "-2", {"checksum": "SHA256:COMPOSITE:AAAA-2"}, (None, None)),
        ("s3://b--use1-az4--x-s3/k", MD5.hexdigest(), {"checksum": "SHA256:FULL_OBJECT:?"}, (None, None)),
        ("az://b/k", MD5.hexdigest(), {}, (None, None)),
    ],
)
def test_a_head_tells_a_digest_only_where_it_is_of_the_whole_bytes(url, etag, head, told):
    info = ObjectInfo(Entry(url, 1000, etag, ""), **head)
    assert (told_by(info, "MD5"), told_by(info, "SHA256")) == told


def fed(read, monkeypatch):
    monkeypatch.setattr(streaming, "STRETCH_BYTES", 7)
    digest, held = Digest("SHA256"), [0]

    @contextlib.asynccontextmanager
    async def holding(size):
        held.append(held[-1] + size)
        try:
            yield
        finally:
            held.append(held[-1] - size)

    try:
        asyncio.run(streaming.feed([digest], len(DATA), read, holding))
    finally:
        assert held[-1] == 0 and max(held) == 7 * streaming.STRETCHES_AHEAD
    return digest.digest()


def test_stretches_that_arrive_in_any_order_are_hashed_in_order_and_few_are_held(monkeypatch):
    chance = random.Random(2)

    async def read(offset, size):
        for _ in range(chance.randrange(1, 20)):
            await asyncio.sleep(0)
        return DATA[offset : offset + size]

    assert fed(read, monkeypatch) == SHA.digest()


def test_a_read_that_fails_ends_the_others(monkeypatch):
    async def read(offset, size):
        await asyncio.sleep(0 if offset < 100 else 1000)
        if offset == 98:
            raise OSError("lost")
        return DATA[offset : offset + size]

    with pytest.raises(OSError, match="lost"):
        fed(read, monkeypatch)
