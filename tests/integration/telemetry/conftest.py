import json

import pytest

from tests.integration.telemetry.test_platform import server  # noqa: F401
from tests.support.replay import Replay

GPU = {"name": "Tesla T4", "pct": 81.5, "peak_mem_used": 1234, "not_yet_invented": [1]}


@pytest.fixture
def tower(server, monkeypatch):  # noqa: F811
    for name, value in (server.env | {"TOWER_ACCESS_TOKEN": "s3cret"}).items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def gpu():
    return GPU


@pytest.fixture
def replay(tmp_path):
    """`replay()` runs INDEX, then ALIGN, which fails once, on this machine or on an S3 server."""

    def run(s3=None, bam="s1.bam"):
        pipeline = Replay(tmp_path, f"s3://{s3.bucket()}/work", s3.client) if s3 else Replay(tmp_path)
        index = pipeline.task("INDEX", {"ref.idx": b"index"}, inputs={"ref.fa": "/data/ref.fa"})
        notes = {".fusion/trace.json": json.dumps({"gpu": GPU}).encode(), ".command.log": b"#TRACE reads=7\n"}
        align = {
            "tag": "s1",
            "declared": ["*.bam"],
            "inputs": {"ref.idx": index / "ref.idx"},
            "scratch": notes,
        }
        pipeline.task("ALIGN", {}, status="FAILED", **align)
        pipeline.task("ALIGN", {bam: b"reads"}, **align)
        return pipeline

    return run
