"""Java's `glob:` syntax, which is publishDir's, matched against a whole relative path.

A glob runs as an automaton, not as a regular expression, so no pattern can make a match backtrack.
One difference from Java is deliberate: `**` also crosses a newline, so that such a name is not left behind.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import RequestError

MAX_GLOB_CHARS = 8192
_MAX_REMEMBERED_MOVES = 10_000
_END = 1  # the bit that stands for the end of the glob


class _Step(NamedTuple):
    takes: Callable[[str], bool]
    repeats: bool = False


_Choice = list[list[_Step]]  # the alternatives in braces; outside braces there is one
_in_one_segment: Callable[[str], bool] = "/".__ne__


@lru_cache(maxsize=256)
def compile_glob(pattern: str) -> Callable[[str], bool]:
    """A test of whether a path matches `pattern`. Bad syntax raises `RequestError`."""
    if len(pattern) > MAX_GLOB_CHARS:
        raise RequestError(f"a glob is over {MAX_GLOB_CHARS:,} characters", "split it into several")
    if not urls.is_text(pattern):
        raise _bad(pattern, "holds bytes that are not UTF-8", "retype it, or save its file as UTF-8")
    start = _Automaton(list(_parse(pattern))).start

    def matches(path: str) -> bool:
        state = start
        for char in path:
            state = state[char]
        return bool(state.steps & _END)

    return matches


class _State(dict[str, "_State"]):
    """The steps that may come next, as bits. It maps a character to the state after it."""

    def __init__(self, automaton: "_Automaton", steps: int) -> None:
        self.automaton = automaton
        self.steps = steps

    def __missing__(self, char: str) -> "_State":
        return self.automaton.move(self, char)


class _Automaton:
    def __init__(self, choices: list[_Choice]) -> None:
        self._steps: list[tuple[Callable[[str], bool], int]] = []  # what each takes, and what may follow it
        ahead = _END
        for choice in reversed(choices):
            after, ahead = ahead, 0
            for alternative in choice:
                ahead |= self._add(alternative, after)
        self.start = _State(self, ahead)
        self._states = {ahead: self.start}
        self._remembered = 0

    def _add(self, steps: list[_Step], ahead: int) -> int:
        for step in reversed(steps):
            bit = 2 << len(self._steps)
            self._steps.append((step.takes, ahead | bit if step.repeats else ahead))
            ahead = ahead | bit if step.repeats else bit
        return ahead

    def move(self, state: _State, char: str) -> _State:
        ahead = 0
        for (takes, follows), bit in zip(self._steps, reversed(f"{state.steps >> 1:b}"), strict=False):
            if bit == "1" and takes(char):
                ahead |= follows
        if self._remembered >= _MAX_REMEMBERED_MOVES:
            return self._states.get(ahead, _State(self, ahead))
        self._remembered += 1
        state[char] = after = self._states.setdefault(ahead, _State(self, ahead))
        return after


def _parse(pattern: str) -> Iterator[_Choice]:
    choice: _Choice = [[]]
    in_braces = False
    at = 0
    while at < len(pattern):
        char = pattern[at]
        if char == "{" and in_braces:
            raise _bad(pattern, "nests braces", "list the alternatives in one pair")
        if char == ("}" if in_braces else "{"):
            yield choice
            choice, in_braces, at = [[]], not in_braces, at + 1
        elif char == "," and in_braces:
            choice.append([])
            at += 1
        else:
            step, at = _parse_step(pattern, at)
            choice[-1].append(step)
    if in_braces:
        raise _bad(pattern, "has a { with no }", r"close it, or write \{ for the character itself")
    yield choice


def _parse_step(pattern: str, at: int) -> tuple[_Step, int]:
    match pattern[at]:
        case "*" if pattern.startswith("**", at):
            return _Step(lambda _: True, repeats=True), at + 2
        case "*":
            return _Step(_in_one_segment, repeats=True), at + 1
        case "?":
            return _Step(_in_one_segment), at + 1
        case "[":
            if (end := pattern.find("]", at)) < 0:
                raise _bad(pattern, "has a [ with no ]", r"close it, or write \[ for the character itself")
            return _parse_brackets(pattern, pattern[at + 1 : end]), end + 1
        case "\\":
            if at + 1 == len(pattern):
                raise _bad(pattern, "ends in a backslash", "separate folders with /")
            return _Step(pattern[at + 1].__eq__), at + 2
        case char:
            return _Step(char.__eq__), at + 1


def _parse_brackets(pattern: str, inside: str) -> _Step:
    negated = inside.startswith("!")
    members = inside.removeprefix("!")
    if not members or "/" in members:
        raise _bad(
            pattern, "has brackets that are empty or hold a /", "brackets match one character of a name"
        )
    ranges: list[tuple[str, str]] = []
    low = ""  # the character that a hyphen would make the start of a range
    chars = enumerate(members)
    for index, char in chars:
        if char != "-" or index == 0:
            ranges.append((char, char))
            low = "" if index == 0 and inside.startswith(("^", "-", "!-")) else char
            continue
        _, high = next(chars, (0, ""))
        if not low or "" < high < low:
            raise _bad(pattern, "has a range that is not valid", "write it from low to high, as in [a-z]")
        ranges.append((low, high) if high else ("-", "-"))
        low = ""
    return _Step(lambda char: char != "/" and any(low <= char <= high for low, high in ranges) != negated)


def _bad(pattern: str, fault: str, hint: str) -> RequestError:
    return RequestError(f"the glob {pattern[:200]!r} {fault}", hint)
