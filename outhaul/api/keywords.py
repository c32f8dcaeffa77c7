"""The API's keywords, for type checkers and editors. `Settings` checks all but the few that have no flag."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict, TypeVar, cast

from outhaul_core.errors import RequestError
from outhaul_core.receipt import RunStatus

T = TypeVar("T")

PathLike = str | os.PathLike[str]
Time = float | str | timedelta  # a number is seconds
Size = int | str
OnProgress = Callable[[RunStatus], object]


class FileKeywords(TypedDict, total=False):
    """What may differ from one request to the next."""

    mode: str | None
    overwrite: bool | str | None
    tags: Mapping[str, str | int | float] | Sequence[str] | None
    keep_source_tags: bool | None
    content_type: bool | str | None
    storage_class: str | None
    sse: str | None
    sse_kms_key_id: str | None
    acl: str | None
    checksum_algorithm: str | None
    pattern: Sequence[str] | None
    exclude: Sequence[str] | None
    base: PathLike | None
    source_type: str | None
    optional: bool | None
    prune: bool | None


class WhereKeywords(TypedDict, total=False):
    """Where runs are kept, and how stores are reached."""

    config: PathLike | None
    state_dir: PathLike | None
    state_url: PathLike | None
    endpoint_url: str | None
    profile: str | None
    region: str | None
    source_endpoint_url: str | None
    source_profile: str | None
    request_timeout: Time | None
    store_name: str | None
    request_payer: bool | str | None
    expected_bucket_owner: str | None
    no_sign_request: bool | None
    role_arn: str | None
    external_id: str | None


class VerifyKeywords(WhereKeywords, total=False):
    max_rate: float | None
    stall_timeout: Time | None


class WaitKeywords(WhereKeywords, total=False):
    on_progress: OnProgress | None
    fail_on_error: bool | None
    stall_timeout: Time | None


class RunKeywords(VerifyKeywords, WaitKeywords, total=False):
    """What a resume may change."""

    receipt: PathLike | None
    sums: PathLike | None
    marker: PathLike | None
    job_dir: PathLike | None
    with_tower: bool | None
    engine: str | None
    batch_size: int | None
    batch_bytes: Size | None
    batch_wait: Time | None
    multipart_threshold: Size | None
    part_size: Size | None
    processes: int | None
    fusion_mount: PathLike | None
    strict: bool | None
    max_attempts: int | None
    retry_delay: Time | None
    retry_max_delay: Time | None
    retry_jitter: float | None
    broker: str | None
    queue: str | None
    shared_path: PathLike | Sequence[PathLike] | None
    workers: int | None
    fleet: str | None
    job_queue: str | None
    job_definition: str | None
    image: str | None
    batch_location: str | None
    broker_secret: str | None
    aws_secret: str | None
    worker_identity: str | None
    execution_role: str | None
    machine_type: str | None
    network: str | None
    subnet: str | None
    public_ip: bool | None
    spot: bool | None


class PublisherKeywords(FileKeywords, RunKeywords, total=False):
    run_name: str | None
    labels: Sequence[str] | None


class PublishKeywords(PublisherKeywords, total=False):
    dry_run: bool | None
    detach: bool | None
    manifest: PathLike | None
    manifest_format: str | None
    to: PathLike | None
    from_trace: PathLike | None
    from_lineage: PathLike | None
    rules: PathLike | None
    work_dir: PathLike | None
    follow: bool | None
    until_pid: int | None
    until_file: PathLike | None


def progress_in(options: Mapping[str, Any]) -> OnProgress | None:
    """It is taken out of a call's own keywords, so that the rest are settings."""
    return function("on_progress", cast(dict[str, OnProgress], options).pop("on_progress", None))


def function(keyword: str, value: T) -> T:
    if value is not None and not callable(value):
        hint = "to rename one object, name its key as the target" if keyword == "save_as" else "give one"
        raise RequestError(f"{keyword} is not a function", hint)
    return value


def is_on(enabled: object) -> bool:
    """As publishDir reads it: any text but `true` is off."""
    return enabled.strip().lower() == "true" if isinstance(enabled, str) else bool(enabled)
