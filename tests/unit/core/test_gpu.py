import json

import pytest

from outhaul_core.trace import fusion_blocks
from outhaul_workers.execution import meter

GPU = {"name": "Tesla T4", "pct": 41, "pct_mem": 12.5, "new_key": {"a": [1]}}


def gpu_metrics(content):
    return fusion_blocks(content).get("gpu")


def test_the_block_is_passed_on_whole():
    assert gpu_metrics(json.dumps({"proc": {"realtime": 1}, "gpu": GPU}).encode()) == GPU


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[]",
        b"{}",
        b'{"gpu": null}',
        b'{"gpu": {}}',
        b'{"gpu": 3}',
        b"\xff\x00\xfe",
        b"[" * 99_999,
    ],
    ids=range(9),
)
def test_a_missing_or_malformed_block_is_unknown(content):
    assert gpu_metrics(content) is None


def test_numbers_that_json_cannot_carry_are_unknown():
    assert gpu_metrics(b'{"gpu": {"pct": NaN, "peak": 1e999}}') == {"pct": None, "peak": None}


def test_a_copy_job_has_metrics_only_under_fusion(tmp_path, monkeypatch):
    assert meter.gpu_metrics({"FUSION_WORK": str(tmp_path)}) is None
    (tmp_path / ".fusion").mkdir()
    (tmp_path / ".fusion/trace.json").write_text(json.dumps({"gpu": GPU}))
    monkeypatch.chdir(tmp_path)
    assert meter.gpu_metrics({"FUSION_WORK": str(tmp_path)}) == GPU
    assert meter.gpu_metrics({}) is None
    assert meter.gpu_metrics({"FUSION_WORK": ""}) is None
