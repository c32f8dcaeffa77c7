"""The promises of the marker, the sums file and `replaced`. Each function yields what a command broke."""

import hashlib
import json
import os
import re

from tests.support.histories.world import KILLED, File, real

ESCAPES = {r"\\": "\\", r"\n": "\n", r"\r": "\r"}
# The clock runs on after the marker is written, and more may then be warned of.
UNSETTLED = {"seconds", "warnings"}


def marker(world, run, turn):
    path, code = run.surveys[-1].marker, turn.ran.code
    if not path or code == 2 or path in run.surveys[-1].origins:
        return
    logged = {place for _, place in turn.log}
    for place in sorted({*turn.was.files, *turn.now.files} - logged):
        if turn.was.digest(place) != turn.now.digest(place):
            yield "marker", f"{place} changed, and neither the proxy nor the tripwire saw when"
    yield from (("marker", f"{place} changed while it was there") for place in turn.beside(path))
    if path not in turn.now.files:
        if code == 0:
            yield "marker", "it is missing after exit 0"
    elif code not in (0, KILLED):
        if turn.ran.out or turn.log:  # or else there was no run to resume
            yield "marker", f"it is there after exit {code}"
    elif code == 0 or turn.changed(path):
        printed = turn.ran.json if turn.ran.out else {"name": run.request.run, "state": "succeeded"}
        held = (_rows(world.read(path).replace(b"\n", b"")) or [{}])[0]
        for name in sorted(printed.keys() - UNSETTLED):
            if held.get(name) != printed[name]:
                yield "marker", f"its {name} is {held.get(name)}, not {printed[name]}"


def sums(world, run, turn):
    if not run.request.sums:
        return
    listed = _listed(world, run.request.sums, turn.now)
    if listed is None:
        yield "sums", "the file is missing, or is not as coreutils writes it"
        return
    yield from (("sums", f"{target} is not in it") for target in run.owed if target not in listed)
    for target in _untrue(world, run.request.sums, listed, turn.now):
        if target not in run.disturbed:
            yield "sums", f"the line for {target} is wrong"


def recipient(world, command, turn):
    listed, ran = _listed(world, command.sums, turn.now), turn.ran
    if listed is None:
        if ran.code == 0:
            yield "recipient", "it passed with no sums file"
        return
    untrue = _untrue(world, command.sums, listed, turn.now)
    plain = [target for target in untrue if command.is_deep or real(target) not in turn.now.files]
    if (plain and ran.code != 1) or (listed and not untrue and ran.code):
        yield "recipient", f"exit {ran.code}, with {len(untrue)} of {len(listed)} files missing or changed"
    for name in map(os.path.basename, plain):
        if re.fullmatch(r"[\w.]+", name) and name not in ran.out + ran.err:
            yield "recipient", f"{name} is not named"


def replaced(world, run, turn):
    if turn.was.links or run.disturbed:
        return  # either answer will then do for some files
    places = {each.target: each.place for survey in run.surveys for each in survey.files}
    truths = {target: isinstance(run.found[at], File) for target, at in places.items() if at in run.found}
    # The manual says where it may not know.
    is_unseen = run.request.is_file and run.request.overwrite == "true"
    must_know = turn.ran.code == 0 and len(run.surveys) == 1 and not is_unseen
    summary = turn.ran.json if turn.ran.out else {}
    for name, truth in ("replaced", True), ("new", False):
        told, count = summary.get(name, 0), [*truths.values()].count(truth)
        if told > count or (must_know and told < count):
            yield "replaced", f"the summary has {told} {name}, not {count}"
    receipt = run.surveys[-1].receipt
    for row in _rows(world.read(receipt)) if receipt in turn.now.files and turn.changed(receipt) else []:
        is_known = must_know or row["replaced"] is not None
        if is_known and row["status"] != "pending" and row["replaced"] != truths.get(row["target"], False):
            yield "replaced", f"it is {row['replaced']} for {row['target']}, which was {row['status']}"


def _rows(text):
    try:
        return [json.loads(line) for line in text.splitlines()]
    except ValueError:
        return []


def _listed(world, path, view):
    """Each target's digest, or None if there is no well-formed sums file."""
    if real(path) not in view.files:
        return None
    *lines, rest = world.read(path).decode().split("\n")
    listed = {}
    for line in lines:
        if match := re.fullmatch(r"(\\?)([0-9a-f]+)  (.+)", line):
            name = re.sub(r"\\.", lambda escape: ESCAPES[escape[0]], match[3]) if match[1] else match[3]
            folder = os.path.dirname(path)
            while name.startswith("../"):
                folder, name = os.path.dirname(folder), name.removeprefix("../")
            listed[f"{folder}/{name}"] = match[2]
    return listed if len(listed) == len(lines) and not rest else None


def _untrue(world, path, listed, view):
    algorithm = "md5" if "md5" in os.path.basename(path).lower() else "sha256"
    return [
        target
        for target, digest in listed.items()
        if real(target) not in view.files or hashlib.new(algorithm, world.read(target)).hexdigest() != digest
    ]
