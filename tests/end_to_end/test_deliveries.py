"""A delivery on MinIO, as its sender makes it and as its recipient judges it with other people's tools."""

import json
import random
import subprocess

import pytest

from tests.end_to_end.test_docs import blocks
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


def test_the_guides_commands_do_what_it_says(scene, tmp_path):
    work, out = f"s3://{scene.work}/", f"s3://{scene.results}/out/"
    scene.client.put_bucket_versioning(Bucket=scene.results, VersioningConfiguration={"Status": "Enabled"})
    scene.put(work + "run/", files := {"a.bam": b"first", "qc/report.html": b"<html>"})
    scene.put(work + "rerun/", {"a.bam": b"wrong", "b.bam": b"added"})
    deliver, check, download, repeat, rehearse, undo = (
        block.replace("s3://work/", work).replace("s3://results/out/", out)
        for block in blocks("docs/guide/deliveries.md", "sh")
    )

    recipient, fresh = tmp_path / "recipient", tmp_path / "fresh"
    shell(deliver, tmp_path / "head")
    assert "passed: 2 verified" in shell(check, recipient).stderr
    assert shell(download, recipient).stdout.count(": OK\n") == 2
    assert [path.name for path in recipient.iterdir()] == ["delivery"]

    assert "0 copied (0 B), 2 skipped" in shell(repeat, fresh).stderr
    delivered = scene.read(out)
    assert delivered.keys() - files.keys() == {"SHA256SUMS", "_SUCCESS"}

    ran = shell(rehearse, fresh)
    assert f"{out}a.bam  (replaces a file)" in ran.stdout and f"{out}b.bam  (new)" in ran.stdout
    assert "1 new, 1 replaced" in ran.stderr

    assert f"restore {out}a.bam" in shell(undo, fresh).stdout
    assert scene.read(out) == delivered
