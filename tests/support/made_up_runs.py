"""A made-up run with something of everything."""

import random
from collections import namedtuple

from outhaul_core.receipt import Summary
from outhaul_core.trace import COPY_PROCESS, Task, TaskInput, TaskMeta, TraceRecord, folder_of, short_hash

START_MS = 1_800_000_000_000
Row = namedtuple(
    "Row", "source target status size attempts engine job error reason replaced", defaults=[None] * 2
)
_PROCESSES = {"FASTQC": (0, 4, 1), "TRIM": (0, 9, 2), "STAR_ALIGN": (12, 35, 31), "DEEPVARIANT": (52, 22, 14)}


def summary_of(run, name=None, state="succeeded", **known):
    nothing = dict.fromkeys(
        ["copied", "skipped", "failed", "bytes", "jobs", "seconds", "pending", "pruned"], 0
    )
    return Summary(
        run=run, name=name, state=state, **nothing | {"started": "", "labels": (), "error": None} | known
    )


def row(number, status="copied", name=None, error=None):
    name = name or f"sample_{number // 10:04}/part_{number}.bam"
    source, target = f"s3://work/run7/{name}", f"s3://results/atlas/{name}"
    error = error and error.format(source=source, target=target, number=number)
    return Row(source, target, status, 1536 * (number + 1), 1, "native", number // 500, error)


def copy_job(start_s, seconds, files=500, size=10**9, status="COMPLETED", step="copy", **fields):
    start = START_MS + int(start_s * 1000)
    return TraceRecord(
        **{"name": f"{COPY_PROCESS} (job)", "worker": "node-1:41", "attempt": 1, **fields},
        process=COPY_PROCESS,
        status=status,
        start=start,
        complete=start + int(seconds * 1000),
        realtime=int(seconds * 1000),
        features={"files": files, "bytes": size, "step": step},
    )


def copy_jobs(workers=6, each=16):
    rng = random.Random(1)
    for worker in range(workers):
        at = worker * 0.4
        for job in range(each):
            seconds = rng.uniform(0.8, 1.8)
            lost = worker == 2 and job == 7
            yield copy_job(
                at,
                seconds,
                size=int(rng.uniform(1, 6) * 1e9),
                status="FAILED" if lost else "COMPLETED",
                worker=f"ip-10-0-3-{17 + worker}:{4100 + worker}",
                attempt=2 if (worker, job) == (4, 8) else 1,
                num_spot_interruptions=1 if lost else None,
                pcpu=rng.uniform(20, 45),
                peak_rss=rng.randrange(70, 90) << 20,
            )
            at += seconds + (4 if lost else 0.03)


def digits(number):
    return f"{number:08x}" * 4


def made(number, name="a.bam"):
    return f"{folder_of('s3://w', digits(number))}/{name}"


def task(number, name, *sources, status=None):
    """It reads each source: a URL, or the number of the task that made it."""
    inputs = [
        TaskInput(name="in", path=each) if isinstance(each, str)
        else TaskInput(name="a.bam", path=made(each), predecessor=digits(each))
        for each in sources
    ]  # fmt: skip
    record = TraceRecord(hash=short_hash(digits(number)), name=name, status=status)
    return Task(record=record, meta=TaskMeta(hash=digits(number), inputs=inputs))


def pipeline_tasks(samples=6):
    rng = random.Random(2)
    for process, (after_min, minutes, gigabytes) in _PROCESSES.items():
        for sample in range(samples):
            start = START_MS - 6_000_000 + int((after_min + rng.uniform(0, 6)) * 60_000)
            realtime = int(minutes * 60_000 * rng.uniform(0.6, 1.1))
            gpu = {"name": "NVIDIA A10G", "mem": 23028, "pct": 62, "peak": 98, "peak_mem_used": 17271}
            record = TraceRecord(
                process=process,
                name=f"{process} (s{sample})",
                status="COMPLETED",
                exit=0,
                start=start,
                realtime=realtime,
                pcpu=rng.uniform(60, 100) * (1 + gigabytes // 4),
                peak_rss=int(gigabytes * rng.uniform(0.7, 1) * 2**30),
                memory=(gigabytes + 1) << 30,
                rchar=gigabytes * 10**9,
                wchar=gigabytes * 4 * 10**8,
                gpu_metrics={**gpu, "active_time": realtime * 0.8} if process == "DEEPVARIANT" else None,
            )
            if (process, sample) == ("STAR_ALIGN", 3):
                yield record.model_copy(update={"status": "FAILED", "exit": 137, "realtime": 400_000})
                record = record.model_copy(update={"attempt": 2, "start": start + 420_000})
            yield record
