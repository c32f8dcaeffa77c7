"""Sharing names out among prefixes. S3 takes any text for one, so `run/s1` lists `run/s10/` to `run/s19/`."""

import itertools
import os
import re
from collections.abc import Sequence

# MinIO takes a prefix for a path, and so refuses the one that `.command.sh` and `.exitcode` share.
ends_in_dots = re.compile(r"[/\\]\s*\.\.?\s*\Z").search


def stem_of(names: Sequence[str]) -> str:
    """The longest text that starts all of these sorted names."""
    return os.path.commonprefix([names[0], names[-1]])


def branches(names: Sequence[str]) -> list[list[str]]:
    """Sorted names, grouped by the first character in which they differ."""
    length = len(stem_of(names)) + 1
    return [list(group) for _, group in itertools.groupby(names, lambda name: name[:length])]


def stems_for(folders: Sequence[str], wanted: int) -> list[str]:
    """Rising prefixes, of which exactly one starts each sorted folder: `wanted` or a few more, if it can."""
    groups = [folders]
    while len(groups) < min(wanted, len(folders)):
        groups.sort(key=len)
        groups += branches(groups.pop())
    stems = []
    while groups:
        if ends_in_dots(stem := stem_of(group := groups.pop())):
            groups += branches(group)
        else:
            stems.append(stem)
    return sorted(stems)
