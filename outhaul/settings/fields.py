"""Every option, declared once. Each is a flag, an OUTHAUL_ variable, a key of outhaul.toml and a keyword."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from outhaul_batch.settings import FleetOptions
from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.request import FileOptions, OneOrMore
from outhaul_core.storage.store import Connection, Engine
from outhaul_core.units import parse_duration, parse_size

T = TypeVar("T")
_MIB, _GIB = 1 << 20, 1 << 30
# The fields that say what to publish.
INPUT = (
    *("manifest", "manifest_format", "to", "from_trace", "from_lineage"),
    *("rules", "work_dir", "follow", "until_pid", "until_file"),
)


def _reading(parse: Callable[[str], T]) -> BeforeValidator:
    def read(value: Any) -> Any:
        try:
            if isinstance(value, timedelta):
                return value.total_seconds()
            return parse(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
        except RequestError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(read)


def _broker_url(text: str) -> str | None:
    if text.strip().lower() in ("", "none"):
        return None
    try:
        parts = urlsplit(text.strip())
        is_valid = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        is_valid = is_valid and re.fullmatch(r"/?\d*", parts.path) and not parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid:
        raise RequestError(
            "this is not a Redis URL", "write redis://host:6379/0, and percent-encode a password"
        )
    return text.strip()


def _endpoint(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s@?#]+", text.strip()):
        raise RequestError(
            "this is not an endpoint", "write https://host or http://host:port, with no password"
        )
    return text.strip()


def _word(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{urls.without_credentials(text)[:80]!r} will not do; it must be {rule}")
        return text

    return AfterValidator(check)


Seconds = Annotated[float, _reading(parse_duration), Field(ge=0)]
LongerThanZero = Annotated[Seconds, Field(gt=0)]
Bytes = Annotated[int, _reading(parse_size), Field(gt=0)]
PartBytes = Annotated[Bytes, Field(ge=5 * _MIB, le=5 * _GIB)]
Place = Annotated[str, _reading(urls.parse_target)]
Places = Annotated[tuple[Place, ...], OneOrMore]
Path = Annotated[str, _reading(str)]
Endpoint = Annotated[str, _reading(_endpoint)]
Line = Annotated[str, _word(r"[^\x00-\x1f\x7f]{1,200}", "one line of up to 200 characters")]
Payer = Annotated[bool, BeforeValidator(lambda value: value == "requester" or value)]


def _option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Settings(FileOptions, FleetOptions):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    manifest: Path | None = _option(
        None, "A file or URL that lists what to publish, or - for standard input."
    )
    manifest_format: str | None = _option(
        None, "csv, tsv, json, jsonl, yaml or list, where the name does not say."
    )
    to: Place | None = _option(None, "The folder for a manifest's rows that name no target.")
    from_trace: Path | None = _option(
        None, "Publish the outputs of the tasks in this Nextflow trace, by --rules."
    )
    from_lineage: Path | None = _option(
        None, "Publish the outputs of the tasks in this lineage store, by --rules."
    )
    rules: Path | None = _option(None, "A TOML file of publishDir-like rules.")
    work_dir: Path | None = _option(
        None, "The pipeline's work directory, if its trace has no workdir column."
    )
    follow: bool = _option(False, "Go on publishing tasks as they end.")
    until_pid: int | None = _option(None, "Stop following when this process ends.", gt=0)
    until_file: Path | None = _option(None, "Stop following when this file appears.")

    run_name: Line | None = _option(None, "A name by which to find the run.")
    labels: Annotated[tuple[Line, ...], OneOrMore] = _option(
        (), "A label for the run and its receipt. Repeatable."
    )
    receipt: Place | None = _option(None, "Also write the receipt here, as .jsonl, .csv or .tsv.")
    job_dir: Place | None = _option(None, "Write a task folder for each copy job under this URL.")
    with_tower: bool = _option(False, "Report to Seqera Platform, with TOWER_ACCESS_TOKEN.")
    fail_on_error: bool = _option(True, "Exit 1 if any file fails.")
    strict: bool = _option(False, "Fail on any warning that something asked for was not done.")
    dry_run: bool = _option(False, "Show what would be done, and write nothing.")

    engine: Annotated[Engine, _reading(str.lower)] = _option(
        "auto", "What makes the copies: auto, native, boto3, s5cmd or fusion."
    )
    max_rate: float | None = _option(
        None, "Requests a second for the run's copies, and as many for its listings.", gt=0
    )
    batch_size: int | None = _option(None, "Files in a job. Automatic by default.", ge=1, le=10_000)
    batch_bytes: Bytes = _option(64 * _GIB, "The most bytes in a job.")
    batch_wait: Seconds | None = _option(
        None, "How long a part-filled job waits: 100ms, or 1s with --batch-size."
    )
    multipart_threshold: PartBytes = _option(64 * _MIB, "Larger objects are copied in parts.")
    part_size: PartBytes | None = _option(None, "The size of a part. Automatic by default.")
    processes: int | None = _option(None, "Processes that copy on this machine.", ge=1, le=1024)

    max_attempts: int = _option(5, "Tries for each file, or -1 for no limit.", ge=-1)
    retry_delay: LongerThanZero = _option(
        0.35, "The wait after a file's first failure. It doubles each time."
    )
    retry_max_delay: LongerThanZero = _option(90.0, "The longest wait between tries.")
    retry_jitter: float = _option(0.25, "How far a wait may stray, from 0 to 1.", ge=0, le=1)
    stall_timeout: LongerThanZero = _option(600.0, "Give up after this long with no progress.")
    request_timeout: LongerThanZero = _option(60.0, "The longest silence in one request.")

    broker: Annotated[str | None, _reading(_broker_url)] = _option(
        None, "A Redis URL. Without one, jobs run on this machine.", repr=False
    )
    queue: Annotated[
        str, _word(r"[A-Za-z0-9][\w.-]{0,99}", "letters, digits, dots, hyphens and underscores")
    ] = _option("default", "Queues keep pools of workers apart.")
    shared_path: Places = _option((), "A local folder that workers see too. Repeatable.")
    allow: Places = _option((), "A bucket, prefix or folder that the worker may touch. Repeatable.")
    idle_exit: LongerThanZero | None = _option(None, "The worker exits after this long without a job.")

    endpoint_url: Endpoint | None = _option(None, "The S3 endpoint, if not the AWS SDK's.")
    profile: str | None = _option(None, "The AWS profile.")
    region: str | None = _option(None, "The region to try first. Each bucket's own is found by itself.")
    source_endpoint_url: Endpoint | None = _option(None, "The sources' endpoint. Bytes are then streamed.")
    source_profile: str | None = _option(None, "The sources' profile. Bytes are then streamed.")
    request_payer: Payer = _option(False, "Accept the charges of requester-pays buckets.")
    expected_bucket_owner: Annotated[str, _word(r"\d{12}", "an account's 12 digits")] | None = _option(
        None, "The account that must own the target bucket."
    )
    store_name: Annotated[str, _word(r"[!-~]{1,100}", "one word")] | None = _option(
        None, "One name for a store that the head and its workers reach by different URLs."
    )
    fusion_mount: Path = _option("/fusion", "Where Fusion is mounted, for --engine fusion.")

    state_dir: Path | None = _option(None, "Where runs are kept: .outhaul by default.")
    state_url: Place | None = _option(None, "Also keep checkpoints here, so that another machine can resume.")
    as_json: bool = _option(False, "Print the result as JSON.")
    quiet: bool = _option(False, "Print only warnings and errors.")
    verbose: bool = _option(False, "Log each job as a JSON line, and show a fault's traceback.")

    @field_validator("*", mode="before")
    @classmethod
    def _is_no_stray_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would read `batch_size = true` as 1."""
        field = str(info.field_name)
        takes_one = cls.model_fields[field].annotation is bool or field in ("overwrite", "content_type")
        if isinstance(value, bool) and not takes_one:
            raise ValueError(f"it cannot be {str(value).lower()}; give it a value, or leave it out")
        return value

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.max_attempts == 0:
            raise ValueError("max_attempts cannot be 0; give at least 1, or -1 for no limit")
        if self.retry_delay > self.retry_max_delay:
            raise ValueError("retry_delay is longer than retry_max_delay; shorten it, or raise the other")
        return self

    @property
    def file_options(self) -> FileOptions:
        return FileOptions.model_validate(self.model_dump(include=set(FileOptions.model_fields)))

    @property
    def connection(self) -> Connection:
        return Connection(
            *(self.endpoint_url, self.profile, self.region, self.request_payer, self.expected_bucket_owner),
            timeout_s=self.request_timeout,
        )

    @property
    def source_connection(self) -> Connection | None:
        if not (self.source_endpoint_url or self.source_profile):
            return None
        endpoint, profile = self.source_endpoint_url or self.endpoint_url, self.source_profile or self.profile
        return Connection(endpoint, profile, self.region, self.request_payer, timeout_s=self.request_timeout)
