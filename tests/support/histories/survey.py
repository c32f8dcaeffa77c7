"""What a request asks for as things stand, worked out from the manual's rules alone."""

import os
import re
from collections import Counter
from dataclasses import dataclass

from tests.support.histories.world import PIPE, File, on_s3, place, real

GLOB_AS_REGEX = {"**": ".*", "*": "[^/]*", "{": "(?:", ",": "|", "}": ")"}


def matches(globs, name):
    """Whether a glob matches the name, or a folder above it."""
    patterns = (
        "".join(GLOB_AS_REGEX.get(token) or re.escape(token) for token in re.findall(r"\*\*|.", glob))
        for glob in globs
    )
    return any(re.fullmatch(f"{pattern}(/.*)?", name, re.DOTALL) for pattern in patterns)


@dataclass(frozen=True)
class Selected:
    source: str
    origin: str  # the place of its bytes
    file: File
    is_linked: bool  # whether the request reaches it through a link that it did not spell out
    target: str
    place: str
    found: File | None  # what a read of the target gives


class Survey:
    """Made just before a command, since it follows the links that are there then."""

    def __init__(self, request, view, denied):
        self.request = request
        self.view = view
        self.files = []
        self.unseen = []  # sources that cannot be read, and that the run must not pass over
        self.obstacles = []  # anything that gives the run a right to fail
        self.links = set()  # that a move may delete
        self.folders = {}  # the selected empty ones, each with its target

        # A name is what the filters see: the path as it lands under the target.
        self._source, self._target = request.source.rstrip("/"), request.target.rstrip("/")
        self._top = "" if request.source.endswith("/") else os.path.basename(self._source)
        if request.is_file:
            self._target = os.path.dirname(self._target)
        self._home = self._source.removesuffix(f"/{self._top}") if self._top else self._source
        self._select()
        self.origins = {each.origin for each in self.files}
        self.receipt, self.sums, self.marker = (
            path and place(path) for path in (request.receipt, request.sums, request.marker)
        )
        self.own = {self.receipt, self.sums, self.marker} - {None}
        self.feeds_itself = any(self._is_in_source(each.place) for each in self.files)
        self._find_obstacles(denied)
        self.stale = self._find_stale() if request.prunes else set()

    def takes(self, name):
        patterns = self.request.patterns
        return (not patterns or matches(patterns, name)) and not matches(self.request.excludes, name)

    def leaves_alone(self, each):
        """Whether --overwrite says to keep what is at the target."""
        mode = self.request.overwrite
        return bool(each.found) and (
            mode == "false" or (mode == "lenient" and each.found.size == each.file.size)
        )

    def may_replace(self, each):
        asked = self.request.overwrite is not None or not self.request.is_move
        return asked and not self.leaves_alone(each)

    def _walk(self, home, top, enters=lambda path: True):
        """The name of every file, link and empty folder in `home`, from `top` down."""
        start = f"{home}/{top}".rstrip("/")
        if on_s3(home):
            paths = [url for url in self.view.files if f"{url}/".startswith(f"{start}/")]
        else:
            is_leaf = os.path.islink(start) or (os.path.exists(start) and not os.path.isdir(start))
            paths = [start] if top and is_leaf else []
            for folder, folders, names in os.walk(start, followlinks=True):
                inner = [name for name in folders if os.path.islink(f"{folder}/{name}")]
                paths += [f"{folder}/{name}" for name in names + inner]
                if not folders and not names and folder != home and not os.path.islink(folder):
                    paths.append(folder)
                folders[:] = [name for name in folders if name not in inner or enters(f"{folder}/{name}")]
        return sorted(path.removeprefix(f"{home}/") for path in paths if "/.outhaul" not in path)

    def _select(self):
        names = self._walk(self._home, self._top)
        self.is_absent = not names and not os.path.isdir(self._source)
        if not any(real(f"{self._home}/{name}") in self.view.files for name in names):
            self.obstacles.append("the source holds no file")
        for name in names:
            source, target = f"{self._home}/{name}", f"{self._target}/{name}"
            origin, direct = real(source), f"{real(self._home)}/{name}"
            file = self.view.files.get(origin)
            if not file and not os.path.isdir(source):
                self._note_broken(name, source)
            elif not self.takes(name):
                continue
            elif file and file.digest == PIPE:
                self.unseen.append(source)
            elif file:
                found = self.view.files.get(real(target))
                self.files.append(
                    Selected(source, origin, file, origin != direct, target, place(target), found)
                )
            elif origin == direct:
                self.folders[origin] = target
            if self.takes(name) and origin != direct:
                self.links.add(next(link for link in _downwards(direct) if link in self.view.links))
            if not file and any(_is_no_folder(path) for path in _downwards(target)):
                self.obstacles.append(f"{target} cannot be a folder")

    def _note_broken(self, name, source):
        if matches(self.request.excludes, name):
            return
        self.obstacles.append(f"{source} is a broken link")
        may_hide_some = any(glob.startswith("**") for glob in self.request.patterns)
        if self.takes(name) or (self.request.prunes and may_hide_some):
            self.unseen.append(source)

    def _is_in_source(self, path):
        """Under any of the source's names, selected or not."""
        inner = [link for link in self.view.links if link.startswith(f"{real(self._source)}/")]
        return any(f"{path}/".startswith(f"{real(folder)}/") for folder in [self._source, *inner])

    def _find_obstacles(self, denied):
        places = Counter(each.place for each in self.files)
        self.obstacles += [f"{source} cannot be read" for source in self.unseen]
        for path in self.own:
            if self._is_in_source(path) or path in denied or path in places or os.path.isdir(path):
                self.obstacles.append(f"{path} lies in the source, is denied or is taken")
        if self.sums and on_s3(self.sums) != on_s3(self._target):
            self.obstacles.append("no path leads from the sums file to the targets")
        if self.request.prunes and any(
            real(path).startswith(f"{real(self._target)}/") for path in [*self.links, *self.origins]
        ):
            self.obstacles.append("a pruned folder holds a source")
        for each in self.files:
            differs = each.found and each.found.digest != each.file.digest
            reasons = {
                "is denied": each.target in denied,
                "is another file's target": places[each.place] > 1,
                "lies in the source": any(map(self._is_in_source, (each.place, real(each.target)))),
                "is a link to another target": each.place in self.view.links and real(each.target) in places,
                "is a folder": os.path.isdir(each.target),
                "has no folder": any(map(_is_no_folder, _downwards(each.target)[:-1])),
                "is a broken link": each.place in self.view.links and not each.found,
                "may be the one copy": differs and self.request.is_move and not self.request.overwrite,
            }
            self.obstacles += [f"{each.target} {reason}" for reason, holds in reasons.items() if holds]

    def _find_stale(self):
        """The places that the user has asked to prune. A link is entered only if a target lies behind it."""

        def leads_to_a_target(link):
            return any(each.target.startswith(f"{link}/") for each in self.files)

        names = self._walk(self._target, self._top, leads_to_a_target)
        paths = [f"{self._target}/{name}" for name in names if self.takes(name)]
        stale = {place(path) for path in paths if not leads_to_a_target(path)}
        own = {each.place for each in self.files} | self.origins | self.own
        # A link holds no bytes, so only what was selected through it makes it the source's.
        return {
            path
            for path in stale - own
            if not (path in self.view.files and path.startswith(f"{real(self._source)}/"))
        }


def _downwards(path):
    """Each folder above a local path, from the top, and then the path."""
    parts = [] if on_s3(path) else path.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]


def _is_no_folder(path):
    return os.path.lexists(path) and not os.path.isdir(path)
