import pytest


@pytest.fixture
def s3(standin, point_at, tmp_path, monkeypatch):
    """The stand-in with the buckets `work` and `results`, and a current folder for the ledger."""
    monkeypatch.chdir(tmp_path)
    standin.configure_bucket("results")
    standin.seed("work/run/", {"a.bam": 100, "b.bam": 200, "qc/report.html": 300})
    return point_at(standin)
