import os
import subprocess
import sys

import pytest
import redis

from outhaul.demo import programs as finder
from outhaul.demo import servers
from outhaul_core.errors import RequestError, UnreachableError


@pytest.mark.parametrize("name", ["moto", "minio"])
def test_a_server_s_variables_point_another_process_at_it(name, request):
    server = request.getfixturevalue(name)
    bucket = server.bucket()
    script = f"import boto3; boto3.client('s3').put_object(Bucket={bucket!r}, Key='k', Body=b'hello')"
    subprocess.run([sys.executable, "-c", script], env=os.environ | server.env, check=True)
    assert server.client.get_object(Bucket=bucket, Key="k")["Body"].read() == b"hello"


def test_redis_comes_back_empty_on_the_same_port(redis_server):
    redis_server.client.set("k", "v")
    redis_server.stop()
    with pytest.raises(redis.ConnectionError):
        redis_server.client.ping()
    redis_server.start()
    assert redis_server.client.get("k") is None


def test_a_server_that_cannot_start_says_why(programs):
    with (
        pytest.raises(UnreachableError, match=r"Redis did not start: .*nonsense"),
        servers.run_redis(programs("redis-server"), ["--include", "nonsense.conf"]),
    ):
        pass


def test_an_isolated_environment_keeps_no_account_broker_or_proxy():
    outside = {
        "HOME": "/h",
        "AWS_PROFILE": "prod",
        "https_proxy": "x",
        "OUTHAUL_BROKER": "x",
        "NXF_WORK": "x",
    }
    assert servers.isolated_environment(outside) == {"HOME": "/h"} | servers.LOCAL_AWS_ENV


def test_a_program_on_path_is_used_and_nothing_is_installed(programs, tmp_path):
    assert programs("s5cmd") == finder.find_program("s5cmd", tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_unknown_program_is_refused(tmp_path):
    with pytest.raises(RequestError, match="choose from"):
        finder.find_program("no-such-program", tmp_path)


@pytest.mark.parametrize(("name", "code"), [("s5cmd", 0), ("no-such-program", 2)])
def test_the_fetcher_reports_and_leaves_before_python_shuts_down(programs, tmp_path, name, code):
    path = programs("s5cmd")
    run = f"runpy.run_module({finder.__name__!r}, run_name='__main__')"
    script = f"import atexit, runpy; atexit.register(print, 'too late'); {run}"
    ran = subprocess.run([sys.executable, "-c", script, tmp_path, name], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (code, "" if code else f"{path}\n")
    assert ("cannot install" in ran.stderr) == bool(code)
