"""Flags made from the fields of `Settings`, so that each option is declared once."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any

import typer

from outhaul.cli.options import (
    ACCESS,
    CONNECTION,
    FILES,
    RECORDS,
    RETRY,
    SHORT,
    SPEED,
    WORKERS,
    shape_of,
)
from outhaul.settings.fields import INPUT, Settings
from outhaul.settings.load import SIZES, TIMES, Flags, flag_of
from outhaul_core.units import format_duration, format_size

_HEADINGS = {
    "Input": INPUT,
    "Files": FILES,
    "Records": [*RECORDS, "run_name", "labels"],
    "Speed": SPEED,
    "Failures": RETRY,
    "Workers": [*WORKERS, "allow", "idle_exit"],
    "Connection": [*CONNECTION, *ACCESS],
}
_PLACEHOLDERS = {
    "TIME": " ".join(TIMES),
    "SIZE": " ".join(SIZES),
    "N": "max_rate batch_size processes max_attempts retry_jitter workers until_pid",
    "URL": "to base receipt job_dir state_url broker allow endpoint_url source_endpoint_url work_dir",
    "PATH": "manifest from_trace from_lineage rules until_file state_dir shared_path fusion_mount",
    "GLOB": "pattern exclude",
    "K=V": "tags",
    "MODE": "mode overwrite",
    "TYPE": "content_type source_type machine_type",
    "ID": "sse_kms_key_id expected_bucket_owner",
    "REF": "broker_secret aws_secret",
}

Given = dict[str, Any]


def with_flags(*groups: Iterable[str]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command these settings as flags. Its parameter `given` receives those that were used."""
    fields = [field for group in groups for field in group]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_given(**arguments: Any) -> Any:
            values = {field: arguments.pop(field) for field in (*fields, "config")}
            given = Flags((field, value) for field, value in values.items() if value not in (None, [], ()))
            return command(**arguments, given=given)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "given"]
        config = typer.Option(
            None, "--config", metavar="PATH", help="Settings from this file, not outhaul.toml."
        )
        parameters = [*own, *map(_parameter, fields), _keyword("config", str | None, config)]
        vars(with_given)["__signature__"] = inspect.Signature(parameters)
        with_given.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_given

    return decorate


def _parameter(field: str) -> inspect.Parameter:
    """Values stay text here: `Settings` checks them, whichever way they came."""
    info, flag, shape = Settings.model_fields[field], flag_of(field), shape_of(field)
    placeholder = next((name for name, fields in _PLACEHOLDERS.items() if field in fields.split()), "NAME")
    choices = _choices(info.annotation)
    option = typer.Option(
        None,
        f"{flag}/--no-{flag[2:]}" if shape == "switch" else flag,
        *filter(None, [SHORT.get(field)]),
        help=info.description,
        metavar=None if shape == "switch" else placeholder,
        rich_help_panel=next((name for name, fields in _HEADINGS.items() if field in fields), None),
        show_default=_shown(info.default, placeholder),
        autocompletion=(lambda: choices) if choices else None,
    )
    kinds = {"switch": bool | None, "repeated": list[str] | None, "single": str | None}
    return _keyword(field, kinds[shape], option)


def _choices(annotation: Any) -> list[str]:
    members = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return list(members)
    return [choice for member in members for choice in _choices(member)]


def _shown(default: Any, placeholder: str) -> str | bool:
    if not default:
        return False
    if placeholder == "TIME":
        return format_duration(default * 1000)
    return format_size(default) if placeholder == "SIZE" else "on" if default is True else str(default)


def _keyword(name: str, kind: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)
