"""A task's own measurements: `.command.trace`, Fusion's stand-in for it, and `#TRACE` lines in its logs."""

import re
from typing import Any

from outhaul_core.trace import META_FILE, Feature, Task, fusion_blocks
from outhaul_telemetry.nextflow.tracefile.cells import parse_feature
from outhaul_telemetry.nextflow.tracefile.columns import attribute

TRACE_FILE = ".command.trace"
MAX_FEATURES = 1000
_FIRST_LINE = "nextflow.trace/v2"
_TENTHS = ("%cpu", "%mem")
_KIB = ("vmem", "rss", "peak_vmem", "peak_rss")
_IO = ("rchar", "wchar", "syscr", "syscw", "read_bytes", "write_bytes")
_SWITCHES = ("vol_ctxt", "inv_ctxt")
_KEYS = ("realtime", "%cpu", "cpu_model", *_IO, "%mem", *_KIB, *_SWITCHES)
_FROM_CGROUP = {
    "vmem": "memory_current",
    "rss": "memory_rss",
    "peak_vmem": "memory_peak",
    "peak_rss": "memory_peak_rss",
}
_FEATURE_LINE = re.compile(rb"^[ \t]*#TRACE[ \t]([^=\r\n]{1,200})=([^\r\n]{0,1000})\r*$", re.MULTILINE)


def job_folder_files(task: Task) -> dict[str, bytes]:
    """A copy job's task folder: the content of each file, by its path under the job directory."""
    if task.meta is None:
        raise ValueError("a task folder is named by the hash in the task's meta")
    lines = [_FIRST_LINE]
    for key in _KEYS:
        value = getattr(task.record, attribute(key))
        if value is None:
            value = ""
        elif key in _TENTHS:
            value = round(value * 10)
        elif key in _KIB:
            value = round(value / 1024)
        lines.append(f"{key}={' '.join(str(value).split())}")
    folder = f"{task.meta.hash[:2]}/{task.meta.hash[2:]}"
    return {
        f"{folder}/{META_FILE}": task.meta.model_dump_json().encode() + b"\n",
        f"{folder}/{TRACE_FILE}": "\n".join([*lines, ""]).encode(),
    }


def parse_command_trace(content: bytes) -> dict[str, Any]:
    """`TraceRecord` fields, in its units. A value that is empty or no number is left out."""
    first, *rest = content.decode("utf-8-sig", errors="replace").strip().splitlines() or [""]
    if first.strip() == _FIRST_LINE:
        texts = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in rest)}
    else:  # the old form: titles, values, and the run time
        texts = dict(zip(first.split(), "".join(rest[:1]).split(), strict=False))
        texts["realtime"] = "".join(rest[1:2]).strip()
    fields: dict[str, Any] = {"cpu_model": texts["cpu_model"]} if texts.get("cpu_model") else {}
    for key, text in texts.items():
        if key in _KEYS and key != "cpu_model" and re.fullmatch(r"[0-9]{1,15}", text):
            fields[attribute(key)] = (
                int(text) / 10 if key in _TENTHS else int(text) * (1024 if key in _KIB else 1)
            )
    return fields


def parse_fusion_trace(content: bytes) -> dict[str, Any]:
    """`TraceRecord` fields from Fusion's blocks. The sizes in `proc` have no sure unit, and are left out."""
    blocks = fusion_blocks(content)
    proc, cgroup = (
        {key: value for key, value in blocks.get(name, {}).items() if _is_measure(value)}
        for name in ("proc", "cgroup")
    )
    fields: dict[str, Any] = {key: int(proc[key]) for key in ("realtime", *_IO, *_SWITCHES) if key in proc}
    fields |= {field: int(cgroup[key]) for field, key in _FROM_CGROUP.items() if key in cgroup}
    if "pct_cpu" in proc:
        fields["pcpu"] = proc["pct_cpu"] / 10
    if "peak_rss" in fields and cgroup.get("memory_limit"):
        fields["pmem"] = round(100 * fields["peak_rss"] / cgroup["memory_limit"], 1)
    if isinstance(cpu_name := blocks.get("proc", {}).get("cpu_name"), str) and cpu_name:
        fields["cpu_model"] = cpu_name
    return fields | {"gpu_metrics": blocks.get("gpu")}


def parse_features(log: bytes) -> dict[str, Feature]:
    """The `#TRACE key=value` lines. The last value of a key wins."""
    features: dict[str, Feature] = {}
    for found in _FEATURE_LINE.finditer(log) if b"#TRACE" in log else ():
        key, value = (part.decode(errors="replace").strip() for part in found.groups())
        if key and value and (key in features or len(features) < MAX_FEATURES):
            features[key] = parse_feature(value)
    return features


def _is_measure(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63
