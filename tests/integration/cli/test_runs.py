import csv
import io
import json
import shlex
import signal
from pathlib import Path

import pytest

RUN, OUT = "s3://work/run/", "s3://results/out/"


def test_json_is_one_object_alone_on_standard_output_and_status_repeats_it(s3, cli):
    ran = cli("publish", RUN, OUT, "--json", "--run-name", "nightly")
    wanted = {"state": "succeeded", "copied": 3, "skipped": 0, "failed": 0, "bytes": 600, "jobs": 1}
    assert ran.code == 0 and ran.json.items() > wanted.items() and {"run", "seconds"} < ran.json.keys()
    assert "succeeded: 3 copied (600 B)" in ran.err and "\x1b" not in ran.err
    for name in [], ["nightly"], [ran.json["run"]]:
        status = cli("status", *name, "--json").json
        assert (status | {"warnings": []}).items() > ran.json.items()
        assert (status["workers"], status["exit_code"]) == (0, 0) and status["last_progress"]
    assert [run["run"] for run in cli("runs", "--json").json] == [ran.json["run"]]
    assert cli("runs").out.splitlines()[1].split()[:3] == [ran.json["run"], "succeeded", "3"]


def test_quiet_success_says_nothing(s3, cli):
    ran = cli("publish", RUN, OUT, "-q")
    assert (ran.code, ran.out, ran.err) == (0, "", "")


def test_a_failed_run_names_its_files_and_commands_that_work_as_printed(s3, cli):
    s3.seed(RUN, {f"secret/{number}\x1b[2J\n": 1 for number in range(12)})
    s3.fault("error", status=403, operation="CopyObject", prefix="out/secret/")
    ran = cli("publish", RUN, OUT, "--state-dir", "my state", "-q")
    cause, folder, more, following = ran.err.splitlines()[1:]
    assert ran.code == 1 and "\x1b" not in ran.err
    assert "AccessDenied" in cause and f"12 in {RUN}secret/, such as {RUN}secret/" in folder
    assert cli("status", "--state-dir", "my state").out == ran.err
    assert len(cli(*shlex.split(more.removeprefix("  to list them: outhaul"))).rows) == 12

    s3.clear_faults()
    assert cli(*shlex.split(following.removeprefix("next: outhaul"))).code == 0
    assert s3.compare(RUN, OUT).identical


def test_a_run_that_is_denied_everything_prints_one_cause_and_a_policy_to_paste(s3, cli):
    s3.fault("error", status=403, operation="CopyObject")
    ran = cli("publish", RUN, OUT)
    assert ran.code == 3 and sum("AccessDenied" in line for line in ran.err.splitlines()) == 1
    policy, _ = json.JSONDecoder().raw_decode(ran.err.partition("needs this policy:")[2].lstrip())
    [writing] = [each for each in policy["Statement"] if "s3:PutObject" in each["Action"]]
    assert writing["Resource"] == ["arn:aws:s3:::results/out/*"]


def test_no_fail_on_error_turns_exit_1_into_0_and_nothing_else(s3, cli):
    ran = cli("publish", "s3://work/absent", OUT, "--no-fail-on-error", "--json")
    assert (ran.code, ran.json["state"]) == (0, "failed") and "does not exist" in ran.err
    assert cli("publish", RUN, "s3://nowhere/", "--no-fail-on-error").code == 3
    s3.seed("work/other/", {"a.bam": 1})
    ran = cli("publish", RUN, "s3://work/other/", OUT, "--no-fail-on-error")
    assert (ran.code, ran.err.count("\n")) == (2, 1) and not s3.keys("results")


def test_a_bare_resume_takes_the_one_unfinished_run_and_lists_several(s3, cli):
    s3.fault("error", status=403, operation="CopyObject", regex="[xy]/a.bam")
    runs = [cli("publish", RUN, f"s3://results/{name}/", "--json").json["run"] for name in ("x", "y")]
    cli("publish", RUN, OUT)
    ran = cli("resume")
    assert ran.code == 2 and all(run in ran.err for run in runs)
    s3.clear_faults()
    assert cli("resume", runs[1]).code == 0
    assert cli("resume", "--json").json.items() > {"run": runs[0], "state": "succeeded"}.items()


@pytest.mark.parametrize("name", ["status", "receipt", "trace", "resume"])
def test_with_no_runs_a_command_says_where_it_looked_and_makes_nothing(cli, tmp_path, name):
    ran = cli(name)
    assert ran.code == 2 and str(tmp_path) in ran.err and not list(tmp_path.iterdir())


