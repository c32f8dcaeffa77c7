"""What release 0.1.0 promised, as promises.toml records it, and how to describe today's outhaul likewise."""

import inspect
import json
import shutil
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
PROMISED = tomllib.loads((HERE / "promises.toml").read_text())
TASK = "ab/" + "1" * 30


def lay_out(s3):
    """In the current folder and beside the objects of the `s3` fixture, what the recorded session reads."""
    s3.seed(f"work/{TASK}/", {"s1.bam": b"reads"})
    Path("trace.txt").write_text(
        "task_id\thash\tname\tstatus\texit\trealtime\n1\tab/111111\tALIGN (s1)\tCOMPLETED\t0\t1200\n"
    )
    s3.seed("results/out/qc/", {"stale.html": b"x"}, age_s=3600)
    shutil.copy(HERE / "samples/tesseract/reads.align.trace.txt", "table.txt")


def fields_of(printed, form):
    """A table's columns, or each path into JSON or JSON Lines, alone and with its type."""
    if form in ("csv", "tsv"):
        return printed.partition("\n")[0].split("," if form == "csv" else "\t")
    values = map(json.loads, printed.splitlines() if form == "jsonl" else [printed])
    return sorted({path for value in values for path in _paths(value, "")})


def _paths(value, path):
    yield path
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _paths(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{path}[]")
    elif value is not None:
        yield f"{path}:{ {bool: 'bool', str: 'text'}.get(type(value), 'number') }"


def parameters_of(function):
    """Its signature, less the annotations."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))
