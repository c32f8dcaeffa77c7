"""Advice as a Nextflow config, in syntax that the strict parser of newer releases also takes."""

import re
from collections.abc import Iterator, Sequence
from math import ceil

from outhaul_telemetry.predict.advice import Advice
from outhaul_telemetry.predict.savings import Savings
from outhaul_telemetry.predict.sizes import MB, MINUTE, Sizes

# Nextflow has no name for a task's inputs, but a directive's closure is run with them as its delegate.
_INPUT_BYTES = """\
    // The size of a task's input files. It is null if one cannot be read, and then the listed sizes apply.
    ext.outhaulInputBytes = {
        try {
            def links = java.nio.file.FileVisitOption.FOLLOW_LINKS
            return delegate.values().flatten()
                .findAll { value -> value.getClass().simpleName == 'TaskPath' }
                .toSet()
                .collectMany { input -> java.nio.file.Files.walk(input.toRealPath(), links).toList() }
                .sum(0L) { path -> path.isDirectory() ? 0 : path.size() }
        }
        catch (Exception _error) {
            return null
        }
    }"""


def config_of(advice: Sequence[Advice], savings: Savings | None) -> str:
    if not advice:
        return ""
    lines = [
        *([f"// {line}" for line in savings.lines()] if savings else []),
        "// Every failure is retried, since a tool that lacks memory may exit with any code. This replaces",
        "// the pipeline's own rule: where that ignores a process's errors, write 'ignore' for 'finish'.",
        "process {",
        *([_INPUT_BYTES] if any(each.memory and each.memory.by_input for each in advice) else []),
    ]
    for each in advice:
        settings = (f"        {line}" for line in _settings(each))
        lines += [f"    withName: '{_selector(each.process)}' {{", *settings, "    }"]
    return "\n".join([*lines, "}", ""])


def _settings(advice: Advice) -> Iterator[str]:
    if advice.memory:
        yield from _memory(advice.memory)
    if advice.time:
        yield f"time = {{ {_by_attempt(advice.time, MINUTE, 'min', 60, 'h')} }}"
    if advice.disk:
        yield f"disk = '{ceil(advice.disk / (1 << 30))} GB'"
    if advice.attempts:
        at_last = "ignore" if advice.ignores_errors else "finish"
        yield f"errorStrategy = {{ task.attempt < {advice.attempts} ? 'retry' : '{at_last}' }}"
        yield f"maxRetries = {advice.attempts - 1}"
        yield "maxErrors = -1"


def _memory(sizes: Sizes) -> list[str]:
    listed = _by_attempt(sizes.by_attempt, MB, "MB", 1024, "GB")
    if not (line := sizes.by_input):
        return [f"memory = {{ {listed} }}"]
    return [
        "memory = {",
        f"    def listed = {listed}",
        "    def inputs = task.ext.outhaulInputBytes",
        "    if (inputs == null) { return listed }",
        f"    def first = 1.MB * Math.ceil({line.base // MB} + {line.per_input_byte} * inputs / 1048576)",
        "    return task.attempt == 1 ? first : [listed, first * task.attempt].max()",
        "}",
    ]


def _by_attempt(amounts: Sequence[int], size: int, unit: str, to_larger: int, larger: str) -> str:
    """A resumed task may count on past the last attempt, and then keeps its size."""
    counts = (ceil(amount / size) for amount in amounts)
    listed = (
        f"{count}.{unit}" if count % to_larger else f"{count // to_larger}.{larger}" for count in counts
    )
    return f"[{', '.join(listed)}].take(task.attempt).last()"


def _selector(process: str) -> str:
    """A selector is a regular expression inside a Groovy string; \\x{..} is inert in both."""
    return re.sub(r"[^A-Za-z0-9_:-]", lambda match: f"\\\\x{{{ord(match[0]):x}}}", process)
