"""What to do about a target that exists. Pure.

| overwrite          | other size | same size, proof | same size, no proof                            |
|--------------------|------------|------------------|------------------------------------------------|
| true               | copy       | copy             | copy                                           |
| false              | skip       | skip             | skip                                           |
| lenient            | copy       | skip             | skip                                           |
| standard           | copy       | skip             | a worker examines it, if it may be a copy      |
| deep, sha256       | copy       | skip             | a worker examines it                           |
| not given, in move | fail       | done             | a worker examines it                           |
"""

from functools import lru_cache
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.looks import ONLY_TAGS
from outhaul_core.receipt import ALREADY_PUBLISHED
from outhaul_core.request import LINK_MODES, FileOptions
from outhaul_core.storage.local.versions import content_date, date_of
from outhaul_core.storage.store import ABSENT, ANYTHING, Entry
from outhaul_publisher.ledger.rows import Proof, Status

# An object's date may be this much later than the ledger's record of it: the two clocks differ.
CLOCK_MARGIN_S = 5


class Verdict(NamedTuple):
    status: Status
    note: str = ""
    expect: str = ""
    examine: int = 0
    proven: int = 0


CREATE, REPLACE = Verdict(Status.PENDING, expect=ABSENT), Verdict(Status.PENDING, expect=ANYTHING)
CREATE_UNSEEN = CREATE._replace(examine=1)
_UNCHANGED = Verdict(Status.SKIPPED, ALREADY_PUBLISHED, proven=1)
_TO_BE_DELETED = _UNCHANGED._replace(status=Status.COPIED)


def decide(
    source: Entry, target: Entry, options: FileOptions, is_proven: bool, is_disproven: bool = False
) -> Verdict:
    overwrite, moving = options.overwrite, options.mode == "move"
    if overwrite == "true":
        return REPLACE
    if overwrite == "false":
        return Verdict(Status.SKIPPED, "the target exists")
    # A source's tags can change and leave no trace in its identity.
    if is_proven and not options.keep_source_tags:
        return _TO_BE_DELETED if moving else _UNCHANGED
    # A link in the target's place holds no bytes of its own, and a link that we make is not compared.
    if target.is_link or options.mode in LINK_MODES or source.is_link:
        return Verdict(Status.PENDING, expect=target.etag)
    if source.size != target.size:
        if options.guards_target:
            return Verdict(
                Status.FAILED,
                f"{target.url} holds other content, and may be the only copy of an earlier move; "
                "pass --overwrite true to replace it",
            )
        return Verdict(Status.PENDING, expect=target.etag)
    if overwrite == "lenient":
        return Verdict(Status.SKIPPED, "the target has the same size")
    may_be_right = not is_disproven and _may_be_a_copy(source, target)
    examine = may_be_right or options.guards_target or overwrite in ("deep", "sha256")
    return Verdict(Status.PENDING, expect=target.etag, examine=ONLY_TAGS if is_proven else int(examine))


def _may_be_a_copy(source: Entry, target: Entry) -> bool:
    """One on a disk has its source's date, and is no hard link to it."""
    if not urls.is_local(target.url):
        return True
    return source.etag != target.etag and content_date(source)[:19] == content_date(target)[:19]


def decide_unseen(options: FileOptions) -> Verdict:
    """Where a look was denied. What must be kept is left to a worker's look, or its write's condition."""
    return CREATE_UNSEEN if options.must_keep_target else REPLACE


def proves(proof: Proof | None, source: Entry, target: Entry, options: FileOptions, fingerprint: str) -> bool:
    """Whether the ledger shows that `target` is this very source, published with these options."""
    if not proof or (proof.source, proof.source_etag) != (source.url, source.etag):
        return False
    if options.mode in LINK_MODES:  # a link shows whatever its source holds now
        is_untouched = target.etag == proof.target_etag
    else:
        is_untouched = is_as_read(source, proof.source_modified, proof.time) and is_as_written(
            target, proof.target_etag, proof.time
        )
    return (
        is_untouched
        and proof.fingerprint == fingerprint
        # Local files are proven by dates, and these two modes were asked to trust only content.
        and not (
            options.overwrite in ("deep", "sha256")
            and (urls.is_local(source.url) or urls.is_local(target.url))
        )
    )


def disproves(proof: Proof | None, target: Entry, options: FileOptions) -> bool:
    """Whether the ledger shows that `target` got other options. No look would show some, such as an ACL."""
    if not proof or proof.fingerprint.startswith(options.fingerprint):
        return False
    return is_as_written(target, proof.target_etag, proof.time)


def skips_what_is_proven(options: FileOptions) -> bool:
    """Between buckets: whether a file is skipped if it has its proof's `identity`, and `is_as_written`."""
    is_copy = options.mode != "move" and not options.keep_source_tags
    return is_copy and options.overwrite not in ("true", "false")


def identity(source: Entry, target: Entry) -> str:
    """All else that `proves` compares between buckets, but for the options, as one text."""
    url, _, etag, modified, _, _ = source
    return f"{target.url}\0{target.etag}\0{url}\0{etag}\0{modified[:19]}"


def is_as_read(source: Entry, recorded: str, record_s: float) -> bool:
    """Whether a source has the date of its record, which was made at `record_s`."""
    if source.url[0] != "/":
        return source.modified[:19] == recorded
    is_change_time = recorded.endswith("Z")  # format 1 kept none
    return source.modified == recorded if is_change_time else source.modified <= _date(record_s)


def is_as_written(target: Entry, etag: str, record_s: float) -> bool:
    """Someone may have written since: the same bytes with other tags, or on a disk, others with that date."""
    latest_s = record_s if target.url[0] == "/" else record_s + CLOCK_MARGIN_S
    return target.etag == etag and target.modified <= _date(latest_s)


@lru_cache(maxsize=1024)  # the rows of one commit share their time
def _date(epoch_s: float) -> str:
    return date_of(int(epoch_s * 10**9))
