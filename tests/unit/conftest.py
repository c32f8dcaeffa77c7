"""A unit test needs Python's packages and nothing else: no server, and no program that make fetches."""

import pytest

from outhaul.demo.servers import ServerProcess

SERVER_FIXTURES = {
    "programs",
    "moto",
    "minio",
    "redis_server",
    "standin",
    "_standin_process",
    "gcs",
    "azurite",
}
ADVICE = "move the test to tests/integration"


def pytest_runtest_setup(item):
    if asked := SERVER_FIXTURES.intersection(item.fixturenames):
        pytest.fail(f"a unit test cannot use {', '.join(sorted(asked))}: {ADVICE}", pytrace=False)


@pytest.fixture(autouse=True)
def _no_server_starts(monkeypatch):
    def refuse(server):
        pytest.fail(f"a unit test cannot start {server.name}: {ADVICE}")

    monkeypatch.setattr(ServerProcess, "start", refuse)
