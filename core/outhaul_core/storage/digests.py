"""The checksums that outhaul computes itself, for bytes that pass through it."""

import base64
import hashlib
import zlib
from importlib import import_module

from outhaul_core.errors import Fault, StoreError
from outhaul_core.threads import in_thread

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


async def of_body(algorithm: str, data: bytes) -> str:
    is_small = len(data) < HASH_OFF_LOOP_BYTES
    return encoded(algorithm, data) if is_small else await in_thread(encoded, algorithm, data)


def encoded(algorithm: str, data: bytes) -> str:
    """In base64. Some of S3's algorithms need a package that may be missing, which is an `ImportError`."""
    return base64.b64encode(_digest(algorithm, data)).decode()


def _digest(algorithm: str, data: bytes) -> bytes:
    match algorithm:
        case "CRC32":
            return zlib.crc32(data).to_bytes(4)
        case "CRC32C":
            try:
                return int(import_module("google_crc32c").value(data)).to_bytes(4)
            except ImportError:
                return int(import_module("awscrt.checksums").crc32c(data)).to_bytes(4)
        case "CRC64NVME":
            return int(import_module("awscrt.checksums").crc64nvme(data)).to_bytes(8)
    return hashlib.new(algorithm.lower(), data, usedforsecurity=False).digest()
