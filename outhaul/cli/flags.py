"""Flags made from the fields of `Settings`, so that each option is declared once."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any

import typer

from batch.settings import FleetOptions
from outhaul.configuration import FLAGS
from outhaul.settings import Settings
from outhaul_core.request import FileOptions
from outhaul_core.units import format_duration, format_size

INPUT = (
    ["manifest", "manifest_format", "to", "from_trace", "from_lineage", "rules", "work_dir", "follow", "until_pid", "until_file"]
)
FILES = list(FileOptions.model_fields)
CONNECTION = (
    ["endpoint_url", "profile", "region", "source_endpoint_url", "source_profile", "request_timeout", "store_name"]
)
ACCESS = ["request_payer", "expected_bucket_owner"]
RECORDS = ["receipt", "job_dir", "with_tower", "state_dir", "state_url"]
SPEED = ["engine", "max_rate", "batch_size", "batch_bytes", "batch_wait", "multipart_threshold", "part_size", "processes", "fusion_mount"]
RETRY = ["fail_on_error", "max_attempts", "retry_delay", "retry_max_delay", "retry_jitter", "stall_timeout"]
WORKERS = ["broker", "queue", "shared_path", *FleetOptions.model_fields]
OUTPUT = ["as_json", "quiet", "verbose"]

_PANELS = {
    "Input": INPUT,
    "Files": FILES,
    "Records": [*RECORDS, "run_name", "labels"],
    "Speed": SPEED,
    "Failures": RETRY,
    "Workers": WORKERS,
    "Connection": [*CONNECTION, *ACCESS],
}
_METAVARS = {
    "TIME": "batch_wait retry_delay retry_max_delay stall_timeout request_timeout idle_exit",
    "SIZE": "batch_bytes multipart_threshold part_size",
    "N": "max_rate batch_size processes max_attempts retry_jitter workers until_pid",
    "URL": "to base receipt job_dir state_url broker allow endpoint_url source_endpoint_url work_dir",
    "PATH": "manifest from_trace from_lineage rules until_file state_dir shared_path fusion_mount",
    "GLOB": "pattern exclude",
    "K=V": "tags",
}
_SHORT = {"quiet": "-q", "verbose": "-v"}

Given = dict[str, Any]


def with_flags(*groups: Iterable[str]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command these settings as flags. Its parameter `given` receives those that were used."""
    fields = [field for group in groups for field in group]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_given(**arguments: Any) -> Any:
            given = {field: arguments.pop(field) for field in (*fields, "config")}
            return command(
                **arguments, given={key: value for key, value in given.items() if value not in (None, [], ())}
            )

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "given"]
        config = typer.Option(
            None, "--config", metavar="PATH", help="Settings from this file, not outhaul.toml."
        )
        parameters = [*own, *map(_parameter, fields), _keyword("config", str | None, config)]
        with_given.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_given.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_given

    return decorate


def _parameter(field: str) -> inspect.Parameter:
    """Values stay text here: `Settings` checks them, whichever way they came."""
    info, flag = Settings.model_fields[field], FLAGS.get(field, field).replace("_", "-")
    metavar = next((name for name, fields in _METAVARS.items() if field in fields.split()), "TEXT")
    panel = next((name for name, fields in _PANELS.items() if field in fields), None)
    names, kind = [f"--{flag}"], typing.cast(Any, str | None)
    if info.annotation is bool:
        names, kind = [f"--{flag}/--no-{flag}", *filter(None, [_SHORT.get(field)])], bool | None
    elif typing.get_origin(info.annotation) in (tuple, dict):
        kind = list[str] | None
    option = typer.Option(
        None,
        *names,
        help=info.description,
        metavar=None if info.annotation is bool else metavar,
        rich_help_panel=panel,
        show_default=_shown(info.default, metavar),
    )
    return _keyword(field, kind, option)


def _shown(default: Any, metavar: str) -> str | bool:
    if not default:
        return False
    if metavar == "TIME":
        return format_duration(default * 1000)
    return format_size(default) if metavar == "SIZE" else "on" if default is True else str(default)


def _keyword(name: str, kind: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)
