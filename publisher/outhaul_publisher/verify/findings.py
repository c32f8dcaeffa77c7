"""What is expected of a file, and what is found."""

from typing import Literal, NamedTuple

from outhaul_publisher.ledger.rows import Status

Kind = Literal[
    "verified",
    "found",
    "left_alone",
    "missing",
    "changed",
    "unpublished",
    "left_out",
    "unverifiable",
    "unlisted",
]


class Expected(NamedTuple):
    """What a ledger, a receipt or a sums file says of one file. What it does not say is empty."""

    target: str  # where to look
    digests: tuple[tuple[str, str], ...] = ()  # each as ("SHA256", hex)
    published_to: str = ""  # the target, unless this is a copy of the delivery
    source: str = ""
    status: str = Status.COPIED
    size: int | None = None
    source_etag: str = ""
    target_etag: str = ""
    checksum: str = ""
    is_left_alone: bool = False  # by `--overwrite`, so that it may differ from its source
    note: str = ""

    @property
    def has_arrived(self) -> bool:
        return self.status not in (Status.FAILED, Status.PENDING)


class Finding(NamedTuple):
    kind: Kind
    detail: str = ""


def digests_of(**hex_by_algorithm: str | None) -> tuple[tuple[str, str], ...]:
    return tuple((name.upper(), value.lower()) for name, value in hex_by_algorithm.items() if value)
