"""Every option, declared once. Each is a flag, an OUTHAUL_ variable, a key of outhaul.toml and a keyword."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from outhaul.settings.broker import parse_broker
from outhaul_batch.settings import FleetOptions
from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.options import Heading, Option, option
from outhaul_core.request import FileOptions, OneOrMore
from outhaul_core.storage.store import Connection, Engine
from outhaul_core.units import parse_duration, parse_size
from outhaul_publisher.sums import algorithm_of

T = TypeVar("T")
_MIB, _GIB = 1 << 20, 1 << 30


def _reading(parse: Callable[[str], T]) -> BeforeValidator:
    def read(value: Any) -> Any:
        try:
            if isinstance(value, timedelta):
                return value.total_seconds()
            return parse(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
        except RequestError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(read)


def _endpoint(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s@?#]+", text.strip()):
        raise RequestError(
            "this is not an endpoint", "write https://host or http://host:port, with no password"
        )
    return text.strip()


def _role(text: str) -> str:
    # Other stores have forms of their own, and MinIO takes any.
    if not re.fullmatch(r"arn:(aws[\w-]*:iam::[\w-]*:role/[!-~]{1,576}|(?!aws)[!-~]{16,999})", text.strip()):
        raise RequestError("this is not a role's ARN", "write arn:aws:iam::123456789012:role/NAME")
    return text.strip()


def _place_or_role(text: str) -> str:
    return _role(text) if text.lstrip().lower().startswith("arn:") else urls.parse_target(text)


def _one_file(text: str) -> str:
    url = urls.parse_target(text)
    if url.endswith("/") or (urls.is_local(url) and os.path.exists(url) and not os.path.isfile(url)):
        raise RequestError(f"{url} is not a file", "give the file's own name")
    return url


def _sums_file(text: str) -> str:
    if not algorithm_of(url := _one_file(text)):
        raise RequestError(
            f"the name of {url} does not say which digests it holds",
            "call it SHA256SUMS or MD5SUMS, or end it in .sha256 or .md5",
        )
    return url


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
OneFile = Annotated[str, _reading(_one_file)]
SumsFile = Annotated[str, _reading(_sums_file)]
Places = Annotated[tuple[Place, ...], OneOrMore]
Path = Annotated[str, _reading(str)]
Endpoint = Annotated[str, _reading(_endpoint)]
Line = Annotated[str, _word(r"[^\x00-\x1f\x7f]{1,200}", "one line of up to 200 characters")]
Lines = Annotated[tuple[Line, ...], OneOrMore]
Payer = Annotated[bool, BeforeValidator(lambda value: value == "requester" or value)]
Broker = Annotated[str | None, _reading(parse_broker)]
Queue = Annotated[str, _word(r"[A-Za-z0-9][\w.-]{0,99}", "letters, digits, dots, hyphens and underscores")]
Account = Annotated[str, _word(r"\d{12}", "an account's 12 digits")]
RoleArn = Annotated[str, _reading(_role)]
Allowed = Annotated[tuple[Annotated[str, _reading(_place_or_role)], ...], OneOrMore]
ExternalId = Annotated[str, _word(r"[A-Za-z0-9_+=,.@:/-]{2,1224}", "2 or more letters, digits or _+=,.@:/-")]
Word = Annotated[str, _word(r"[!-~]{1,100}", "one word")]

_input = partial(option, heading="Input", commands=["publish"])
_record = partial(option, heading="Records")
_name = partial(_record, commands=["publish", "nextflow"])
_speed = partial(option, heading="Speed")
_retry = partial(option, heading="Failures")
_verdict = partial(_retry, commands=["publish", "resume"], default=False)  # Nextflow reaches its own
_broker = partial(option, heading="Workers")
_worker = partial(_broker, commands=[], is_common=True)
_connection = partial(option, heading="Connection")
_access = partial(option, heading="Access")
_output = partial(option, default=False, is_common=True)


class Settings(FileOptions, FleetOptions):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    manifest: Path | None = _input(
        "A list of what to publish: a file, a URL, or - for stdin.", "PATH", is_common=True
    )
    manifest_format: str | None = _input(
        "csv, tsv, json, jsonl, yaml or list, where the name does not say.", "NAME"
    )
    to: Place | None = _input("The folder for a manifest's rows that name no target.", "URL")
    from_trace: Path | None = _input(
        "Publish the outputs of the tasks in this Nextflow trace, by --rules.", "PATH"
    )
    from_lineage: Path | None = _input(
        "Publish the outputs of the tasks in this lineage store, by --rules.", "PATH"
    )
    rules: Path | None = _input("A TOML file of publishDir-like rules.", "PATH")
    work_dir: Path | None = _input(
        "The pipeline's work directory, if its trace has no workdir column.", "URL"
    )
    follow: bool = _input("Go on publishing tasks as they end.", default=False)
    until_pid: int | None = _input("Stop following when this process ends.", "N", gt=0)
    until_file: Path | None = _input("Stop following when this file appears.", "PATH")

    run_name: Line | None = _name("A name by which to find the run.", "NAME", is_common=True)
    labels: Lines = _name("A label for the run and its receipt. Repeatable.", "NAME", (), flag="label")
    receipt: Place | None = _record("Also write the receipt here, as .jsonl, .csv or .tsv.", "URL")
    sums: SumsFile | None = _record(
        "Write each file's digest here: SHA256SUMS, MD5SUMS, *.sha256, *.md5.", "URL"
    )
    marker: OneFile | None = _record("Remove this file first, and write it last if all has arrived.", "URL")
    job_dir: Place | None = _record("Write a task folder for each copy job under this URL.", "URL")
    with_tower: bool = _record("Report to Seqera Platform, with TOWER_ACCESS_TOKEN.", default=False)
    state_dir: Path | None = _record("Where runs are kept: .outhaul by default.", "PATH", is_common=True)
    state_url: Place | None = _record(
        "Where runs are kept for other machines to see or take up.", "URL", is_common=True
    )
    detach: bool = _record(
        "Leave the run at --state-url for `outhaul serve`.", commands=["publish"], default=False
    )

    engine: Annotated[Engine, _reading(str.lower)] = _speed(
        "What makes the copies: auto, native, boto3, s5cmd or fusion.", "NAME", "auto"
    )
    max_rate: float | None = _speed(
        "Requests a second for the run's copies, and as many for its listings.", "N", gt=0
    )
    batch_size: int | None = _speed("Files in a job. Automatic by default.", "N", ge=1, le=10_000)
    batch_bytes: Bytes = _speed("The most bytes in a job.", "SIZE", 64 * _GIB)
    batch_wait: Seconds | None = _speed(
        "How long a part-filled job waits: 100ms, or 1s with --batch-size.", "TIME"
    )
    multipart_threshold: PartBytes = _speed("Larger objects are copied in parts.", "SIZE", 64 * _MIB)
    part_size: PartBytes | None = _speed("The size of a part. Automatic by default.", "SIZE")
    processes: int | None = _speed("Processes that copy on this machine.", "N", ge=1, le=1024)
    fusion_mount: Path = _speed("Where Fusion is mounted, for --engine fusion.", "PATH", "/fusion")

    fail_on_error: bool = _verdict("Exit 1 if any file fails.", default=True)
    strict: bool = _verdict("Fail on any warning that something asked for was not done.")
    max_attempts: int = _retry("Tries for each file, or -1 for no limit.", "N", 5, ge=-1)
    retry_delay: LongerThanZero = _retry(
        "The wait after a file's first failure. It doubles each time.", "TIME", 0.35
    )
    retry_max_delay: LongerThanZero = _retry("The longest wait between tries.", "TIME", 90.0)
    retry_jitter: float = _retry("How far a wait may stray, from 0 to 1.", "N", 0.25, ge=0, le=1)
    stall_timeout: LongerThanZero = _retry("Give up after this long with no progress.", "TIME", 600.0)

    broker: Broker = _broker(
        "A Redis or Sentinel URL. Without one, jobs run on this machine.", "URL", is_common=True, repr=False
    )
    queue: Queue = _broker("Queues keep pools of workers apart.", "NAME", "default")
    shared_path: Places = _broker("A local folder that workers see too. Repeatable.", "PATH", ())
    allow: Allowed = _worker(
        "A bucket, prefix or folder that it may touch, or a role that it may assume. Repeatable.",
        "URL",
        (),
    )
    idle_exit: LongerThanZero | None = _worker("The worker exits after this long without a job.", "TIME")
    events: bool = _worker(
        "Send Celery's events, so that Flower shows the worker and its jobs.", default=False
    )

    endpoint_url: Endpoint | None = _connection(
        "The S3 endpoint, if not the AWS SDK's.", "URL", is_common=True
    )
    profile: str | None = _connection("The AWS profile.", "NAME", is_common=True)
    region: str | None = _connection("The region to try first. Each bucket's own is found by itself.", "NAME")
    source_endpoint_url: Endpoint | None = _connection(
        "The sources' endpoint. Bytes are then streamed.", "URL"
    )
    source_profile: str | None = _connection("The sources' profile. Bytes are then streamed.", "NAME")
    request_timeout: LongerThanZero = _connection("The longest silence in one request.", "TIME", 60.0)
    store_name: Word | None = _connection(
        "One name for a store that the head and its workers reach by different URLs.", "NAME"
    )
    request_payer: Payer = _access("Accept the charges of requester-pays buckets.", default=False)
    expected_bucket_owner: Account | None = _access("The account that must own the target bucket.", "ID")
    no_sign_request: bool = _access("Read sources without keys. Bytes are then streamed.", default=False)
    role_arn: RoleArn | None = _access("Assume this role. A worker's --allow must name it.", "ARN")
    external_id: ExternalId | None = _access("The external ID that the role asks for.", "ID")

    dry_run: bool = _output("Show what would be done, and write nothing.", commands=["publish"])
    as_json: bool = _output("Print the result as JSON.", commands=["publish", "resume"], flag="json")
    quiet: bool = _output("Print only warnings and errors.", short_flag="-q")
    verbose: bool = _output("Log each job as a JSON line, and show a fault's traceback.", short_flag="-v")

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.max_attempts == 0:
            raise ValueError("max_attempts cannot be 0; give at least 1, or -1 for no limit")
        if self.retry_delay > self.retry_max_delay:
            raise ValueError("retry_delay is longer than retry_max_delay; shorten it, or raise the other")
        if self.external_id and not self.role_arn:
            raise ValueError("an external ID belongs to a role; give --role-arn too, or leave it out")
        if len(set(records := [*filter(None, (self.receipt, self.sums, self.marker))])) < len(records):
            raise ValueError("two of receipt, sums and marker are one file; give each its own")
        return self

    @property
    def names_a_cloud(self) -> bool:
        """Whether it has an option that means nothing without a cloud's `fleet`."""
        return bool(self.job_queue or self.job_definition or self.image)

    @property
    def file_options(self) -> FileOptions:
        return FileOptions.model_validate(self.model_dump(include=set(FileOptions.model_fields)))

    @property
    def connection(self) -> Connection:
        return Connection(
            self.endpoint_url,
            self.profile,
            self.region,
            self.request_payer,
            self.expected_bucket_owner,
            timeout_s=self.request_timeout,
            role_arn=self.role_arn,
            external_id=self.external_id,
        )

    @property
    def source_connection(self) -> Connection | None:
        """Where the sources have an endpoint or a profile of their own. The run's role is not for them."""
        if not (self.source_endpoint_url or self.source_profile):
            return None
        endpoint, profile = self.source_endpoint_url or self.endpoint_url, self.source_profile or self.profile
        return Connection(endpoint, profile, self.region, self.request_payer, timeout_s=self.request_timeout)

    @property
    def reading_connection(self) -> Connection:
        """For sources, and for the files that say what they are."""
        side = self.source_connection or self.connection
        return replace(side, expected_bucket_owner=None, unsigned=self.no_sign_request)


OPTIONS = {
    field: Option(**cast(dict[str, Any], info.json_schema_extra))
    for field, info in Settings.model_fields.items()
}


def fields_under(heading: Heading) -> list[str]:
    return [field for field, each in OPTIONS.items() if each.heading == heading]


def fields_of(command: str) -> list[str]:
    return [field for field, each in OPTIONS.items() if command in each.commands]


INPUT = fields_under("Input")  # what to publish
CONNECTING = fields_under("Connection") + fields_under("Access")
WHERE_RUNS_ARE = "state_dir", "state_url", "endpoint_url", "profile", "region", "role_arn", "external_id"
FILES_OF_A_RUN = "receipt", "sums", "marker", "job_dir"  # which it writes beside its targets
# Where `serve` connects, and where its copies are made. No run has a say in these.
SERVES_OWN = [
    *("state_url", "state_dir", "allow", "broker", "queue", "engine", "processes", "quiet"),
    *fields_under("Connection"),
    *fields_under("Fleet"),
]
TIMES = [field for field, each in OPTIONS.items() if each.placeholder == "TIME"]
REPEATABLE = [field for field, info in Settings.model_fields.items() if info.default in ((), {})]
