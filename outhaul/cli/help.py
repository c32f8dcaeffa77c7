"""`--help`: plain columns that suit any width, and examples that are never broken, so they can be pasted."""

import inspect
import shutil
import sys
import textwrap
from collections import defaultdict
from typing import Any, NamedTuple

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from outhaul.console.terminal import BOLD, styled

WIDEST, NAMES_AT_MOST, NARROWEST_COLUMN = 110, 30, 30


class Entry(NamedTuple):
    """An argument, a flag or a subcommand."""

    name: str
    meaning: str
    default: str = ""


class Page(NamedTuple):
    usage: str
    paragraphs: list[str]
    examples: list[str]
    sections: dict[str, list[Entry]]


def page_of(command: Any, path: str) -> Page:
    """What there is to say of a command, whose docstring ends in a block headed `Examples:`."""
    prose, _, examples = inspect.cleandoc(command.help or "").partition("Examples:\n")
    sections, usage = defaultdict[str, list[Entry]](list), [path]
    if isinstance(command, TyperGroup):
        for name, each in command.commands.items():
            if not each.hidden:
                summary = page_of(each, name).paragraphs[0]
                sections[_heading(each, "Commands")].append(Entry(name, summary))
    for each in command.params:
        if isinstance(each, TyperArgument):
            name = each.metavar or str(each.name).upper()
            name += "..." if each.nargs == -1 and "..." not in name else ""
            usage.append(name if each.required else f"[{name}]")
            sections["Arguments"] += [Entry(name, each.help, _default_of(each))] if each.help else []
        elif not each.hidden:
            usage += [f"{each.opts[0]} {_placeholder(each)}"] if each.required else []
            sections[_heading(each, "Options")].append(Entry(_spelling(each), each.help, _default_of(each)))
    return Page(
        " ".join([*usage, "[OPTIONS]", *["COMMAND"] * isinstance(command, TyperGroup)]),
        [" ".join(paragraph.split()) for paragraph in prose.split("\n\n") if paragraph.strip()],
        textwrap.dedent(examples).strip().splitlines(),
        {heading: entries for heading, entries in sections.items() if entries},
    )


def render(page: Page, width: int) -> str:
    blocks = [*(_filled(paragraph, width) for paragraph in page.paragraphs)]
    blocks.append(f"{styled('Usage:', BOLD, sys.stdout)} {page.usage}")
    if page.examples:
        blocks.append("\n  ".join([styled("Examples:", BOLD, sys.stdout), *page.examples]))
    names = [entry.name for entries in page.sections.values() for entry in entries]
    indent = 4 + max((len(name) for name in names if len(name) <= NAMES_AT_MOST), default=0)
    indent = indent if width - indent >= NARROWEST_COLUMN else 6
    for heading, entries in page.sections.items():
        rows = (_row(entry, indent, width) for entry in entries)
        blocks.append("\n".join([styled(f"{heading}:", BOLD, sys.stdout), *rows]))
    return "\n\n".join(blocks)


def with_our_help(app: typer.Typer) -> typer.Typer:
    app.info.cls = _Group
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        group.cls = _Group
        with_our_help(group.typer_instance or typer.Typer())
    return app


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        return _help(self, ctx.command_path)


class _Group(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        return _help(self, ctx.command_path)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        shows_help = not (args or self.invoke_without_command or ctx.resilient_parsing)
        return super().parse_args(ctx, ["--help"] if shows_help else args)


def _help(command: Any, path: str) -> str:
    return render(page_of(command, path), max(20, min(shutil.get_terminal_size().columns, WIDEST)))


def _row(entry: Entry, indent: int, width: int) -> str:
    meaning = f"{entry.meaning or ''} [default: {entry.default}]" if entry.default else entry.meaning or ""
    name, lines = f"  {entry.name}  ", _filled(meaning.strip(), width, indent)
    return name.ljust(indent) + lines[indent:] if len(name) <= indent else f"{name.rstrip()}\n{lines}"


def _filled(text: str, width: int, indent: int = 0) -> str:
    lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(" " * indent + line for line in lines)


def _heading(item: Any, otherwise: str) -> str:
    return item.rich_help_panel if isinstance(item.rich_help_panel, str) else otherwise


def _spelling(option: Any) -> str:
    if option.is_flag and option.secondary_opts and _default_of(option):
        return f"--[no-]{option.opts[0][2:]}"
    names = ", ".join(sorted(option.opts, key=len))
    return names if option.is_flag else f"{names} {_placeholder(option)}"


def _placeholder(option: Any) -> str:
    choices = option.type_descriptor.choices or ()
    listed = "|".join(str(getattr(choice, "value", choice)) for choice in choices)
    return str(option.metavar or listed or option.opts[0].lstrip("-").rpartition("-")[2].upper())


def _default_of(parameter: Any) -> str:
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    default = getattr(parameter.default, "value", parameter.default)
    return "" if not (default and parameter.show_default) else "on" if default is True else str(default)
