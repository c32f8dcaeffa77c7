"""The settings as the command line groups and spells them. Nothing here needs Typer."""

import typing
from collections.abc import Sequence
from typing import Literal

from outhaul.settings.fields import INPUT, Settings
from outhaul.settings.load import Flags, flag_of
from outhaul_batch.settings import FleetOptions
from outhaul_core.request import FileOptions

FILES = list(FileOptions.model_fields)
CONNECTION = [
    *("endpoint_url", "profile", "region", "source_endpoint_url", "source_profile"),
    *("request_timeout", "store_name"),
]
ACCESS = ["request_payer", "expected_bucket_owner"]
RECORDS = ["receipt", "job_dir", "with_tower", "state_dir", "state_url"]
SPEED = [
    *("engine", "max_rate", "batch_size", "batch_bytes", "batch_wait"),
    *("multipart_threshold", "part_size", "processes", "fusion_mount"),
]
RETRY = [
    *("fail_on_error", "strict", "max_attempts"),
    *("retry_delay", "retry_max_delay", "retry_jitter", "stall_timeout"),
]
WORKERS = ["broker", "queue", "shared_path", *FleetOptions.model_fields]
OUTPUT = ["as_json", "quiet", "verbose"]

OF_RESUME = [*RECORDS, *SPEED, *RETRY, *WORKERS, *CONNECTION, *ACCESS, *OUTPUT]
OF_PUBLISH = ["dry_run", *INPUT, *FILES, "run_name", "labels", *OF_RESUME]
OF_NEXTFLOW = [
    *("run_name", "labels", "sse", "sse_kms_key_id", "acl", "checksum_algorithm"),
    *(field for field in OF_RESUME if field not in ("fail_on_error", "strict", "as_json")),
]
SHORT = {"quiet": "-q", "verbose": "-v"}


def shape_of(field: str) -> Literal["switch", "repeated", "single"]:
    annotation = Settings.model_fields[field].annotation if field != "config" else str
    if annotation is bool:
        return "switch"
    return "repeated" if typing.get_origin(annotation) in (tuple, dict) else "single"


def read_plainly(words: Sequence[str], known: Sequence[str] = OF_PUBLISH) -> tuple[list[str], Flags] | None:
    """A command's arguments and flags as Typer would read them, or None for help or a mistake."""
    fields = {flag_of(field): field for field in (*known, "config")}
    switches = {flag: (field, True) for field, flag in SHORT.items()}
    for flag, field in fields.items():
        if shape_of(field) == "switch":
            switches |= {flag: (field, True), f"--no-{flag[2:]}": (field, False)}
    paths, given, rest = list[str](), Flags(), iter(words)
    for word in rest:
        flag, equals, attached = word.partition("=")
        if not word.startswith("-"):
            paths.append(word)
        elif word in switches:
            given.update([switches[word]])
        elif (
            flag not in fields
            or flag in switches
            or (value := attached if equals else next(rest, None)) is None
        ):
            return None
        elif shape_of(fields[flag]) == "repeated":
            given.setdefault(fields[flag], []).append(value)
        else:
            given[fields[flag]] = value
    return paths, given
