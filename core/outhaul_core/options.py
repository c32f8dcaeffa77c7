"""Declaring an option: one field, from which its flag, variable, key, help and reference entry follow."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field

# In the order that help shows them.
Heading = Literal[
    "Options", "Input", "Files", "Records", "Speed", "Failures", "Workers", "Fleet", "Connection", "Access"
]


class Option(NamedTuple):
    heading: Heading
    commands: Sequence[str]  # of those that make a run. The others name the few options that they read.
    placeholder: str  # for its value, in help; a switch has none
    is_common: bool  # if not, a long list leaves it to --help-all
    flag: str  # where that is not the field's name
    short_flag: str


def option(
    description: str,
    placeholder: str = "",
    default: Any = None,
    *,
    heading: Heading = "Options",
    commands: Sequence[str] = ("publish", "resume", "nextflow"),
    is_common: bool = False,
    flag: str = "",
    short_flag: str = "",
    **limits: Any,
) -> Any:
    """A pydantic field that carries its `Option`. `limits` are `Field`'s own, such as `ge`."""
    declared = Option(heading, commands, placeholder, is_common, flag, short_flag)
    return Field(default, description=description, json_schema_extra=declared._asdict(), **limits)
