"""Checksums: computing those that a write must send, and naming those that S3 reports."""

import asyncio
import base64
import hashlib
import zlib
from collections.abc import Callable, Mapping
from importlib import import_module

from outhaul_core.errors import Fault
from outhaul_core.storage.s3.wire import NoReply

ALGORITHMS = (
    "SHA256",
    "SHA1",
    "CRC32C",
    "CRC32",
    "CRC64NVME",
    "SHA512",
    "MD5",
    "XXHASH64",
    "XXHASH3",
    "XXHASH128",
)
HASH_OFF_LOOP_BYTES = 256 * 1024


def _crc32c(data: bytes) -> bytes:
    try:
        return int(import_module("google_crc32c").value(data)).to_bytes(4)
    except ImportError:
        return int(import_module("awscrt.checksums").crc32c(data)).to_bytes(4)


def _crc64nvme(data: bytes) -> bytes:
    return int(import_module("awscrt.checksums").crc64nvme(data)).to_bytes(8)


_DIGESTS: dict[str, Callable[[bytes], bytes]] = {
    "CRC32": lambda data: zlib.crc32(data).to_bytes(4),
    "CRC32C": _crc32c,
    "CRC64NVME": _crc64nvme,
    "MD5": lambda data: hashlib.md5(data, usedforsecurity=False).digest(),
    "SHA1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "SHA256": lambda data: hashlib.sha256(data).digest(),
}


async def compute(algorithm: str, data: bytes) -> str:
    """In base64."""
    try:
        digest = _DIGESTS[algorithm]
        value = digest(data) if len(data) < HASH_OFF_LOOP_BYTES else await asyncio.to_thread(digest, data)
    except (ImportError, KeyError):
        cause = f"{algorithm} cannot be computed here for bytes that pass through outhaul"
        raise NoReply("ChecksumUnavailable", cause, Fault.PERMANENT) from None
    return base64.b64encode(value).decode()


def describe(fields: Mapping[str, str]) -> str | None:
    """`Written.checksum`, from fields named as in S3's documents."""
    for algorithm in ALGORITHMS:
        if value := fields.get(f"Checksum{algorithm}"):
            kind = "COMPOSITE" if "-" in value else fields.get("ChecksumType") or "FULL_OBJECT"
            return f"{algorithm}:{kind}:{value}"
    return None
