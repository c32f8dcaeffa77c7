"""The ledger in bad places and bad states, shared by many, and cleaned."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import outhaul
from outhaul.operations.clean import forget
from outhaul_publisher.ledger.database import FORMAT, state_folder
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.progress import Progress
from tests.support.cluster import in_ledger

LEDGER = Path(".outhaul/ledger.sqlite")


def execute(sql):
    with contextlib.closing(sqlite3.connect(LEDGER, isolation_level=None)) as db:
        db.execute(sql)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda: LEDGER.write_bytes(b"not a database" * 999), "is damaged"),
        (lambda: LEDGER.write_bytes(LEDGER.read_bytes()[:9000]), "is damaged"),
        (lambda: execute(f"PRAGMA user_version = {FORMAT + 1}"), "from a newer outhaul"),
        (lambda: execute("PRAGMA application_id = 7"), "is not an outhaul ledger"),
    ],
    ids=["overwritten", "cut short", "newer", "another program's"],
)
def test_a_ledger_that_cannot_be_used_is_explained_and_left_as_it_is(site, spoil, why):
    site.s3.generate(site.work, 2)
    site.publish()
    spoil()
    before = LEDGER.read_bytes()
    site.s3.clear_counts()
    for action in site.publish, outhaul.resume:
        with pytest.raises(outhaul.UnreachableError, match=why):
            action()
    assert LEDGER.read_bytes() == before and site.s3.count() == 0


def test_a_disk_that_fills_in_mid_run_stops_it_before_any_delete_and_loses_nothing(site, command):
    kept = site.work.replace("run/", "kept/")
    site.s3.generate(site.work, 1500)
    site.s3.clone(site.work, kept)
    site.stall(after=100)
    head = command.start("publish", site.work, site.results, "--mode=move")
    site.wait_for_stalled()

    # Every write to a file now fails, as on a full disk, which a test cannot make without root.
    psutil.Process(head.pid).rlimit(psutil.RLIMIT_FSIZE, (1, 1))
    site.carry_on(drop=False)
    _, err = head.communicate(timeout=60)

    assert head.returncode == 3 and "its disk is full" in err and "Traceback" not in err
    assert len(site.s3.keys(site.work)) == 1500 and in_ledger("PRAGMA integrity_check") == "ok"
    assert outhaul.resume().copied == 1500 and site.s3.compare(kept, site.results).identical


def test_nothing_is_built_on_a_commit_that_failed(site, monkeypatch):
    site.s3.generate(site.work, 30)
    with monkeypatch.context() as patch:
        keep_record = Progress.keep_record

        def full_once(self, *arguments):
            patch.setattr(Progress, "keep_record", keep_record)
            raise outhaul.UnreachableError("the disk is full")

        patch.setattr(Progress, "keep_record", full_once)
        with pytest.raises(outhaul.UnreachableError, match="the disk is full"):
            site.publish(batch_size=10)
    assert outhaul.resume().copied == 30


@pytest.mark.parametrize("in_the_way", [".outhaul", ".outhaul/locks"])
def test_a_state_folder_that_cannot_be_made_is_explained(site, in_the_way):
    Path(in_the_way).parent.mkdir(exist_ok=True)
    Path(in_the_way).touch()
    with pytest.raises(outhaul.UnreachableError, match="cannot keep the ledger in"):
        site.publish()


def test_runs_begun_on_a_network_file_system_are_kept_on_local_disk(tmp_path, monkeypatch, warnings):
    (home := tmp_path / "my home").mkdir()
    kinds = {"/": "ext4", str(home): "nfs4", f"{home}/scratch": "xfs"}
    mounts = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts if all else mounts[::2])
    escaped = {point.replace(" ", r"\040"): kind for point, kind in kinds.items()}
    (table := tmp_path / "mounts").write_text("".join(f"x {at} {kind} rw\n" for at, kind in escaped.items()))
    monkeypatch.setattr("outhaul_publisher.ledger.database.MOUNTS", table)
    monkeypatch.chdir(home)

    def folder(named):
        return state_folder(named, str(tmp_path))

    assert folder("scratch/state") == home / "scratch/state" and not warnings
    local = folder(None)
    assert local.parent == tmp_path / f"outhaul-{os.getuid()}" and local == folder(None)
    assert "nfs4" in warnings[0] and str(local) in warnings[0]
    assert folder("named") == home / "named" and "keep the ledger on a local disk" in warnings[-1]


# Forked after the imports, so that all twelve meet a folder with no ledger at the same moment.
CROWD = """
import os, sys, outhaul.api, outhaul_core.storage.s3.store, outhaul_workers.embedded.executor
work, results = sys.argv[1:]
for number in range(12):
    if not os.fork():
        os._exit(outhaul.publish(f"{work}{number}/", f"{results}{number}/").copied)
print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(12)))
"""


def test_many_heads_at_once_share_one_new_folder(site):
    for number in range(12):
        site.s3.generate(f"{site.work}{number}/", 20)
    crowd = subprocess.run(
        [sys.executable, "-c", CROWD, site.work, site.results], capture_output=True, text=True
    )
    assert (crowd.stdout.split(), crowd.stderr) == (["20"] * 12, "")
    assert site.is_published and in_ledger("SELECT count(*) FROM runs WHERE state = 'succeeded'") == 12


def test_clean_forgets_old_runs_with_their_uploads_and_fleet_logs_but_not_a_live_one(
    site, command, redis_server, warnings
):
    site.s3.generate(site.work, 2)
    finished = site.publish(broker=redis_server.url, workers=1).run
    assert list(Path(".outhaul/fleets").rglob("*.log"))
    site.s3.seed(site.work, {"huge.bam": 6 << 30})
    site.stall("UploadPartCopy")
    head = command.start("publish", site.work, site.results)
    site.wait_for_stalled()
    head.kill()
    head.wait()
    killed = in_ledger("SELECT run FROM runs ORDER BY id DESC")

    denial = site.s3.fault("error", status=403, operation="AbortMultipartUpload")
    with Ledger(LEDGER.parent.absolute()) as ledger:
        assert not forget(ledger, ledger.find(killed), {}) and "is kept until" in warnings[-1]
    site.s3.clear_faults(denial)
    with outhaul.Publisher() as live:
        cleaned = command("clean", "--before=0s")

    assert (cleaned.code, cleaned.out.split()) == (0, [finished, killed])
    assert not site.s3.uploads() and not list(Path(".outhaul/fleets").iterdir())
    assert in_ledger("SELECT group_concat(run) FROM runs") == live.run
    assert in_ledger("SELECT count(*) FROM transfers") == 0 and len(site.s3.keys(site.results)) == 2
