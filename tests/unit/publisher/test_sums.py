"""The format of sums files, held against coreutils."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from outhaul_publisher import sums

LETTERS = st.sampled_from("\\\n\r\t *-#()=nr.é") | st.characters(codec="utf-8", exclude_characters="/\0")
NAMES = st.sets(
    st.text(LETTERS, min_size=1, max_size=8).filter(lambda name: name not in (".", "..")), min_size=1
)


def run(folder, *command, text=b""):
    return subprocess.run(command, cwd=folder, input=text, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("url", "algorithm"),
    [
        ("s3://b/run/SHA256SUMS", "sha256"),
        ("/data/Run 7.SHA256", "sha256"),
        ("gs://b/md5sums", "md5"),
        ("reads.fastq.gz.md5", "md5"),
        ("s3://b/old-SHA256SUMS", None),
        ("s3://b/SHA256SUMS.txt", None),
        ("s3://b/run.md5/", None),
        ("s3://b/sha256", None),
    ],
)
def test_the_name_decides_the_algorithm(url, algorithm):
    assert sums.algorithm_of(url) == algorithm


@settings(max_examples=30, deadline=None)
@given(NAMES)
@example({"-", "--", "*a", " a", "a ", "a\\n", "a\n", "a\r"})
def test_lines_are_those_of_sha256sum_and_pass_its_check(names):
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).write_bytes(name.encode())
        ours = "".join(sums.line(hashlib.sha256(name.encode()).hexdigest(), name) for name in names).encode()

        assert ours == run(folder, "sha256sum", "--", *("./-" if name == "-" else name for name in names))
        assert run(folder, "sha256sum", "--check", "--strict", text=ours).count(b": OK\n") == len(names)


@settings(max_examples=15)
@given(
    NAMES, st.sampled_from(["sha256", "md5", "sha1", "sha512"]), st.sampled_from(["--text", "-b", "--tag"])
)
@example({"*a", " a", "a) = b", "a\\n", "a\n", "#"}, "md5", "--text")
@example({"*a", " a", "a) = b", "a\\n", "a\n", "#"}, "sha256", "--tag")
def test_every_form_of_coreutils_is_read_back(names, algorithm, form):
    names = sorted(names - {"-"} | {"a"})
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).write_bytes(name.encode())
        lines = run(folder, f"{algorithm}sum", form, "--", *names).decode().split("\n")[:-1]

    expected = [(algorithm, hashlib.new(algorithm, name.encode()).hexdigest(), name) for name in names]
    assert list(map(sums.parse, lines)) == expected
