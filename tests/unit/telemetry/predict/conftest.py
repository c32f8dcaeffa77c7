import pytest

from outhaul_telemetry.predict.training import train
from tests.support.made_up_tasks import aligner_tasks


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    import sklearn.ensemble  # noqa: F401  (only libraries that are loaded can be limited)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def model():
    return train(aligner_tasks(250))
