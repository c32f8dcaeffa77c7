"""Objects made directly, without requests: named ones, and generated shapes."""

import base64
import hashlib
from collections.abc import Iterator
from typing import Any

from benchmarks.standin import content, rules
from benchmarks.standin.buckets import MAX_REQUEST_BYTES, PLAIN, Checksum, Stored

_FILES_IN_A_TASK = ("sample.bam", "sample.bam.bai", "metrics.txt", "versions.yml")


def shaped_keys(shape: str, count: int) -> Iterator[str]:
    if shape == "flat":
        return (f"file-{number:08d}.dat" for number in range(count))
    if shape == "hashed":
        return map(_task_file, range(count))
    raise ValueError(f"no shape is called {shape!r}: choose hashed or flat")


def _task_file(number: int) -> str:
    task, file = divmod(number, len(_FILES_IN_A_TASK))
    digest = hashlib.md5(b"%d" % task).hexdigest()
    return f"{digest[:2]}/{digest[2:]}/{_FILES_IN_A_TASK[file]}"


def invented(name: str, size: int, modified: str) -> Stored:
    """A plain object whose content no other `name` has."""
    if not size or size > MAX_REQUEST_BYTES:
        return described(name, modified, size=size)
    return Stored(size, content.new_origin(name, size), None, modified)


def described(
    name: str,
    modified: str,
    *,
    size: int = 0,
    body: str | None = None,
    origin: str | None = None,
    parts: int = 0,
    checksum: str | None = None,
    **traits: Any,
) -> Stored:
    """`StandIn.seed` documents the options. `body` is in base64."""
    if body is not None:
        extents = content.join([(base64.b64decode(body),)])
    else:
        extents = content.join([((content.new_origin(origin or name, size), 0, size),)])
    size, carried = content.size_of(extents), PLAIN._replace(**traits)
    carried = carried._replace(
        headers={name.lower(): value for name, value in carried.headers.items()},
        metadata={name.lower(): value for name, value in carried.metadata.items()},
    )
    etag = rules.etag_under(carried, content.identity(extents))
    if size > MAX_REQUEST_BYTES:
        parts = parts or -(-size // MAX_REQUEST_BYTES)
    if parts:
        etag = content.multipart_etag([etag] * parts)
    sizes = tuple((size + number) // parts for number in reversed(range(parts)))
    stored_checksum = Checksum(checksum, content.checksum(checksum, extents)) if checksum else None
    return Stored(size, etag, extents, modified, carried, stored_checksum, part_sizes=sizes)
