"""publish.toml: which processes' outputs go where."""

import os
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from outhaul_core import urls
from outhaul_core.errors import RequestError, Shortfall, warn
from outhaul_core.globs import compile_glob
from outhaul_core.request import FileOptions, OneOrMore
from outhaul_core.text import read_toml
from outhaul_core.validation import bare_spelling, explain, shown, unknown_key
from outhaul_publisher.inputs.pipeline.templates import Template, Values, file_values
from outhaul_publisher.naming import matcher
from outhaul_telemetry.nextflow.outputs import Declared

Selector = tuple[re.Pattern[str], bool]  # and whether it is negated


@dataclass(frozen=True, eq=False)
class Rule:
    label: str  # its file and number, for messages
    selectors: tuple[Selector, ...]
    path: Template
    save_as: Template
    pattern: tuple[str, ...]
    exclude: tuple[str, ...]
    options: FileOptions  # for its requests: the globs have been applied by then

    def selects(self, process: str) -> bool:
        """By the simple name or the qualified one: some plain selector matches, and no negated one."""
        names = (process, process.rpartition(":")[2])
        hits = [(any(map(regex.fullmatch, names)), negated) for regex, negated in self.selectors]
        wanted = [hit for hit, negated in hits if not negated]
        return (not wanted or any(wanted)) and (True, True) not in hits

    def takes(self, file: str) -> bool:
        matches = not self.pattern or any(compile_glob(glob)(file) for glob in self.pattern)
        return matches and not self.excludes(file)

    def may_take(self, declared: Declared) -> bool:
        """Whether it could have taken an output that is absent, and known only as it was declared."""
        if not declared.is_glob:
            return self.takes(declared.text)
        may_match = not self.pattern or any(_may_overlap(glob, declared.text) for glob in self.pattern)
        return may_match and not self.excludes(declared.text)

    def excludes(self, file: str) -> bool:
        return matcher(self.exclude)(file)

    def target(self, task: Values, file: str) -> str:
        """The exact target of one output. No tag or file name can lead it out of the rule's folder."""
        values = {**task, **file_values(file)}
        path, name = self.path.render(values), self.save_as.render(values)
        if name.rpartition("/")[2] in ("", "."):
            name = f"{name}/{urls.name('/' + file)}"
        target = f"{path}/{name}"
        if ".." in target[self.path.start.rfind("/") + 1 :].split("/"):
            raise RequestError(f"its target {shown(target)} holds '..'", "take that field out of the rule")
        return urls.parse_target(target)


def _may_overlap(glob: str, other: str) -> bool:
    """False only where two globs begin or end with different text."""
    return any(
        (ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0]))
        and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))
        for ours in _fixed_parts(glob)
        for theirs in _fixed_parts(other)
    )


def _fixed_parts(glob: str) -> list[list[str]]:
    """The text around its wildcards, for each choice in its last braces."""
    choice = re.fullmatch(r"(.*)\{([^{}\\]*)\}([^{}]*)", glob)
    globs = [choice[1] + each + choice[3] for each in choice[2].split(",")] if choice else [glob]
    return [re.split(r"[*?\[\]{}\\]", each) for each in globs]


class _RuleKeys(BaseModel):
    """A rule's keys, less the per-file options."""

    model_config = ConfigDict(defer_build=True)

    path: str
    process: Annotated[tuple[str, ...], OneOrMore] = ()
    save_as: str = "{file}"
    enabled: bool = True


_KEYS = [key for key in (*_RuleKeys.model_fields, *FileOptions.model_fields) if key != "base"]
_BY_SPELLING = {bare_spelling(key): key for key in _KEYS} | {"withname": "process"}


def read_rules(path: str | os.PathLike[str], defaults: FileOptions) -> list[Rule]:
    """The enabled rules of a file. Their options override `defaults`."""
    name = os.fspath(path)
    document = read_toml(path)
    if stray := [key for key in document if key != "publish"]:
        raise RequestError(
            f"{name}: {shown(stray[0])} is outside any rule", "begin each rule with [[publish]]"
        )
    tables = document.get("publish", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise RequestError(
            f"{name} has no rules", 'write [[publish]], and under it path = "s3://bucket/folder"'
        )
    rules = []
    for number, table in enumerate(tables, 1):
        label = f"{name}, rule {number}"
        try:
            if rule := _rule(table, label, defaults):
                rules.append(rule)
        except ValidationError as error:
            raise explain(error, _KEYS, label) from None
        except RequestError as error:
            raise RequestError(f"{label}: {error.message}", error.hint) from None
    if not rules:
        warn(Shortfall(f"no rule in {name} is enabled, so there is nothing to publish"))
    return rules


def _rule(table: dict[str, Any], label: str, defaults: FileOptions) -> Rule | None:
    given: dict[str, Any] = {}
    for typed, value in table.items():
        if bare_spelling(typed) == "failonerror":
            raise RequestError(f"{typed} holds for a whole run", "use --no-fail-on-error")
        if (key := _BY_SPELLING.get(bare_spelling(typed))) is None:
            raise unknown_key(typed, _KEYS, "")
        if key in given:
            raise RequestError(f"{key} is given twice", "keep one")
        if value == "":
            raise RequestError(f"{key} is empty", "fill it in, or remove the line")
        given[key] = value
    own = _RuleKeys.model_validate({key: given.pop(key) for key in _RuleKeys.model_fields if key in given})
    options = defaults.overridden(given)
    rule = Rule(
        label,
        tuple(map(_selector, own.process)),
        _path(own.path),
        _save_as(own.save_as),
        options.pattern,
        options.exclude,
        options.overridden({"pattern": (), "exclude": (), "base": None}),
    )
    return rule if own.enabled else None


def _selector(typed: str) -> Selector:
    try:
        return re.compile(typed.strip().removeprefix("!")), typed.strip().startswith("!")
    except (re.error, OverflowError, RecursionError) as error:
        raise RequestError(
            f"process {shown(typed)} is not a regular expression ({error})",
            "write .* for any text, as in withName",
        ) from None


def _path(typed: str) -> Template:
    # The bucket, or the top folder, is settled here, so that no field can choose it.
    start = Template(typed).start
    if start == typed:
        start = typed = urls.as_folder(typed)
    if "/" not in start:
        urls.parse_target(start + "x")
        return Template("./" + typed)
    urls.parse_target(urls.folder(start))
    return Template(typed)


def _save_as(typed: str) -> Template:
    if typed.startswith("/") or "://" in typed or ".." in typed.split("/"):
        raise RequestError(f"save_as {shown(typed)} leads out of path", "give that folder a rule of its own")
    return Template(typed)
