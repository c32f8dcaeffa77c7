"""click's commands, with help under headings, examples that can be pasted, and a long list cut to a screen.

A context's `obj` is the words as they were typed.
"""

import inspect
import shutil
from collections import defaultdict

import click

WIDEST = 110
LONG_LIST = 20  # with more options than this, --help shows the common ones, and --help-all has headings


class Command(click.Command):
    """Its docstring ends in a block headed `Examples:`."""

    heading = "Commands"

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
