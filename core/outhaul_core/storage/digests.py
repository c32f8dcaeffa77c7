"""The checksums that outhaul computes itself, for bytes that pass through it."""

import base64
import hashlib
import zlib

from outhaul_core.errors import Fault, StoreError

ALGORITHMS = ("CRC32", "SHA1", "SHA256")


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
