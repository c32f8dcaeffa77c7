"""Google's and Azure's stores on loopback: the session fixtures `gcs` and `azurite`.

Import them into a test module or a conftest.py. Each has `.env`, which `point_at` applies, and `.bucket()`,
which makes an empty bucket or container and returns its name.
"""

import base64
import json
import secrets
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from outhaul.demo.servers import HOST, ServerProcess, free_port
from tests.conftest import fail_unprepared
from tests.support.azurite import INSTALLED, SCRIPT

ACCOUNT = "outhaul"
ACCOUNT_KEY = base64.b64encode(b"outhaul-local-key").decode()


class Gcs:
    def __init__(self, port):
        self.port = port
        self.env = {"STORAGE_EMULATOR_HOST": f"http://{HOST}:{port}"}

    def bucket(self, stem="bucket"):
        name = f"{stem}-{secrets.token_hex(5)}"
        connection = HTTPConnection(HOST, self.port)
        connection.request(
            "POST", "/storage/v1/b", json.dumps({"name": name}), {"Content-Type": "application/json"}
        )
        assert connection.getresponse().status == 200
        connection.close()
        return name


class Azurite:
    def __init__(self, port):
        from azure.storage.blob import BlobServiceClient

        self.url = f"http://{HOST}:{port}/{ACCOUNT}"
        text = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={self.url}"
        self.env = {"AZURE_STORAGE_CONNECTION_STRING": text}
        self.client = BlobServiceClient.from_connection_string(text, retry_total=0)

    def bucket(self, stem="bucket"):
        return self.client.create_container(f"{stem}-{secrets.token_hex(5)}").container_name


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("gcs") / "log"
    command = [sys.executable, "-P", Path(__file__).with_name("strict_gcs.py"), str(port)]
    with ServerProcess("the GCS emulator", command, log, lambda: b"listening" in log.read_bytes()).running():
        yield Gcs(port)


@pytest.fixture(scope="session")
def azurite(programs, tmp_path_factory):
    if not INSTALLED.exists():
        fail_unprepared("Azurite")
    port, log = free_port(), tmp_path_factory.mktemp("azurite") / "log"
    command = [programs("node"), SCRIPT, "--blobHost", HOST, "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry"]
    env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with ServerProcess("Azurite", command, log, lambda: b"listens on" in log.read_bytes(), env).running():
        yield Azurite(port)
