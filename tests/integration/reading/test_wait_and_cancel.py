import contextlib
import os
import pty
import shlex
import signal

from tests.integration.reading.conftest import OUT, RUN, THERE


def detach(cli, *more, target=OUT):
    return cli("publish", RUN, target, *THERE, "--detach", *more).out.strip()


def as_printed(line):
    return shlex.split(line.partition("outhaul ")[2])


def test_wait_exits_as_each_run_did_and_reads_no_checkpoint(s3, cli, serving, elsewhere):
    s3.fault("error", status=403, operation="CopyObject", regex="^bad.*/a.bam")
    good, bad = detach(cli), detach(cli, target="s3://results/bad/")
    lenient = detach(cli, "--no-fail-on-error", target="s3://results/bad2/")
    with serving():
        assert cli("wait", "-q").code == 0
        assert [cli("wait", run, *THERE).code for run in (good, bad, lenient)] == [0, 1, 0]
    elsewhere()
    s3.configure(log=True)
    ran = cli("wait", good, *THERE, "--json")
    assert ran.json.items() > {"run": good, "state": "succeeded", "copied": 3, "exit_code": 0}.items()
    assert ran.err.startswith("succeeded: 3 copied (600 B)") and s3.compare(RUN, OUT).identical
    assert cli("wait", good, *THERE, "-q").err == ""
    counts, cause, _, step = cli("wait", bad, *THERE).err.splitlines()
    assert counts.startswith("failed: 2 copied") and "a.bam" in cause and "AccessDenied" in cause
    assert as_printed(step) == ["resume", bad, *THERE]
    assert {request.key.partition(".")[2] for request in s3.log()} == {"status.json"}


def test_wait_says_once_that_there_is_no_head_outlasts_an_outage_and_leaves_the_run_on_ctrl_c(
    s3, cli, command, serving
):
    run = detach(cli)
    patient, stopped = command.start("wait"), command.start("wait")
    for process in patient, stopped:
        assert process.stderr.readline() == f"waiting for run {run}\n"
    assert "has no head; `outhaul serve`" in patient.stderr.readline()
    stopped.send_signal(signal.SIGINT)
    assert f"outhaul cancel {run} --state-url" in stopped.communicate()[1] and stopped.returncode == 130
    s3.fault("error", status=403, operation="HeadObject")
    while "cannot be read just now" not in (line := patient.stderr.readline()):
        assert line and "no head" not in line
    s3.clear_faults()
    with serving():
        err = patient.communicate(timeout=60)[1]
    assert patient.returncode == 0 and "succeeded: 3 copied" in err and "no head" not in err


def test_wait_is_live_on_a_terminal_and_gives_up_on_a_store_that_stays_away(s3, cli, command):
    run, (ours, theirs), shown = detach(cli), pty.openpty(), b""
    env = {"TERM": "xterm", "COLUMNS": "200", "OUTHAUL_STALL_TIMEOUT": "1s"}
    process = command.start("wait", stderr=theirs, env=env)
    os.close(theirs)
    while f"run {run}".encode() not in shown:
        shown += os.read(ours, 65536)
    s3.fault("error", status=403, operation="HeadObject")
    with contextlib.suppress(OSError):  # the terminal closes
        while more := os.read(ours, 65536):
            shown += more
    os.close(ours)
    assert process.wait(60) == 3 and b"may be going on, but cannot be watched" in shown
    assert b"0 failed  queued" in shown and shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l") >= 0


def test_cancel_stops_a_run_in_serve_and_one_that_is_queued_and_resume_goes_on(s3, cli, serving):
    queued = detach(cli, target="s3://results/never/")
    assert cli("cancel", queued, "--json").json["state"] == "interrupted"
    s3.fault("error", code="SlowDown", operation="CopyObject", key="out/b.bam")
    run = detach(cli, "--run-name", "nightly")
    with serving():
        s3.wait_until(lambda: len(s3.keys(OUT)) == 2)
        ran = cli("cancel", "nightly", *THERE)
        assert ran.code == 0 and ran.err.startswith("interrupted: ")
        assert cli("wait", run).code == cli("wait", queued).code == 130
    s3.clear_faults()
    assert cli(*as_printed(ran.err.splitlines()[-1])).code == 0 and s3.compare(RUN, OUT).identical
    ran = cli("cancel", run)
    assert ran.code == 0 and "had already ended" in ran.err and "succeeded: 3 copied" in ran.err
    assert not s3.keys("s3://results/never/")


def test_wait_follows_a_resume_here_that_has_yet_to_replace_the_runs_last_ending(s3, cli, command):
    s3.fault("error", status=403, operation="CopyObject", key="out/a.bam")
    assert cli("publish", RUN, OUT, *THERE).code == 1
    s3.clear_faults()
    s3.fault("delay", seconds=1, operation="PutObject", regex="status.json", times=1)
    s3.clear_counts()
    command.start("resume")
    s3.wait_until(lambda: s3.count("PutObject"))
    assert cli("wait").code == 0


def test_both_work_with_no_state_url_and_a_run_ends_only_with_its_marker(s3, cli, command):
    s3.fault("error", code="SlowDown", operation="CopyObject", key="out/b.bam")
    head = command.start("publish", RUN, OUT, "--run-name", "nightly", "--marker", OUT + "DONE")
    assert "started" in head.stderr.readline()
    ran = cli("cancel", "nightly")
    assert ran.code == 0 and ran.err.startswith("interrupted: ") and head.wait(60) == 130
    assert cli("wait").code == 130

    s3.clear_faults()
    s3.fault("stall", operation="PutObject", key="out/DONE")
    command.start("resume")
    s3.wait_until(lambda: s3.stats().stalled)
    waiter = command.start("wait")
    assert "waiting for" in waiter.stderr.readline()
    s3.clear_faults()
    s3.release()
    assert waiter.wait(60) == 0 and "DONE" in s3.keys(OUT)
