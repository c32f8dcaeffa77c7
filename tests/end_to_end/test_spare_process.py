"""Between local folders, the command's second process is a fork of it."""

import sys
import time

import psutil
import pytest

from outhaul_core.storage.local import drafts
from outhaul_publisher.ledger.ledger import Ledger

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
FILES = {f"{number}.txt": str(number) for number in range(200)}


@pytest.fixture(autouse=True)
def _sources(tmp_path):
    (tmp_path / "in").mkdir()
    for name, text in FILES.items():
        (tmp_path / "in" / name).write_text(text)


def started_slowly(command, tmp_path, rate):
    """The head and its one child, once files have begun to arrive."""
    head = command.start("publish", "in/", "out/", "--processes=2", "--batch-size=2", f"--max-rate={rate}")
    while not any((tmp_path / "out").glob("*.txt")):
        assert head.poll() is None
        time.sleep(0.01)
    [spare] = psutil.Process(head.pid).children()
    assert spare.cmdline() == psutil.Process(head.pid).cmdline()
    return head, spare


def published(tmp_path):
    return {path.name: path.read_text() for path in (tmp_path / "out").glob("*.txt")}


def test_it_takes_jobs_and_ends_with_the_command(command, tmp_path):
    head, spare = started_slowly(command, tmp_path, 100)
    assert (head.wait(60), published(tmp_path), spare.is_running()) == (0, FILES, False)
    with Ledger(tmp_path / ".outhaul") as ledger:
        assert str(spare.pid) in {record.native_id for record in ledger.trace(ledger.find(None))}


def test_the_head_takes_over_when_it_is_killed(command, tmp_path):
    head, spare = started_slowly(command, tmp_path, 100)
    spare.kill()
    assert (head.wait(60), published(tmp_path)) == (0, FILES)


def test_it_does_not_outlive_a_head_that_is_killed_and_resume_clears_their_drafts(command, tmp_path):
    head, _ = started_slowly(command, tmp_path, 20)
    head.kill()
    # It shares the head's standard error, which ends only when both have.
    assert "Traceback" not in head.communicate(timeout=60)[1]
    ours, anothers = (drafts.new_name(f"/{name}") for name in ("7.txt", "not of this run"))
    for name in ours, anothers:
        (tmp_path / "out" / name).touch()
    assert command("resume", "--max-rate=100000").code == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*FILES, anothers}
