"""A Nextflow run without Nextflow: task folders, a trace and a lineage store, written task by task.

run = Replay(tmp_path)                                 # or Replay(tmp_path, "s3://work/run", s3_client)
index = run.task("INDEX", {"ref.idx": b"..."})
run.task("RNA:ALIGN", {"s1.bam": b"..."}, tag="s1", declared=["*.bam"], inputs={"ref.idx": index / "ref.idx"})
run.resume()                                           # a new trace, in which those two are CACHED
"""

import hashlib
import json
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

DEFAULT_FIELDS = (
    *("task_id", "hash", "native_id", "name", "status", "exit", "submit", "duration", "realtime"),
    *("%cpu", "peak_rss", "peak_vmem", "rchar", "wchar"),
)
START_S = 1_800_000_000


@dataclass
class ReplayedTask:
    hash: str
    folder: str
    row: dict

    def __truediv__(self, name):
        return f"{self.folder}/{name}"


class Replay:
    """`trace` and `lineage` lie in `launch_dir`. On S3, inputs are staged as Fusion's links."""

    def __init__(self, launch_dir, work_dir=None, client=None, fields=DEFAULT_FIELDS):
        self.trace = Path(launch_dir) / "trace.txt"
        self.lineage = Path(launch_dir) / ".lineage"
        self.work_dir = work_dir or str(Path(launch_dir) / "work")
        self.tasks = []
        self._client = client
        self._fields = fields
        self._runs = 0
        self.resume()

    def resume(self, without=()):
        """Start a run, whose trace replaces the last. What succeeded is cached, but for `without`."""
        self._runs += 1
        self._run_hash = _digest(f"run {self._runs}")
        self.record(self._run_hash, "WorkflowRun", {"name": f"replay_{self._runs}", "params": []})
        (self.lineage / ".history").mkdir(exist_ok=True)
        self.trace.write_text("\t".join(self._fields) + "\n")
        for task in self.tasks:
            if task.row["status"] == "COMPLETED" and task not in without:
                self._append(self.line(task, status="CACHED"))

    def task(self, *args, **keywords):
        """Run a task to its end. The arguments are `lay_out`'s."""
        return self.finish(self.lay_out(*args, **keywords))

    def lay_out(
        self, process, outputs, *, tag=None, declared=None, inputs=(), scratch=(), status="COMPLETED"
    ):
        """Write a task's folder, and tell nobody yet.

        `outputs` and `scratch` map names to bytes, and `inputs` staged names to sources. `declared` are
        the patterns of the process's `output:` block, by default the names in `outputs`.
        """
        number, inputs = len(self.tasks) + 1, dict(inputs)
        name = f"{process} ({tag})" if tag else process
        digest = _digest(f"{name} {number}")
        exit_code = 0 if status == "COMPLETED" else 137
        task = ReplayedTask(digest, f"{self.work_dir}/{digest[:2]}/{digest[2:]}", {})
        task.row = {
            "task_id": number,
            "hash": f"{digest[:2]}/{digest[2:8]}",
            "native_id": 4000 + number,
            "process": process,
            "tag": tag,
            "name": name,
            "status": status,
            "exit": exit_code,
            "submit": f"{_moment(number):%Y-%m-%d %H:%M:%S}.000",
            "duration": "1.3s",
            "realtime": "900ms",
            "%cpu": "97.0%",
            "peak_rss": "5.5 MB",
            "peak_vmem": "12 MB",
            "rchar": "1.2 KB",
            "wchar": "300 B",
            "workdir": task.folder,
            "attempt": 1,
            "outputs": outputs,
            "declared": declared,
            "inputs": inputs,
        }
        self.tasks.append(task)
        own = {
            ".command.run": self._launcher(name, outputs if declared is None else declared, inputs).encode(),
            ".command.sh": b"#!/bin/bash -ue\ntrue\n",
            ".command.trace": b"nextflow.trace/v2\nrealtime=900\n%cpu=970\npeak_rss=5632\n",
            **dict.fromkeys((".command.begin", ".command.out", ".command.err", ".command.log"), b""),
            ".exitcode": str(exit_code).encode(),
        }
        for file, content in {**own, **dict(scratch), **outputs}.items():
            self._write(task / file, content)
        self._stage(task, inputs)
        return task

    def finish(self, task):
        """Tell of a task's end, in the lineage store and then in the trace."""
        if task.row["status"] == "COMPLETED":
            self._record_lineage(task)
        self._append(self.line(task))
        return task

    def line(self, task, **changes):
        row = task.row | changes
        return "\t".join("-" if row.get(name) is None else str(row[name]) for name in self._fields) + "\n"

    def _append(self, text):
        with self.trace.open("a") as trace:
            trace.write(text)

    def _write(self, url, content):
        if self._client:
            bucket, _, key = url.removeprefix("s3://").partition("/")
            self._client.put_object(Bucket=bucket, Key=key, Body=content)
        else:
            Path(url).parent.mkdir(parents=True, exist_ok=True)
            Path(url).write_bytes(content)

    def _stage(self, task, inputs):
        links = {}
        for name, source in inputs.items():
            link = task / name
            if self._client:
                self._write(link, _mounted(source).encode())
                folder, _, base = link.rpartition("/")
                links.setdefault(folder, []).append(base)
            else:
                Path(link).parent.mkdir(parents=True, exist_ok=True)
                Path(link).symlink_to(source)
        for folder, names in links.items():
            self._write(f"{folder}/.fusion.symlinks", "\n".join(names).encode())

    def _launcher(self, name, declared, inputs):
        header = [
            "---",
            f"name: '{name}'",
            *(["outputs:"] if declared else []),
            *(f"- '{p}'" for p in declared),
        ]
        staging = [f"rm -f {shlex.quote(staged)}" for staged in inputs]
        staging += [f"ln -s {shlex.join([_mounted(source), staged])}" for staged, source in inputs.items()]
        return "\n".join(
            [
                "#!/bin/bash",
                *(f"### {line}" for line in [*header, "..."]),
                "set -e\nset -u\n\nnxf_stage() {\n    true\n    # stage input files",
                *(f"    {line}" for line in staging),
                "}\n",
            ]
        )

    def _record_lineage(self, task):
        row, lid, run = task.row, f"lid://{task.hash}", f"lid://{self._run_hash}"
        ended = _moment(row["task_id"] + 1).isoformat()
        # A directory is one record. Any other file has its own, even inside that directory.
        declared = row["declared"] or ()
        directories = [
            name for name in declared if any(file.startswith(name + "/") for file in row["outputs"])
        ]
        files = [
            file
            for file in row["outputs"]
            if file in declared or not any(file.startswith(name + "/") for name in directories)
        ]
        names = [*directories, *files, *(name for name in row["inputs"] if name in declared)]
        inputs = [self._input_id(source) for source in row["inputs"].values()]
        spec = {"name": row["name"], "script": "true\n", "container": None, "workflowRun": run}
        self.record(task.hash, "TaskRun", spec | {"input": [{"type": "path", "name": "in", "value": inputs}]})
        made = {"taskRun": lid, "workflowRun": run, "createdAt": ended, "labels": None}
        for name in names:
            checksum = {"value": _digest(task / name), "algorithm": "nextflow", "mode": "standard"}
            file = {"path": task / name, "size": len(row["outputs"].get(name, b"")), "checksum": checksum}
            self.record(f"{task.hash}/{name}", "FileOutput", made | file | {"source": lid})
        output = [{"type": "path", "name": "out", "value": [f"{lid}/{name}" for name in names]}]
        self.record(f"{task.hash}#output", "TaskOutput", made | {"output": output})

    def _input_id(self, source):
        if not source.startswith(self.work_dir + "/"):
            return {"path": source, "checksum": None}
        return "lid://" + source.removeprefix(self.work_dir + "/").replace("/", "", 1)

    def record(self, key, kind, spec):
        (self.lineage / key).mkdir(parents=True, exist_ok=True)
        record = {"version": "lineage/v1beta1", "kind": kind, "spec": spec}
        (self.lineage / key / ".data.json").write_text(json.dumps(record))


def _digest(text):
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def _moment(seconds):
    return datetime.fromtimestamp(START_S + seconds, UTC)


def _mounted(url):
    return url.replace("s3://", "/fusion/s3/", 1)
