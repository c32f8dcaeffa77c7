"""A delivery on MinIO, as its sender makes it and as its recipient judges it with other people's tools."""

import json
import random
import subprocess

import pytest

from tests.support.scene import MIB, Scene, named, plant, tree

NAMES = ["a b.txt", "line\nbreak", "back\\slash", "é/雪.txt", "100%25.txt", "a+b", "-rf", "-", " *star"]
LARGE = "reads 1+%\\é.bam"
FILES = {name: name.encode() for name in NAMES} | {"empty": b"", LARGE: random.Random(1).randbytes(17 * MIB)}


@pytest.fixture
def scene(minio, point_at, programs):
    programs("aws")
    return Scene(point_at(minio))


def shell(script, folder):
    folder.mkdir(exist_ok=True)
    ran = subprocess.run(["bash", "-ec", script], cwd=folder, input="", capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


def test_coreutils_pass_a_delivery_and_verify_names_one_changed_byte(scene, cli, tmp_path):
    def changed(sums):
        ran = cli("verify", "--from", sums, "--deep", "--json")
        assert ran.json["verified"] + ran.json["changed"] == len(FILES) and ran.code == bool(
            ran.json["changed"]
        )
        return [problem["target"] for problem in ran.json["problems"]]

    scene.put(scene.W, FILES)
    own = "--sums", scene.R + "SHA256SUMS", "--marker", scene.R + "_SUCCESS"
    ran = cli("publish", scene.W, scene.R, *own, "--multipart-threshold", "8MiB")
    assert ran.code == 0, ran.err
    assert "-" in scene.client.head_object(**named(scene.R + LARGE))["ETag"]

    here = tmp_path / "download"
    checked = shell(f"aws s3 sync --quiet {scene.R} . && sha256sum --check --strict SHA256SUMS", here)
    assert checked.stdout.count(": OK\n") == len(FILES)
    assert tree(here).keys() - FILES.keys() == {"SHA256SUMS", "_SUCCESS"}
    assert json.loads((here / "_SUCCESS").read_text())["state"] == "succeeded"
    assert changed(here / "SHA256SUMS") == changed(scene.R + "SHA256SUMS") == []

    damaged = bytearray(FILES[LARGE])
    damaged[9 * MIB] ^= 1
    plant(here, {LARGE: damaged})
    scene.put(scene.R, {LARGE: damaged})
    assert changed(here / "SHA256SUMS") == [f"{here}/{LARGE}"]
    assert changed(scene.R + "SHA256SUMS") == [scene.R + LARGE]
