"""Checksums: those that outhaul computes, and what a store's own say of an object's bytes."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache

from outhaul_core import urls
from outhaul_core.storage.bodies import Body, Chunk
from outhaul_core.storage.store import ObjectInfo
from outhaul_core.threads import Threads, checkpoint

_CRC_BYTES = {"CRC32": 4, "CRC32C": 4, "CRC64NVME": 8}
ALGORITHMS = (*_CRC_BYTES, "MD5", "SHA1", "SHA256", "SHA512")  # all of S3's but the xxHashes
HASH_OFF_LOOP_BYTES = 256 * 1024
# Those of outhaul, the AWS CLI, rclone and s5cmd.
USUAL_PART_BYTES = tuple(mib << 20 for mib in (16, 8, 32, 5, 50))


class Digest:
    """A running checksum. `algorithm` is in upper case, and with none it does nothing."""

    def __init__(self, algorithm: str | None) -> None:
        self.algorithm = algorithm
        is_hash = algorithm and algorithm not in _CRC_BYTES
        self._hash = hashlib.new(str(algorithm).lower(), usedforsecurity=False) if is_hash else None
        self._crc = 0

    def update(self, data: Chunk) -> None:
        if self._hash:
            self._hash.update(data)
        elif self.algorithm:
            self._crc = _extender(self.algorithm)(data, self._crc)

    def digest(self) -> bytes:
        return self._hash.digest() if self._hash else self._crc.to_bytes(_CRC_BYTES[str(self.algorithm)])

    def checksum(self) -> str | None:
        """As in `Written`."""
        return self.algorithm and f"{self.algorithm}:FULL_OBJECT:{_in_base64(self.digest())}"

    def etag(self) -> str:
        """What S3 makes of an MD5."""
        return self.digest().hex()


class DigestOfParts(Digest):
    """That of the digests of an object's parts, which is all that S3 has of many a large one."""

    def __init__(self, algorithm: str, part_bytes: int) -> None:
        self.algorithm, self._part_bytes = algorithm, part_bytes
        self._parts: list[Digest] = []
        self._room = 0

    def update(self, data: Chunk) -> None:
        rest = memoryview(data)
        while rest:
            if not self._room:
                self._parts.append(Digest(self.algorithm))
                self._room = self._part_bytes
            taken, rest = rest[: self._room], rest[self._room :]
            self._parts[-1].update(taken)
            self._room -= len(taken)

    def digest(self) -> bytes:
        return _digest_of(self.algorithm, b"".join(part.digest() for part in self._parts))

    def checksum(self) -> str:
        return f"{self.algorithm}:COMPOSITE:{_in_base64(self.digest())}-{len(self._parts)}"

    def etag(self) -> str:
        return f"{super().etag()}-{len(self._parts)}"


def is_like_md5(url: str, etag: str) -> bool:
    """Whether this ETag is an MD5 unless the object is under KMS, which only its HEAD tells."""
    is_plain_s3 = url.startswith("s3://") and not urls.is_directory_bucket(urls.split(url)[0])
    return is_plain_s3 and bool(re.fullmatch(r"[0-9a-f]{32}", etag))


def has_plain_etag(info: ObjectInfo) -> bool:
    return info.sse in (None, "AES256")


def is_md5(info: ObjectInfo) -> bool:
    return is_like_md5(info.entry.url, info.entry.etag) and has_plain_etag(info)


def hex_of(checksum: str | None, algorithm: str, etag: str = "") -> str | None:
    """The digest in a stored checksum, if that is of the whole object by this algorithm.

    Of an object in parts only a CRC can be, though some stores do not mark the others.
    """
    kind, _, value = (checksum or "").rpartition(":")
    if kind == f"{algorithm}:FULL_OBJECT" and (algorithm in _CRC_BYTES or "-" not in etag):
        with suppress(ValueError):
            if len(digest := base64.b64decode(value)) == len(Digest(algorithm).digest()):
                return digest.hex()
    return None


def told_by(info: ObjectInfo, algorithm: str) -> str | None:
    """The whole object's digest in hex, if its HEAD has that."""
    etag = info.entry.etag
    return etag if algorithm == "MD5" and is_md5(info) else hex_of(info.checksum, algorithm, etag)


async def of_body(algorithm: str, data: bytes | Body) -> str:
    """In base64."""
    if isinstance(data, bytes) and len(data) < HASH_OFF_LOOP_BYTES:
        return encoded(algorithm, data)
    with closing(Threads(1, "digest")) as threads:
        return await threads.run(encoded, algorithm, data)


def encoded(algorithm: str, data: bytes | Body) -> str:
    return _in_base64(_digest_of(algorithm, data))


def _digest_of(algorithm: str | None, data: bytes | Body) -> bytes:
    digest = Digest(algorithm)
    for chunk in [data] if isinstance(data, bytes) else _watched(data):
        digest.update(chunk)
    return digest.digest()


def _in_base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def _watched(body: Body) -> Iterator[Chunk]:
    for chunk in body.chunks():
        checkpoint()
        yield chunk


@cache
def _extender(algorithm: str) -> Callable[[Chunk, int], int]:
    if algorithm == "CRC32":
        return zlib.crc32
    import anycrc  # which takes 30 ms

    return anycrc.Model(algorithm.replace("NVME", "-NVME")).calc  # type: ignore[no-any-return]
