"""A small made-up pipeline, laid out as Nextflow would leave it: task folders of real bytes, and a trace."""

import hashlib
import random
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

WORK_DIR = "s3://work/demo"
RESULTS = "s3://results/demo"
SAMPLES = "liver", "lung", "skin"
SHARDS = 40
RULES = f"""\
[[publish]]
process = "ALIGN|CALL"
path = "{RESULTS}/{{tag}}"

[[publish]]
process = "MULTIQC"
path = "{RESULTS}"
"""
_TRACE_FIELDS = "task_id hash name status exit submit duration realtime %cpu peak_rss cpus memory time"
_REQUESTS = 2, 6 << 30, 900_000  # one size for every process, as pipelines often begin


class MadeUpTask(NamedTuple):
    name: str
    seconds: int
    inputs: list[str]
    declared: str  # the pattern of its `output:` block
    outputs: Mapping[str, bytes]
    published_in: str | None = None  # where RULES put its outputs

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.name.encode()).hexdigest()[:32]

    @property
    def folder(self) -> str:
        return f"{WORK_DIR}/{self.hash[:2]}/{self.hash[2:]}"

    @property
    def output_urls(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.outputs]


def tasks() -> list[MadeUpTask]:
    noise = random.Random(0).randbytes
    index = MadeUpTask("INDEX", 95, ["s3://inputs/genome.fa"], "genome.idx", {"genome.idx": noise(50_000)})
    aligned, called = [], []
    for number, sample in enumerate(SAMPLES):
        folder, reads = f"{RESULTS}/{sample}", f"s3://inputs/{sample}.fastq.gz"
        bam = {f"{sample}.bam": noise(400_000 if number else 12 << 20)}  # the first is copied in parts
        align = MadeUpTask(
            f"ALIGN ({sample})", 610 - 170 * number, [*index.output_urls, reads], "*.bam", bam, folder
        )
        shards = {f"shard{shard:02}.vcf.gz": noise(2000 + 50 * shard) for shard in range(SHARDS)}
        aligned.append(align)
        called.append(
            MadeUpTask(f"CALL ({sample})", 240 - 45 * number, align.output_urls, "*.vcf.gz", shards, folder)
        )
    pages = {f"qc/{name}": noise(9000) for name in ("index.html", *(f"plots/{each}.png" for each in SAMPLES))}
    bams = [url for task in aligned for url in task.output_urls]
    return [index, *aligned, *called, MadeUpTask("MULTIQC", 20, bams, "qc", pages, RESULTS)]


def work_files(task: MadeUpTask) -> Iterator[tuple[str, bytes]]:
    """Each file of a task's folder, by URL."""
    links = "".join(f"    ln -s /fusion/s3/{url[5:]} {url.rpartition('/')[2]}\n" for url in task.inputs)
    launcher = (
        f"#!/bin/bash\n### ---\n### name: '{task.name}'\n### outputs:\n### - '{task.declared}'\n### ...\n"
        f"nxf_stage() {{\n{links}}}\n"
    )
    for name, content in {".command.run": launcher.encode(), ".exitcode": b"0", **task.outputs}.items():
        yield f"{task.folder}/{name}", content


def results(pipeline: list[MadeUpTask]) -> dict[str, bytes]:
    """What the results bucket must hold after a publish, by URL."""
    return {
        f"{task.published_in}/{name}": content
        for task in pipeline
        if task.published_in
        for name, content in task.outputs.items()
    }


def trace(pipeline: list[MadeUpTask]) -> str:
    """In raw units, as if the tasks had run one after another until now."""
    rows = [_TRACE_FIELDS.split()]
    submit_ms = int(time.time() - sum(task.seconds for task in pipeline)) * 1000
    for number, task in enumerate(pipeline, 1):
        short_hash, ms = f"{task.hash[:2]}/{task.hash[2:8]}", task.seconds * 1000
        row = number, short_hash, task.name, "COMPLETED", 0, submit_ms, ms, ms - 800, 97.5, task.seconds << 23
        rows.append([str(cell) for cell in (*row, *_REQUESTS)])
        submit_ms += ms
    return "".join("\t".join(row) + "\n" for row in rows)
