"""Where a published file comes from: its copy, its task, and so on back to the pipeline's inputs."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from outhaul_core.errors import RequestError
from outhaul_core.trace import PublishedFile, Task, hash_in_path, maker_of, short_hash
from outhaul_telemetry.dag.formats import printable

MAX_STEPS = 10_000
MAX_DEPTH = 100


@dataclass
class Step:
    """A file or a task, and what it comes from."""

    kind: str  # published, task or input
    ref: str  # a file's URL, or a task's hash
    name: str | None = None  # a task's; None where it was never ingested
    source: str | None = None  # what a published file is a copy of, or which file of a task was used
    job: int | str | None = None
    run: str | None = None
    size: int | None = None
    repeated: bool = False  # its origins are given at another step
    truncated: bool = False  # it has more origins than the limits allow
    origins: list["Step"] = field(default_factory=list)


def why(
    url: str, copy_of: Callable[[str], PublishedFile | None], task_of: Callable[[str], Task | None]
) -> Step:
    """Each file and task is followed once, nearest first. `task_of` may get a short hash's 8 digits."""

    def step_for(path: str, task_hash: str | None) -> Step:
        if not task_hash and (copy := copy_of(path)):
            copies[path] = copy
            return Step("published", path, source=copy.source, job=copy.job, run=copy.run, size=copy.size)
        return Step("task", task_hash, source=path) if task_hash else Step("input", path)

    def origins_of(step: Step) -> list[tuple[str, str | None]]:
        if step.kind == "published":
            copy = copies[step.ref]
            return [(copy.source, maker_of(copy.source, copy.task))]
        if step.kind == "input" or not (task := task_of(step.ref)):
            return []
        step.name = task.record.name or task.record.process or "task"
        return [(each.path, each.predecessor) for each in task.meta.inputs] if task.meta else []

    copies: dict[str, PublishedFile] = {}
    root = step_for(url, None)
    # A path through a directory that was published as a link has become a path in its task's folder.
    if root.kind != "published" and (holder := hash_in_path(url)) and task_of(holder):
        root = step_for(url, holder)
    elif root.kind != "published":
        raise RequestError(f"no run here has published {url}", "name one file, and check --state-dir")
    followed: dict[tuple[str, str], Step] = {}
    ahead, steps = deque([(root, 0)]), 1
    while ahead:
        step, depth = ahead.popleft()
        if (first := followed.setdefault((step.kind, step.ref), step)) is not step:
            step.name, step.repeated = first.name, step.kind != "input"
            continue
        origins = origins_of(step)
        room = MAX_STEPS - steps if depth < MAX_DEPTH else 0
        step.origins = [step_for(*origin) for origin in origins[:room]]
        step.truncated = len(origins) > room
        steps += len(step.origins)
        ahead.extend((origin, depth + 1) for origin in step.origins)
    return root


def to_json(step: Step) -> str:
    return json.dumps(asdict(step)) + "\n"


def to_text(step: Step) -> str:
    return "\n".join(_lines(step)) + "\n"


def _lines(step: Step) -> list[str]:
    if step.kind == "published":
        by = "" if step.job is None else f" by job {step.job}"
        by += f" in run {step.run}" if step.run else ""
        verb = "published" if step.size is None and step.job is None else "copied"  # Nextflow may link
        text = f"{step.ref}, {verb}{by} from {step.source}"
    elif step.kind == "task":
        made = (step.source or "").rpartition("/")[2]
        text = f"{made}, made by task [{short_hash(step.ref)}] {step.name or '(not ingested)'}"
    else:
        text = f"input {step.ref}"
    lines = [
        printable(text) + " (traced elsewhere in this tree)" * step.repeated + " (and more)" * step.truncated
    ]
    for origin in step.origins:
        branch, trunk = ("└─ ", "   ") if origin is step.origins[-1] else ("├─ ", "│  ")
        first, *rest = _lines(origin)
        lines += [branch + first, *(trunk + line for line in rest)]
    return lines
