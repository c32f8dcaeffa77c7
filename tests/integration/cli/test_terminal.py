"""Pipes that close, odd locales, real terminals, and faults that nobody foresaw."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest

import outhaul
from outhaul_publisher.head import Head
from tests.support.command import OUTHAUL

RUN, OUT = "s3://work/run/", "s3://results/out/"


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize(
    ("words", "code"),
    [([RUN, "--json"], 0), (["s3://work/x", "--json"], 1), (["s3://work/x", "--dry-run"], 1)],
)
def test_closed_pipes_do_not_change_a_publishs_exit_code(s3, command, closed_pipe, words, code):
    buffered = {"PYTHONUNBUFFERED": ""}
    process = command.start("publish", *words, OUT, stdout=closed_pipe, stderr=closed_pipe, env=buffered)
    assert process.wait(120) == code


def test_a_listing_into_a_closed_pipe_ends_in_silence_and_onto_a_full_disk_does_not(s3, command, closed_pipe):
    outhaul.publish(RUN, OUT)
    process = command.start("receipt", stdout=closed_pipe, env={"PYTHONUNBUFFERED": ""})
    assert (process.communicate(timeout=120)[1], process.returncode) == ("", 141)
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            process = command.start("receipt", stdout=full, env={"PYTHONUNBUFFERED": ""})
        assert process.communicate(timeout=120)[1].startswith("error: No space left")
        assert process.returncode == 3


def test_it_publishes_with_no_standard_streams_at_all(s3):
    assert (
        subprocess.call(["sh", "-c", '"$@" <&- >&- 2>&-', "-", OUTHAUL, "publish", RUN, OUT, "--json"]) == 0
    )
    assert s3.compare(RUN, OUT).identical


def test_a_closed_standard_input_is_not_an_empty_manifest(s3):
    ran = subprocess.run(
        ["sh", "-c", '"$@" <&-', "-", OUTHAUL, "publish", "--manifest", "-"], capture_output=True
    )
    assert ran.returncode == 2 and b"standard input is closed" in ran.stderr


def test_results_are_utf8_in_any_locale(s3, command):
    s3.seed(RUN, {"結果é": 1})
    outhaul.publish(RUN, OUT)
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    process = command.start("receipt", "--format", "csv", env=ascii_only, encoding="utf-8")
    assert f"{OUT}結果é," in process.communicate(timeout=120)[0]


def test_an_unforeseen_fault_is_one_line_and_a_next_step_unless_verbose(s3, cli, monkeypatch):
    async def break_down(*_):
        raise EOFError("at redis://me:hunter2@queue\nand more")

    monkeypatch.setattr(Head, "_finish", break_down)
    ran = cli("publish", RUN, OUT, "-q", "--no-fail-on-error")
    fault, following = ran.err.splitlines()
    assert ran.code == 1 and "EOFError" in fault and following.startswith("next: outhaul resume 2")
    verbose = cli("publish", RUN, OUT, "--verbose")
    assert "Traceback" in verbose.err and "hunter2" not in ran.err + verbose.err


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_narrow_terminal_shows_every_fact_whole_and_warnings_above_them(s3, command, no_color):
    s3.fault("error", status=403, operation="CopyObject", key="out/a.bam")
    s3.fault("stall", operation="CopyObject", key="out/b.bam")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 30, 0, 0))
    env = {"TERM": "xterm", "NO_COLOR": no_color, "COLUMNS": "", "LINES": ""}
    flags = "--manifest", "-", "--to", OUT, "--manifest-format", "list", "--batch-size=1"
    process = command.start("publish", *flags, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""

    def read_until(text):
        nonlocal shown
        while text not in shown:
            shown += os.read(ours, 65536)

    print(RUN, file=process.stdin, flush=True)
    read_until(b"2/3+ files")
    process.stdin.write("s4://a/line/that/is/longer/than/the/terminal/is/wide\n")
    process.stdin.close()
    read_until(b"ETA")
    s3.release()
    with contextlib.suppress(OSError):  # the terminal closes
        read_until(b"next:")
    os.close(ours)

    text = shown.decode()
    assert process.wait(120) == 1 and bool(re.search(r"\x1b\[[\d;]*3[1-38][;m]", text)) != bool(no_color)
    assert text.rfind("\x1b[?25h") > text.rfind("\x1b[?25l")  # the cursor is back
    lines = re.split(r"[\r\n]+", re.sub(r"\x1b\[[\d;?]*\w", "", text))
    run = command("status", "--json").json["run"]
    for fact in "2 failed", "300 B/500 B", "files/s", "1 worker", f"run {run}":
        assert any(fact in line and len(line) <= 30 for line in lines), fact
    assert any(re.match("warning: .*s4://a/line/that/is/longer/than/the/terminal/is/wide", x) for x in lines)


def test_publish_starts_without_the_packages_that_it_does_not_need(s3):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "outhaul", "publish", RUN, OUT],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"rich", "boto3", "celery", "redis", "numpy", "jinja2", "yaml"}
