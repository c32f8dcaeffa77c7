"""The checksums that outhaul computes itself, for bytes that pass through it."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from importlib import import_module

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.bodies import Body, Chunk
from outhaul_core.threads import Threads, checkpoint

ALGORITHMS = ("CRC32", "SHA1", "SHA256")
HASH_OFF_LOOP_BYTES = 256 * 1024


class Digest:
    """A running checksum in the form of `Written.checksum`. With no algorithm it does nothing."""

    def __init__(self, algorithm: str | None) -> None:
        if algorithm and algorithm not in ALGORITHMS:
            raise StoreError(
                Fault.PERMANENT,
                "NotImplemented",
                f"a local file cannot get a {algorithm} checksum",
                f"choose from {', '.join(ALGORITHMS)}",
            )
        self.algorithm = algorithm
        self._hash = hashlib.new(algorithm.lower()) if algorithm in ("SHA1", "SHA256") else None
        self._crc = 0

    def update(self, data: bytes) -> None:
        if self._hash:
            self._hash.update(data)
        elif self.algorithm:
            self._crc = zlib.crc32(data, self._crc)

    def checksum(self) -> str | None:
        value = self._hash.digest() if self._hash else self._crc.to_bytes(4)
        return self.algorithm and f"{self.algorithm}:FULL_OBJECT:{base64.b64encode(value).decode()}"


async def of_body(algorithm: str, data: bytes | Body) -> str:
    """In base64. Some of S3's algorithms need a package that may be missing, which is an `ImportError`."""
    if isinstance(data, bytes) and len(data) < HASH_OFF_LOOP_BYTES:
        return encoded(algorithm, data)
    with closing(Threads(1, "digest")) as threads:
        return await threads.run(encoded, algorithm, data)


def encoded(algorithm: str, data: bytes | Body) -> str:
    chunks = [data] if isinstance(data, bytes) else _watched(data)
    if algorithm.startswith("CRC"):
        extend, crc = _crc(algorithm), 0
        for chunk in chunks:
            crc = extend(chunk, crc)
        digest = crc.to_bytes(8 if algorithm == "CRC64NVME" else 4)
    else:
        running = hashlib.new(algorithm.lower(), usedforsecurity=False)
        for chunk in chunks:
            running.update(chunk)
        digest = running.digest()
    return base64.b64encode(digest).decode()


def _watched(body: Body) -> Iterator[Chunk]:
    for chunk in body.chunks():
        checkpoint()
        yield chunk


def _crc(algorithm: str) -> Callable[[Chunk, int], int]:
    if algorithm == "CRC32":
        return zlib.crc32
    if algorithm == "CRC32C":
        with suppress(ImportError):
            extend = import_module("google_crc32c").extend
            return lambda chunk, crc: int(extend(crc, bytes(chunk)))
    crt = getattr(import_module("awscrt.checksums"), algorithm.lower())
    return lambda chunk, crc: int(crt(chunk, crc))
