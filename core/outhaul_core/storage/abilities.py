"""The options that each kind of target can honour. Any other is refused before a write, never ignored."""

import re
from collections.abc import Mapping

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.request import WriteOptions
from outhaul_core.storage.digests import ALGORITHMS

# The values that each option may take; None for any. S3 takes them all.
_HONOURED: Mapping[str, Mapping[str, tuple[str, ...] | None]] = {
    "file": {"checksum_algorithm": ALGORITHMS},
    "gs": {"content_type": None, "storage_class": ("STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE")},
    "az": {
        "content_type": None,
        "storage_class": ("HOT", "COOL", "COLD", "ARCHIVE"),
        "tags": None,
        "keep_source_tags": None,
    },
}
_EVERYWHERE = ("mode", "overwrite")
_AZURE_TAG = re.compile(r"[A-Za-z0-9 +./:=_-]*")


def refuse_unsupported(options: WriteOptions, target_url: str) -> None:
    scheme = urls.scheme(target_url)
    if scheme == "s3":
        return
    honoured = _HONOURED[scheme]
    kind = "a local target" if scheme == "file" else f"a target on {scheme}://"
    for name in WriteOptions.model_fields:
        value = getattr(options, name)
        if not value or name in _EVERYWHERE:
            continue
        flag = "--tag" if name == "tags" else "--" + name.replace("_", "-")
        if name not in honoured:
            raise RequestError(f"{flag} cannot be honoured for {target_url}", f"leave it out for {kind}")
        if (choices := honoured[name]) and value not in choices:
            raise RequestError(
                f"{flag} {value} cannot be honoured for {target_url}", f"{kind} takes {', '.join(choices)}"
            )
    if options.checksum_algorithm and options.mode not in ("copy", "move"):
        raise RequestError(
            f"--checksum-algorithm does not go with --mode {options.mode} for {target_url}",
            "a link has no bytes of its own: leave the checksum out, or use --mode copy",
        )
    for key, value in options.tags.items():
        if not _AZURE_TAG.fullmatch(key + value):
            raise RequestError(
                f"the tag {key!r} cannot be honoured for {target_url}",
                "Azure's tags take ASCII letters, digits, spaces and + - . / : = _",
            )
