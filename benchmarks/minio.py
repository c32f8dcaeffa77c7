"""MinIO as a child process on loopback, for benchmarks and tests."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from outhaul.demo.servers import ACCESS_KEY, HOST, SECRET_KEY, S3Server, ServerProcess, free_port


@contextmanager
def run_minio(program: str | Path = "minio") -> Iterator[S3Server]:
    port = free_port()
    env = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with tempfile.TemporaryDirectory(prefix="outhaul-minio-") as folder:
        command = [
            program,
            "server",
            "data",
            "--address",
            f"{HOST}:{port}",
            "--certs-dir",
            "certs",
            "--quiet",
        ]
        log = Path(folder, "minio.log")
        with ServerProcess("MinIO", command, log, lambda: _minio_is_ready(port), env).running():
            yield S3Server(f"http://{HOST}:{port}")


def _minio_is_ready(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
