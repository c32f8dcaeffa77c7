"""Flags made from the fields of `Settings`. Values stay text: `Settings` checks them, however they came."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from outhaul.settings.fields import OPTIONS, REPEATABLE, Settings
from outhaul.settings.load import flag_of
from outhaul_core.options import Heading
from outhaul_core.units import format_duration, format_size

F = TypeVar("F", bound=Callable[..., Any])


def with_flags(*fields: str) -> Callable[[F], F]:
    """Give a command these settings, and --config. It takes them as keywords, and makes `Flags` of them."""

    def decorate(command: F) -> F:
        click.option("--config", metavar="PATH", help="Settings from this file, not outhaul.toml.")(command)
        in_order = sorted(
            dict.fromkeys(fields), key=lambda field: get_args(Heading).index(OPTIONS[field].heading)
        )
        for field in reversed(in_order):  # as decorators apply
            click.option(field, cls=Flag)(command)
        return command

    return decorate


class Flag(click.Option):
    def __init__(self, declarations: tuple[str]) -> None:
        [field] = declarations
        option, flag = OPTIONS[field], flag_of(field)
        self.heading, self.is_common, self._info = (
            option.heading,
            option.is_common,
            Settings.model_fields[field],
        )
        names = [field, flag if option.placeholder else f"{flag}/--no-{flag[2:]}"]
        super().__init__(
            [*names, option.short_flag] if option.short_flag else names,
            default=None,
            multiple=field in REPEATABLE,
            metavar=option.placeholder,
            help=self._info.description,
        )

    @property
    def spelling(self) -> str:
        if self._info.default is True:
            return f"--[no-]{self.opts[0][2:]}"
        return f"{', '.join(reversed(self.opts))} {self.metavar}".strip()

    @property
    def shown_default(self) -> str:
        if not (default := self._info.default):
            return ""
        if self.metavar == "TIME":
            return format_duration(default * 1000)
        return format_size(default) if self.metavar == "SIZE" else "on" if default is True else str(default)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        default = self.shown_default and f"  [default: {self.shown_default}]"
        return self.spelling, f"{self.help}{default}"

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        return click.Choice(_choices(self._info.annotation)).shell_complete(ctx, self, incomplete)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for member in get_args(annotation) for choice in _choices(member)]
