"""The policy that cures a denial."""

import json
from collections.abc import Iterable

from outhaul_core import permissions, urls
from outhaul_core.errors import Fault
from outhaul_core.request import FileOptions
from publisher.ledger.ledger import Ledger
from publisher.ledger.rows import RunRow

PLACES_NAMED = 20


def cure_for_denial(ledger: Ledger, run: RunRow, cause: str) -> str:
    """For a run whose every file failed with `cause`. Empty if no policy would help."""
    if not cause.startswith(Fault.DENIED) or cause.endswith("NotAllowed"):
        return ""
    sources, targets = (
        [
            url
            for (url,) in ledger.db.all(
                f"SELECT DISTINCT {side} FROM requests WHERE run = ? LIMIT 1000", run.id
            )
        ]
        for side in ("source", "reach")
    )
    options = [
        FileOptions.model_validate_json(text)
        for (text,) in ledger.db.all("SELECT json FROM options WHERE run = ?", run.id)
    ]
    return worker_policy(sources, targets, options)


def worker_policy(sources: list[str], targets: list[str], options: Iterable[FileOptions]) -> str:
    """What the role that copies must be allowed. Empty if none of it is on S3."""
    options = list(options)
    granted = permissions.statements(
        "worker",
        *(side if len(side) <= PLACES_NAMED else set(map(urls.root, side)) for side in (sources, targets)),
        acl=any(each.acl for each in options),
        kms_keys={
            each.sse_kms_key_id
            for each in options
            if each.sse_kms_key_id and each.sse_kms_key_id.startswith("arn:")
        },
    )
    statements = ",\n".join(f"  {json.dumps(statement)}" for statement in granted)
    return (
        f"The role that copies (the workers', if there are any) needs these statements:\n{statements}"
        if granted
        else ""
    )
