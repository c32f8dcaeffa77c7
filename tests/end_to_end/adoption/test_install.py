"""outhaul as a stranger gets it: installed away from the checkout, with no extra."""

import json
import os
import shutil
import subprocess
import tomllib

import pytest

from tests.conftest import CHECKOUT, fail_unprepared
from tests.support.installs import FROM_GIT, FROM_WHEEL
from tests.support.nextflow import releases

USERS_OWN = "raise SystemExit('a script of the user was run')\n"


def run(*command, cwd, env=None, code=0):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def files_in(package):
    found = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(package)): path.read_bytes() for path in found if path.name[0] != "."}


def check_it_is_this_checkout(venv):
    """Every file, so that SQL, templates, Groovy and py.typed count as the modules do."""
    build = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for package in (CHECKOUT / name for name in build["targets"]["wheel"]["packages"]):
        installed = next(venv.glob(f"lib/*/site-packages/{package.name}"), None)
        if not installed:
            fail_unprepared(venv)
        if differing := files_in(package).items() ^ files_in(installed).items():
            fail_unprepared(installed / min(differing)[0])


def test_a_wheel_publishes_a_pipeline(tmp_path):
    """With an empty HOME, and where a namespace can be made, no network."""
    venv, folder = FROM_WHEEL, tmp_path
    check_it_is_this_checkout(venv)
    if not releases.is_fetched():
        fail_unprepared("Nextflow")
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


@pytest.mark.parametrize("venv", [FROM_WHEEL, FROM_GIT], ids=lambda venv: venv.name)
def test_a_plain_install_works_beside_the_users_own_scripts(venv, standin, redis_server, tmp_path):
    check_it_is_this_checkout(venv)
    (project := tmp_path / "project").mkdir()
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
