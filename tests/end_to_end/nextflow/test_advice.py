"""Real Nextflow, with the config that `predict` prints."""

import csv
import math

from tests.support.nextflow.runs import ALONE, PIPELINES

MB = 1 << 20
TRACE = "trace { enabled = true; raw = true; file = 'trace.txt'; fields = 'name,status,memory,time' }\n"


def test_a_task_that_lacks_memory_comes_back_with_the_next_size(release, start, command, tmp_path):
    past = [f"ALIGN,{100 * MB},{1000 * n}" for n in range(1, 21)]
    past += [f"SORT,{20 * n * MB},{1000 * n}" for n in range(1, 21)]
    header = "process,peak_rss,input_bytes,realtime,memory"
    (tmp_path / "past.csv").write_text(
        "\n".join([header, *(f"{row},60000,{2048 * MB}" for row in past)]) + "\n"
    )
    advised = command("predict", "estimate", "past.csv", "--directives", "--json").json
    (tmp_path / "resources.config").write_text(advised["directives"])
    (tmp_path / "index/parts").mkdir(parents=True)
    for name, size in ("a.fq", 1000), ("b.fq", 2000), ("index/parts/1", 500):
        (tmp_path / name).write_bytes(bytes(size))

    words = [*ALONE, "run", PIPELINES / "hungry", "-c", "resources.config"]
    start(words, tmp_path, release.env, TRACE).ends_with(0)

    attempts = {}
    for row in csv.DictReader((tmp_path / "trace.txt").read_text().splitlines(), delimiter="\t"):
        attempts.setdefault(row["name"], []).append((row["status"], int(row["memory"]), int(row["time"])))
    align, sort = advised["advice"]["ALIGN"], advised["advice"]["SORT"]
    base, rate = sort["memory_by_input"].values()
    assert attempts == {
        "ALIGN (90)": [("COMPLETED", align["memory"][0], align["time"][0])],
        "ALIGN (120)": [
            ("FAILED", align["memory"][0], align["time"][0]),
            ("COMPLETED", align["memory"][1], align["time"][1]),
        ],
        "SORT (pair)": [("COMPLETED", MB * math.ceil((base + rate * 3500) / MB), sort["time"][0])],
        "SORT (greedy)": [
            ("FAILED", MB * math.ceil((base + rate * 1500) / MB), sort["time"][0]),
            ("COMPLETED", sort["memory"][1], sort["time"][1]),
        ],
        "SORT (absent)": [("COMPLETED", sort["memory"][0], sort["time"][0])],
    }
