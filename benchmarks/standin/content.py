"""What an object holds: a run of extents, each either real bytes or a range of an invented origin.

Neighbours that continue each other are merged, so a copy has its source's extents whatever its parts were,
and a part that is missing, repeated, shifted or taken from another version shows.
"""

import base64
import hashlib
from collections.abc import Iterable, Iterator

import anycrc

Extent = bytes | tuple[str, int, int]  # origin, start, length
Content = tuple[Extent, ...]

BLOCK_BYTES = 64 * 1024
#: Up to this size, checksums are taken over the bytes. Above it, they stand for the extents.
HASHED_BYTES = 32 * 1024 * 1024
CHECKSUM_WIDTHS = {
    "CRC32": 4,
    "CRC32C": 4,
    "CRC64NVME": 8,
    "MD5": 16,
    "SHA1": 20,
    "SHA256": 32,
    "SHA512": 64,
    "XXHASH64": 8,
    "XXHASH3": 8,
    "XXHASH128": 16,
}
_CRCS = {name: anycrc.Model(name.replace("NVME", "-NVME")) for name in ("CRC32", "CRC32C", "CRC64NVME")}
#: The others get a value of the right width that depends on the content.
TRUE_ALGORITHMS = frozenset({*_CRCS, "MD5", "SHA1", "SHA256", "SHA512"})


def new_origin(name: str, size: int) -> str:
    """32 hex digits that can serve as an ETag. They end in the size, so a whole origin can be recognised."""
    return f"{hashlib.md5(f'{name} {size}'.encode()).hexdigest()[:20]}{size:012x}"


def _length(extent: Extent) -> int:
    return len(extent) if isinstance(extent, bytes) else extent[2]


def size_of(content: Content) -> int:
    return sum(map(_length, content))


def cut(content: Content, start: int, length: int) -> Content:
    pieces: list[Extent] = []
    for extent in content:
        taken = min(_length(extent) - start, length)
        if taken > 0:
            if isinstance(extent, bytes):
                pieces.append(extent[start : start + taken])
            else:
                pieces.append((extent[0], extent[1] + start, taken))
            length -= taken
        start = max(0, start - _length(extent))
    return tuple(pieces)


def join(contents: Iterable[Content]) -> Content:
    merged: list[list[bytes] | tuple[str, int, int]] = []
    for extent in (extent for content in contents for extent in content if _length(extent)):
        last = merged[-1] if merged else None
        if isinstance(extent, bytes):
            if isinstance(last, list):
                last.append(extent)
            else:
                merged.append([extent])
        elif isinstance(last, tuple) and last[0] == extent[0] and last[1] + last[2] == extent[1]:
            merged[-1] = (last[0], last[1], last[2] + extent[2])
        else:
            merged.append(extent)
    return tuple(b"".join(extent) if isinstance(extent, list) else extent for extent in merged)


def read(content: Content) -> Iterator[bytes]:
    for extent in content:
        if isinstance(extent, bytes):
            yield extent
            continue
        origin, position, length = extent
        end = position + length
        while position < end:
            block, skip = divmod(position, BLOCK_BYTES)
            stop = min(BLOCK_BYTES, end - block * BLOCK_BYTES)
            yield hashlib.shake_128(f"{origin} {block}".encode()).digest(stop)[skip:]
            position += stop - skip


def identity(content: Content) -> str:
    """The ETag of this content written in one piece: the true MD5 of real bytes, else a stand-in for it."""
    if len(content) == 1 and isinstance(content[0], tuple):
        origin, start, length = content[0]
        if start == 0 and length == int(origin[20:], 16):
            return origin
    digest = hashlib.md5()
    for extent in content:
        digest.update(extent if isinstance(extent, bytes) else repr(extent).encode())
    return digest.hexdigest()


def same(one: Content, other: Content) -> bool:
    """Whether the bytes are equal, also where one side was downloaded and uploaded again."""
    if one == other:
        return True
    if size_of(one) != size_of(other) or not any(isinstance(extent, bytes) for extent in one + other):
        return False
    return _digest("SHA1", read(one)) == _digest("SHA1", read(other))


def is_real(content: Content) -> bool:
    return all(isinstance(extent, bytes) for extent in content)


def is_hashed(content: Content) -> bool:
    return size_of(content) <= HASHED_BYTES or is_real(content)


def checksum(algorithm: str, content: Content) -> str:
    chunks = read(content) if is_hashed(content) else [identity(content).encode()]
    return base64.b64encode(_digest(algorithm, chunks)).decode()


def composite_checksum(algorithm: str, part_checksums: list[str]) -> str:
    digest = _digest(algorithm, map(base64.b64decode, part_checksums))
    return f"{base64.b64encode(digest).decode()}-{len(part_checksums)}"


def multipart_etag(part_etags: list[str]) -> str:
    return f"{hashlib.md5(bytes.fromhex(''.join(part_etags))).hexdigest()}-{len(part_etags)}"


def _digest(algorithm: str, chunks: Iterable[bytes]) -> bytes:
    if model := _CRCS.get(algorithm):
        crc = model.calc(b"")
        for chunk in chunks:
            crc = model.calc(chunk, crc)
        return crc.to_bytes(CHECKSUM_WIDTHS[algorithm])
    digest = hashlib.new(algorithm) if algorithm in TRUE_ALGORITHMS else hashlib.sha256(algorithm.encode())
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()[: CHECKSUM_WIDTHS[algorithm]]