def test_the_receipt_is_the_same_in_every_format_and_formulas_stay_text(s3, cli):
    s3.seed(RUN, {'odd, "name"\t\r\né': 1})
    cli("publish", RUN, OUT, "--label", "=cmd()", "--label", "two")
    rows = cli("receipt").rows
    assert {row["target"] for row in rows} == {OUT + key for key in s3.keys(OUT)}
    assert rows[0]["labels"] == ["=cmd()", "two"]
    for name, delimiter in ("csv", ","), ("tsv", "\t"):
        text = io.StringIO(cli("receipt", "--format", name).out, newline="")
        table = list(csv.DictReader(text, delimiter=delimiter))
        assert [row["source"] for row in table] == [row["source"] for row in rows]
        assert table[0].keys() == rows[0].keys() and table[0]["labels"] == "'=cmd();two"


@pytest.mark.parametrize("name", ["jsonl", "csv"])
def test_a_stored_receipt_is_the_printed_one_and_encrypted_like_the_copies(s3, cli, name):
    url = f"s3://results/receipt.{name}"
    assert cli("publish", RUN, OUT, "--receipt", url, "--sse-kms-key-id", "alias/mine").code == 0
    stored = s3.client.get_object(Bucket="results", Key=f"receipt.{name}")["Body"].read().decode()
    assert stored == cli("receipt", "--format", name).out
    assert {(each.sse, each.kms_key_id) for each in s3.objects("results").values()} == {
        ("aws:kms", "alias/mine")
    }


def test_a_receipt_that_cannot_be_stored_fails_the_run(s3, cli):
    s3.fault("error", status=403, operation="PutObject")
    ran = cli("publish", RUN, OUT, "--receipt", "s3://results/receipt.csv")
    assert ran.code == 1 and "receipt could not be stored" in ran.err


def test_the_trace_has_a_row_for_each_job(s3, cli):
    cli("publish", RUN, OUT, "--batch-size", "1")
    assert cli("trace", "--fields", "status,exit").out == "status\texit\n" + "COMPLETED\t0\n" * 3
    records = cli("trace", "--format", "jsonl").rows
    assert len(records) == 3 and {"gpuMetrics", "numSpotInterruptions", "features"} < records[0].keys()
    assert cli("trace", "--fields", "stauts").code == 2


def test_clean_forgets_only_old_runs(s3, cli):
    run = cli("publish", RUN, OUT, "--json").json["run"]
    assert cli("clean", "--before", "1d").out == ""
    assert cli("clean", "--before", "0s", "--dry-run").out == cli("clean", "--before", "0s").out == f"{run}\n"
    assert cli("runs", "--json").json == []


def test_lines_leave_as_they_arrive_and_a_bad_one_fails_only_itself(s3, cli, command):
    flags = "--manifest", "-", "--to", OUT, "--batch-size", "50", "--batch-wait", "50ms", "--json"
    process = command.start("publish", *flags)
    print(json.dumps({"source": RUN + "a.bam"}), file=process.stdin, flush=True)
    s3.wait_until(lambda: s3.keys(OUT) and cli("status", "--json").json["copied"] == 1, 120)
    assert cli("status").out.startswith("running: 1 copied")

    rest = ["{broken", json.dumps({"source": "s4://x"}), json.dumps({"source": RUN + "b.bam"})]
    out, err = process.communicate("\n".join(rest), 120)
    assert process.returncode == 1 and (json.loads(out)["copied"], json.loads(out)["failed"]) == (2, 2)
    assert "line 2" in err and "line 3" in err and s3.keys(OUT) == ["a.bam", "b.bam"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_run_cleanly_and_resume_finishes_it(s3, cli, command, number):
    s3.fault("error", code="SlowDown", operation="CopyObject", key="out/b.bam")
    process = command.start("publish", RUN, OUT, "--json")
    assert "started" in process.stderr.readline()
    process.send_signal(number)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, json.loads(out)["state"]) == (128 + number, "interrupted")
    assert err.splitlines()[-1] == f"next: outhaul resume {json.loads(out)['run']}"
    s3.clear_faults()
    assert cli("resume").code == 0 and s3.compare(RUN, OUT).identical


def test_a_dry_run_lists_each_file_and_keeps_no_run(s3, cli):
    ran = cli("publish", RUN + "a.bam", "s3://work/absent", OUT, "--dry-run")
    assert ran.code == 1 and f"copy   {RUN}a.bam -> {OUT}a.bam" in ran.out and "fail   " in ran.out
    assert not s3.keys("results") and not Path(".outhaul").exists()
