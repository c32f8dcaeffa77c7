"""What `.command.run` says of a task: its name, declared outputs and staged inputs. Nothing is run."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, groupby
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.trace import TaskInput, hash_in_path

RUN_FILE = ".command.run"
STAGE_FILE = ".command.stage"
NEXTFLOWS_OWN = re.compile(r"(?:\.command\.[\w.]+|\.exitcode)\Z")

_HEADER = re.compile(r"^### ---\n(.*?)^### \.\.\.$", re.MULTILINE | re.DOTALL)
_OLD_NAME = re.compile(r"^# NEXTFLOW TASK: (.*)", re.MULTILINE)
_STAGE_FUNCTION = re.compile(r"^nxf_stage\(\) *\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_BEGINS_LAUNCHER = re.compile(r"^(NXF_DEBUG=|NXF_ENTRY=|nxf_stage)", re.MULTILINE)
_QUEUED = re.compile(r"(?:down|up)loads\+=\((.*)\)")
_DOWNLOAD = re.compile(r"nxf_\w+_download")
_UNSTAGE = re.compile(r"nxf_fs_\w+|nxf_\w+_upload")
_AZURE_BLOB = re.compile(r"https://[^/]+\.blob\.[^/]+/([^?]*)")
_NOT_A_TASK = ("tmp/", "stage/")  # folders that Nextflow keeps beside the tasks'


class Launcher(NamedTuple):
    name: str | None
    container: str | None
    declared_outputs: list[str] | None  # None before Nextflow 24.04, which does not list them
    staging: str  # the commands that stage the inputs


def parse_command_run(text: str) -> Launcher:
    """Raises ValueError for a file that is cut short, or is no launcher."""
    text = text.replace("\r\n", "\n")
    header, old_name, stage = _HEADER.search(text), _OLD_NAME.search(text), _STAGE_FUNCTION.search(text)
    if not stage and (_BEGINS_LAUNCHER.search(text) or not (header or old_name) or text[-1] != "\n"):
        raise ValueError("it is cut short, or is not Nextflow's")
    staging = stage[1] if stage else text
    if not header:
        return Launcher(old_name[1].strip() if old_name else None, None, None, staging)
    # It looks like YAML, but quotes inside values are not escaped.
    values, outputs, key = {}, [], ""
    for line in header[1].split("\n"):
        if found := re.fullmatch(r"### ([\w-]+):(.*)", line):
            key = found[1]
            values[key] = _unquote(found[2])
        elif key == "outputs" and (found := re.fullmatch(r"### +- (.*)", line)):
            outputs.append(_unquote(found[1]))
    container = values.get("container")
    return Launcher(values.get("name") or None, None if container == "null" else container, outputs, staging)


def staged_inputs(staging: str, folder: str) -> list[TaskInput]:
    """The inputs that these commands link, copy or download into the task's `folder`."""
    work_dir = folder.rsplit("/", 2)[0] + "/"
    inputs = {}
    for source, staged_as in _staged_pairs(staging):
        name = posixpath.normpath(staged_as.removeprefix(folder + "/"))
        if not NEXTFLOWS_OWN.match(name):
            path = source_url(source, posixpath.dirname(f"{folder}/{name}"))
            outside = path.startswith(tuple(work_dir + other for other in _NOT_A_TASK))
            inputs[name] = TaskInput(
                name=name, path=path, predecessor=None if outside else hash_in_path(path)
            )
    return list(inputs.values())


def store_dir(text: str, folder: str) -> str | None:
    """The `storeDir` to which this launcher moves the outputs of the task in `folder`, if it has one."""
    for command in _commands("\n".join(line for line in text.split("\n") if "$name" in line)):
        if len(command) == 3 and _UNSTAGE.fullmatch(command[0]) and command[1] == "$name":
            target = source_url(command[2], folder).rstrip("/")
            # From a scratch folder, the same command brings outputs back to the task's own.
            return None if target.split("/")[-2:] == folder.split("/")[-2:] else target
    return None


def _staged_pairs(staging: str) -> Iterator[tuple[str, str]]:
    for command in _commands(staging):
        if command[0] in ("ln", "cp") or _DOWNLOAD.fullmatch(command[0]):
            options, paths = command[1:-2], command[1:][-2:]
            if len(paths) == 2 and all(option.startswith("-") for option in options):
                yield paths[0], paths[1]


def _commands(script: str) -> Iterator[list[str]]:
    for line in script.split("\n"):
        line = line.strip()
        if queued := _QUEUED.fullmatch(line):
            line = " ".join(_words(queued[1]))  # the shell reads these twice
        for is_joint, words in groupby(_words(line), lambda word: word in ("&&", "||", ";")):
            command = list(dropwhile(lambda word: word.endswith("_retry"), words))
            if command and not is_joint:
                yield command


def _words(line: str) -> list[str]:
    if not re.search(r"""['"\\]""", line):
        return line.split()
    try:
        return shlex.split(line)
    except ValueError:
        return []


def source_url(source: str, link_folder: str) -> str:
    """Where a link in `link_folder` leads, given its text."""
    source = urls.unmounted(source)
    if blob := _AZURE_BLOB.match(source):
        return f"az://{blob[1]}"  # without the query, which is a credential
    if link_folder.startswith("gs://") and source.startswith("/mnt/disks/"):
        return "gs://" + source.removeprefix("/mnt/disks/")
    if source.startswith("/") or "://" in source:
        return source
    scheme, slashes, path = link_folder.rpartition("://")
    return scheme + slashes + posixpath.normpath(f"{path}/{source}")


def _unquote(value: str) -> str:
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
