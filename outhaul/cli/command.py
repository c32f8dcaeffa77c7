"""click's commands, with flags made from the fields of `Settings`, and help that fits a screen.

Values stay text, since `Settings` checks them however they came. A context's `obj` is the words as typed.
"""

import inspect
import shutil
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import click

from outhaul.settings.fields import OPTIONS, REPEATABLE, Settings
from outhaul.settings.load import flag_of
from outhaul_core.options import Heading
from outhaul_core.units import format_duration, format_size

WIDEST = 110
LONG_LIST = 19  # with more options than this, --help shows the common ones, and --help-all has headings


class Command(click.Command):
    """Its docstring ends in a block headed `Examples:`. Its `settings`, and --config, come as keywords."""

    heading = "Commands"

    def __init__(self, *arguments: Any, settings: Sequence[str] = (), **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        flags = map(Flag, dict.fromkeys(settings))
        self.params += sorted(flags, key=lambda flag: get_args(Heading).index(flag.heading))
        if settings:
            meaning = "Settings from this file, not outhaul.toml."
            self.params.append(click.Option(["--config"], metavar="PATH", help=meaning))

    def invoke(self, ctx: click.Context) -> Any:
        if any(each.name == "profile" for each in self.params):  # the others are spared the import
            from outhaul_core.storage.s3.config import sharing_keys

            ctx.with_resource(sharing_keys())
        return super().invoke(ctx)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.width = max(20, min(shutil.get_terminal_size().columns, WIDEST))
        prose, _, examples = (self.help or "").partition("Examples:\n")
        formatter.write_text(inspect.cleandoc(prose).strip())
        formatter.write_paragraph()
        self.format_usage(ctx, formatter)
        with formatter.section("Examples"):
            for example in examples.strip().splitlines():
                formatter.write(f"  {example.strip()}\n")
        is_cut = len(self.params) > LONG_LIST and "--help-all" not in ctx.obj
        shown = [each for each in self.params if getattr(each, "is_common", True) or not is_cut]
        for heading, rows in self._sections(ctx, shown).items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=min(30, formatter.width // 3))
        if is_cut:
            formatter.write_paragraph()
            formatter.write_text("These are the common options. --help-all has the rest.")

    def _sections(self, ctx: click.Context, shown: list[click.Parameter]) -> dict[str, list[tuple[str, str]]]:
        """Each subcommand, argument and option with its meaning, by heading."""
        sections = defaultdict(list)
        for name, command in getattr(self, "commands", {}).items():
            if not command.hidden:
                sections[command.heading].append((name, command.get_short_help_str(WIDEST)))
        for each in shown:
            if (row := each.get_help_record(ctx)) and row[1]:
                heading = getattr(each, "heading", "Options") if len(shown) > LONG_LIST else "Options"
                sections["Arguments" if isinstance(each, click.Argument) else heading].append(row)
        return sections


class Group(Command, click.Group):
    command_class = Command


class Flag(click.Option):
    def __init__(self, field: str) -> None:
        option, flag = OPTIONS[field], flag_of(field)
        self.heading, self.is_common = option.heading, option.is_common
        self._info = Settings.model_fields[field]
        opposite = f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
        names = [field, flag if option.placeholder else f"{flag}/{opposite}"]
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
