"""The real command's tree, for checks of help and docs."""

import functools
import inspect
import itertools
import shlex
import textwrap

import click

from outhaul.cli import app


@functools.cache
def every_command():
    """Each command and group, by its words, such as `outhaul fleet up`."""

    def walk(path, command):
        yield path, command
        for name, each in getattr(command, "commands", {}).items():
            if not each.hidden:
                yield from walk(f"{path} {name}", each)

    return dict(walk("outhaul", app.with_commands()))


def context_of(path):
    return click.Context(every_command()[path], info_name=path, **every_command()["outhaul"].context_settings)


def examples_of(command):
    return textwrap.dedent(inspect.cleandoc(command.help).partition("Examples:\n")[2]).splitlines()


def calls_in(line):
    """The words of each call of outhaul in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_operator, group in itertools.groupby(lexer, lambda word: word and not word.strip("();<>|&")):
        words = list(itertools.dropwhile(lambda word: "=" in word or word in ("$", "nohup"), group))
        if not is_operator and words and words[0].rpartition("/")[2] == "outhaul":
            yield words[1:]


def check_call(words):
    """Raises for a command, flag or choice that the real command does not have."""
    words = [word for word in words if word not in ("--help", "--help-all", "--version")]
    command, rest, context = every_command()["outhaul"], words, None
    while rest:
        with command.make_context(command.name, list(rest), context, obj=words) as context:
            if not isinstance(command, click.Group):
                return
            # A group's own arguments are what is left once its options are read.
            _, command, rest = command.resolve_command(context, rest[len(rest) - len(context.args) - 1 :])
