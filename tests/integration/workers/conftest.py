import contextlib

import pytest

from tests.support.cluster import (
    broker,
    celery_backend_cluster,
    celery_broker_cluster,
    celery_worker_cluster,
    site,
    workers,
)

__all__ = [
    "broker",
    "celery_backend_cluster",
    "celery_broker_cluster",
    "celery_worker_cluster",
    "site",
    "workers",
]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack
