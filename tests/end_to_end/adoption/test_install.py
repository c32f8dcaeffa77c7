"""outhaul as a stranger gets it: installed away from the checkout, with no extra."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import CHECKOUT, OUTSIDE_ENV
from tests.support.nextflow import releases

pytestmark = pytest.mark.timeout(600)  # the installers may have to download everything
USERS_OWN = "raise SystemExit('a script of the user was run')\n"


def run(*command, cwd, env=None, code=0):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def install_wheel_with_pip(source, venv):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=source)
    [wheel] = source.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", venv, cwd=source)
    run(venv / "bin/pip", "install", "--no-compile", wheel, cwd=venv, env=OUTSIDE_ENV)


def install_git_url_with_uv(source, venv):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for step in ["init"], ["add", "."], ["commit", "--message", "The working tree"]:
        run(*git, *step, cwd=source)
    uv = sys.executable, "-m", "uv"
    run(*uv, "venv", "--python", sys.executable, venv, cwd=source, env=OUTSIDE_ENV)
    run(*uv, "pip", "install", "--python", venv, f"git+{source.as_uri()}", cwd=venv, env=OUTSIDE_ENV)


def check_a_pipeline_is_published(venv, folder):
    """With an empty HOME, and where a namespace can be made, no network."""
    shutil.copytree(CHECKOUT / "examples" / "nextflow", folder / "pipeline")
    (folder / "home").mkdir()
    launchers = releases.our_release(releases.VERSIONS[-1]).launcher.parent
    env = releases.QUIET_ENV | {"HOME": str(folder / "home"), "PATH": f"{venv}/bin:{launchers}:{os.defpath}"}
    offline = ["unshare", "--map-root-user", "--net"]
    offline *= not subprocess.run(" ".join([*offline, "true"]), shell=True, capture_output=True).returncode

    ran = run(*offline, "outhaul", "nextflow", "run", "pipeline/main.nf", cwd=folder, env=env)
    why = run(*offline, "outhaul", "why", "results/counts/liver.counts", cwd=folder, env=env).stdout

    assert "2 copied" in ran.stdout
    assert (folder / "results/counts/lung.counts").read_text().split() == ["1", "CCGTA", "1", "TTAGC"]
    assert why.index("COUNT (liver)") < why.index("TRIM (liver)") < why.index("pipeline/reads/liver.txt")


@pytest.mark.parametrize("install", [install_wheel_with_pip, install_git_url_with_uv])
def test_a_plain_install_works_beside_the_users_own_scripts(install, standin, redis_server, tmp_path):
    source, venv, project = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    for package in "outhaul", "publisher", "workers", "batch", "telemetry", "core":
        shutil.copytree(CHECKOUT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(CHECKOUT / name, source)
    install(source, venv)
    shutil.rmtree(source)
    project.mkdir()
    for name in "batch.py", "publisher.py", "workers.py":
        (project / name).write_text(USERS_OWN)
    work, results = standin.bucket(), standin.bucket()
    standin.generate(f"{work}/run/", 40)
    env = os.environ | standin.env | {"PATH": f"{venv}/bin:{os.defpath}"}
    for name in "PYTHONPATH", "PYTHONDONTWRITEBYTECODE":  # or each process would compile every package
        env.pop(name, None)

    ways = {
        "here": [],
        "celery": ["--broker", redis_server.url, "--workers", "1"],
        "processes": ["--processes", "2", "--batch-size", "5"],
    }
    for way, options in ways.items():
        places = f"s3://{work}/run/", f"s3://{results}/{way}/"
        done = run("outhaul", "publish", *places, *options, "--json", cwd=project, env=env)
        assert json.loads(done.stdout)["copied"] == 40 and standin.compare(*places).identical
        assert "warning" not in done.stderr, done.stderr  # such as of a child that did not start

    run("python", "-m", "outhaul", "report", "-o", "report.html", cwd=project, env=env)
    assert f"{results}/processes/" in (project / "report.html").read_text()

    cloud = run("outhaul", "fleet", "status", "--fleet", "google-batch", cwd=project, env=env, code=2)
    assert "pip install '.[google]'" in cloud.stderr

    places = f"s3://{work}/run/", f"s3://{results}/script/"
    (project / "mine.py").write_text(f"import outhaul\nouthaul.publish(*{places!r}, processes=2)\n")
    run("python", "mine.py", cwd=project, env=env)
    assert standin.compare(*places).identical

    if install is install_wheel_with_pip and releases.is_fetched():
        check_a_pipeline_is_published(venv, tmp_path / "launch")
