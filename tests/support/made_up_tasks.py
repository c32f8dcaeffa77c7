"""Made-up tasks whose true laws are known."""

import random

from outhaul_core.trace import TraceRecord

SLOWNESS = {"cpu": 8, "gpu": 1}


def true_runtime_ms(reads, hardware):
    return 50 * reads**0.8 * SLOWNESS[hardware]


def aligner_tasks(count, seed=0, process="ALIGN"):
    rng = random.Random(seed)
    tasks = []
    for at in range(count):
        reads, hardware = int(10 ** rng.uniform(3, 6)), rng.choice(list(SLOWNESS))
        tasks.append(
            TraceRecord(
                process=process,
                name=f"{process} (s{at})",
                exit=0,
                realtime=round(true_runtime_ms(reads, hardware) * rng.lognormvariate(0, 0.1)),
                peak_rss=round((2e8 + 4000 * reads) * rng.lognormvariate(0, 0.02)),
                write_bytes=round((1e9 if reads > 50_000 else 1e6) * rng.lognormvariate(0, 0.02)),
                features={"reads": reads, "hardware": hardware, "sample": f"s{at}", "noise": rng.random()},
            )
        )
    return tasks
