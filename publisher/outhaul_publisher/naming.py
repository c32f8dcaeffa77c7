"""What paths alone tell: where a source lands, which files are selected, and whether requests overlap."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.globs import compile_glob
from outhaul_core.request import FileOptions, SaveAs

_NOT_A_FILE_NAME = re.compile(r"(^|/)\.{0,2}(/|\Z)|\0")
_ANY_NAME = "\0" * 3  # in effect, only a glob that takes every name takes this
_STAR = re.compile(r"(?<!\\)\*")
_ABSOLUTE = re.compile(r"/|[A-Za-z0-9]+://")

Span = tuple[str, bool]  # a path with a slash at its end, and whether it is written to


def landing_of(source: str, target: str, base: str | None) -> str:
    """Where the source itself lands: an object's URL, or a directory's, with or without its slash."""
    if base:
        if not source.startswith(base):
            raise RequestError(f"{source} is not under the base {base}", "give a --base above every source")
        return urls.as_folder(target) + source[len(base) :]
    if source.endswith("/"):
        return urls.as_folder(target)
    return target + urls.name(source) if target.endswith("/") else target


def names_of(folder: str) -> set[str]:
    """A folder's URL, with its slash, and the real path of a local one that is a link."""
    real = os.path.realpath(folder) if urls.is_local(folder) else folder
    return {urls.as_folder(folder), urls.as_folder(real)}


def with_bytes_escaped(text: str) -> str:
    """With an escape for each byte of a file name that is not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def unfit(target: str) -> str | None:
    """Why its store cannot hold a file of this name."""
    if target[0] == "/" and _NOT_A_FILE_NAME.search(target[1:]):
        why = "would climb out of its folder, or is no name for a file"
        return f"{target} {why}; exclude it, or publish it to a bucket"
    if urls.key_is_too_long(target):
        return f"the key of {target[:80]}… would be over {urls.MAX_KEY_BYTES:,} bytes; shorten it"
    return None


def all_fit(targets: Sequence[str]) -> bool:
    """Whether their lengths alone show that none is `unfit`. They are of one store."""
    return not urls.is_local(targets[0]) and max(map(len, targets)) <= urls.MAX_KEY_BYTES // 4


def selector(patterns: Sequence[str], excludes: Sequence[str]) -> Callable[[str], bool] | None:
    """Whether a path under the target is taken. None takes all."""
    if not (patterns or excludes):
        return None
    wants, leaves_out = matcher(patterns), matcher(excludes)
    return lambda path: (not patterns or wants(path)) and not leaves_out(path)


@lru_cache(maxsize=256)
def peers_selector(patterns: tuple[str, ...], excludes: tuple[str, ...]) -> Callable[[str], bool] | None:
    """As the AWS CLI and s5cmd would read these globs, if that is otherwise."""
    deep = at_any_depth(patterns), at_any_depth(excludes)
    return selector(*deep) if deep != (patterns, excludes) else None


def at_any_depth(globs: Sequence[str]) -> tuple[str, ...]:
    """A glob with a slash or a double star shows that its writer knows the rule, and is left alone."""
    return tuple(glob if "/" in glob or "**" in glob else _STAR.sub("**", glob) for glob in globs)


def matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """Whether any of the globs matches a path, or a folder above it."""
    compiled = list(map(compile_glob, globs))
    return lambda path: any(matches(each) for matches in compiled for each in urls.with_parents(path))


class Namer:
    """Selects and renames the files of one request, each given by where it would land by the rule alone."""

    def __init__(self, target: str, options: FileOptions, save_as: SaveAs | None) -> None:
        self._target = target
        self._root = urls.as_folder(target)
        self.takes = selector(options.pattern, options.exclude)
        self._options, self._save_as = options, save_as

    def path_of(self, landing: str) -> str:
        return urls.name(landing) if landing == self._target else landing[len(self._root) :]

    def selects(self, landing: str) -> bool:
        return not self.takes or self.takes(self.path_of(landing).removesuffix("/"))

    def excludes_all_under(self, landing: str) -> bool:
        return matcher(self._options.exclude)(f"{self.path_of(landing).removesuffix('/')}/{_ANY_NAME}")

    def may_take_under(self, landing: str) -> bool:
        """Whether a folder that lands there could hold a file that is wanted."""
        if not self.takes or landing.rstrip("/") == self._root[:-1]:
            return True
        depth = self.path_of(landing).removesuffix("/").count("/")
        may_match = any("**" in glob or glob.count("/") > depth for glob in self._options.pattern)
        return (may_match or self.selects(landing)) and not self.excludes_all_under(landing)

    def place(self, landing: str) -> str | None:
        """The file's target, or None if `save_as` drops it. Raises `RequestError` for a fault of that."""
        if not self._save_as:
            return landing
        path = self.path_of(landing)
        try:
            name = self._save_as(path)
            name = name and str(name)
        except Exception as error:
            raise RequestError(f"save_as raised {error!r} for {path!r}") from error
        if not name or name == path:
            return landing if name else None
        root = landing[: len(landing) - len(path)]
        if not _ABSOLUTE.match(name) and ".." in name.split("/"):
            raise RequestError(
                f"save_as gave {name!r}, which climbs out of {root}", "return a whole URL instead"
            )
        target = urls.parse_target(name if _ABSOLUTE.match(name) else root + name)
        if urls.scheme(target) != urls.scheme(root):
            raise RequestError(
                f"save_as gave {target}, on another kind of store than {root}", "publish it apart"
            )
        return target + urls.name(landing) if target.endswith("/") else target


def overlap(spans: Iterable[Span]) -> bool:
    """Given spans in order, whether a target holds, or lies in, another target or a source."""
    outer_source = outer_target = "\0"
    for path, is_target in spans:
        if path.startswith(outer_target) or (is_target and path.startswith(outer_source)):
            return True
        if is_target:
            outer_target = path
        elif not path.startswith(outer_source):
            outer_source = path
    return False


def meet(ours: Iterable[Span], theirs: Iterable[Span]) -> bool:
    """Like `overlap`, but only between one of ours and one of theirs."""
    outer = [["\0", "\0"], ["\0", "\0"]]  # each side's outermost source and target so far
    sided = sorted((*span, side) for side, spans in enumerate((ours, theirs)) for span in spans)
    for path, is_target, side in sided:
        other_source, other_target = outer[1 - side]
        if path.startswith(other_target) or (is_target and path.startswith(other_source)):
            return True
        if not path.startswith(outer[side][is_target]):
            outer[side][is_target] = path
    return False
