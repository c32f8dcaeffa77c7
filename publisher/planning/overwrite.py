"""What to do about a target that exists. Pure.

| overwrite          | other size | same size, proof | same size, no proof                          |
|--------------------|------------|------------------|----------------------------------------------|
| true               | copy       | copy             | copy                                         |
| false              | skip       | skip             | skip                                         |
| lenient            | copy       | skip             | skip                                         |
| standard           | copy       | skip             | a worker examines it if the ETags are equal  |
| deep, sha256       | copy       | skip             | a worker examines it                         |
| not given, in move | fail       | done             | a worker examines it                         |
"""

from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.request import FileOptions
from outhaul_core.storage.store import ABSENT, ANYTHING, Entry
from publisher.ledger.rows import Proof


class Verdict(NamedTuple):
    status: str
    note: str = ""
    expect: str = ""
    examine: int = 0
    proven: int = 0


CREATE, REPLACE = Verdict("pending", expect=ABSENT), Verdict("pending", expect=ANYTHING)


def decide(source: Entry, target: Entry, options: FileOptions, is_proven: bool) -> Verdict:
    overwrite, moving = options.overwrite, options.mode == "move"
    if overwrite == "true":
        return REPLACE
    if overwrite == "false":
        return Verdict("skipped", "the target exists")
    if is_proven:
        return Verdict("copied" if moving else "skipped", "already published", proven=1)
    # A link in the target's place holds no bytes of its own, and a link that we make is not compared.
    if target.is_link or options.mode in ("link", "symlink", "rellink") or source.is_link:
        return Verdict("pending", expect=target.etag)
    guards_target = moving and overwrite is None
    if source.size != target.size:
        if guards_target:
            return Verdict(
                "failed",
                f"{target.url} holds other content, and may be the only copy of an earlier move; "
                "pass --overwrite true to replace it",
            )
        return Verdict("pending", expect=target.etag)
    if overwrite == "lenient":
        return Verdict("skipped", "the target has the same size")
    may_be_same = source.etag == target.etag and not urls.is_local(target.url)
    examine = may_be_same or guards_target or overwrite in ("deep", "sha256")
    return Verdict("pending", expect=target.etag, examine=int(examine))


def proves(proof: Proof | None, source: Entry, target: Entry, options: FileOptions, fingerprint: str) -> bool:
    """Whether the ledger shows that `target` is this very source, published with these options."""
    return (
        proof is not None
        and proof[:5] == (source.url, source.etag, source.modified[:19], fingerprint, target.etag)
        # Someone may have written the same bytes since, with other tags.
        and target.modified[:19] <= proof.not_after
        # A source's tags can change and leave no trace in its identity.
        and not options.keep_source_tags
        # A local ETag is a size and a date, and these two modes were asked to trust only content.
        and not (
            options.overwrite in ("deep", "sha256")
            and (urls.is_local(source.url) or urls.is_local(target.url))
        )
    )
