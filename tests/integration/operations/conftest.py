import pytest


@pytest.fixture
def s3(standin, point_at):
    """The stand-in, with empty buckets `work` and `results`."""
    for bucket in "work", "results":
        standin.configure_bucket(bucket)
    return point_at(standin)
