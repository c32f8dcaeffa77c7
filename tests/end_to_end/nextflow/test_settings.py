"""Where a Nextflow run's settings come from, and what reaches each object."""

import pytest

from outhaul.nextflow.settings import settings_of
from outhaul_core.errors import RequestError
from tests.support.nextflow.plugin import Plugin
from tests.support.nextflow.trees import in_bucket, make


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(config, **flags):
    return settings_of(config, flags, "tiny_curie")


def test_each_source_of_a_setting_beats_those_before_it(tmp_path, monkeypatch):
    config = {}
    monkeypatch.setenv("NXF_RETRY_POLICY_MAX_ATTEMPTS", "11")
    seen = [settings(config).max_attempts]
    config["nextflow"] = {"retryPolicy": {"maxAttempts": 12}}
    seen.append(settings(config).max_attempts)
    (tmp_path / "outhaul.toml").write_text("max_attempts = 13")
    seen.append(settings(config).max_attempts)
    config["outhaul"] = {"maxAttempts": 14, "enabled": True}
    seen.append(settings(config).max_attempts)
    monkeypatch.setenv("OUTHAUL_MAX_ATTEMPTS", "15")
    seen += [settings(config).max_attempts, settings(config, max_attempts="16").max_attempts]

    assert seen == [11, 12, 13, 14, 15, 16]


@pytest.mark.parametrize("scope", ["nextflow", "nextflow.publish", "workflow.output"])
def test_the_retry_policy_is_read_from_each_releases_scope(scope):
    config = {
        "retryPolicy": {"maxAttempts": -1, "delay": 200, "maxDelay": "2m", "jitter": 0, "multiplier": 9}
    }
    for name in reversed(scope.split(".")):
        config = {name: config}
    got = settings(config)

    assert (got.max_attempts, got.retry_delay, got.retry_max_delay, got.retry_jitter) == (-1, 0.2, 120, 0)


def test_a_settings_file_cannot_make_a_pipeline_move_prune_or_rename(tmp_path):
    (tmp_path / "outhaul.toml").write_text('mode = "move"\nprune = true\npattern = "*.bam"\nbatch_size = 7')
    got = settings({})

    assert (got.mode, got.prune, got.pattern, got.batch_size) == ("copy", False, (), 7)


@pytest.mark.parametrize(
    ("scope", "words"),
    [({"mode": "move"}, "publishDir rule"), ({"batchSise": 5}, "batch_size"), ("on", "not a scope")],
)
def test_a_mistake_in_the_scope_is_named(scope, words):
    with pytest.raises(RequestError, match=words):
        settings({"outhaul": scope})


def test_a_dry_run_is_refused_since_the_pipeline_would_take_it_for_real(monkeypatch):
    monkeypatch.setenv("OUTHAUL_DRY_RUN", "true")
    with pytest.raises(RequestError, match="OUTHAUL_DRY_RUN"):
        settings({})


def test_keys_in_the_config_come_before_a_profile_and_a_profile_before_keys_in_variables(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "of-the-shell")
    scopes = {}, {"profile": "lab"}, {"profile": "lab", "accessKey": "a", "secretKey": "s"}

    assert [settings({"aws": scope}).profile for scope in scopes] == ["of-the-shell", "lab", None]


def test_a_rules_options_and_the_aws_scope_reach_the_objects(plugin, standin, tmp_path):
    standin.seed("work/", {"a.bam": 1, "plain": 1, "dir/b": 1}, tags={"nextflow.io/temporary": "true"})
    standin.configure_bucket("results", acls=True)
    make(tmp_path / "work", {"report.html": "r"})
    client = {"s3Acl": "BucketOwnerFullControl", "storageKmsKeyId": "alias/ours"}
    rule = {"tags": {"project": "a&b c"}, "contentType": "application/x-bam", "storageClass": "STANDARD_IA"}
    run = plugin(config={"aws": {"client": client}})
    run.copy("s3://work/a.bam", "s3://results/a.bam", **rule)
    run.copy("s3://work/dir", "s3://results/dir", **rule)
    run.copy("s3://work/plain", "s3://results/plain")
    run.copy(tmp_path / "work/report.html", "s3://results/report.html")
    run.copy("s3://work/a.bam", tmp_path / "out/a.bam", **rule)

    assert run.end().outcomes == ["done"] * 5
    objects = standin.objects("results")
    assert {key: (each.tags, each.storage_class) for key, each in objects.items()} == {
        "a.bam": ({"project": "a&b c"}, "STANDARD_IA"),
        **dict.fromkeys(["dir/b", "plain", "report.html"], ({}, "STANDARD")),
    }
    types = [objects[key].headers["content-type"] for key in ("a.bam", "report.html")]
    assert types == ["application/x-bam", "text/html"]
    assert {(each.acl, each.sse, each.kms_key_id) for each in objects.values()} == {
        ("bucket-owner-full-control", "aws:kms", "alias/ours")
    }


@pytest.mark.parametrize(
    ("aws", "env", "words"),
    [
        ({"client": {"anonymous": True}}, {}, "aws.client.anonymous"),
        ({"client": {"proxyHost": "proxy"}}, {}, "aws.client.proxyHost"),
        ({"profile": "absent"}, {}, "absent"),
        ({}, {"AWS_PROFILE": "absent"}, "absent"),
        ({}, {"AWS_REGION": "no region"}, "no region"),
    ],
)
def test_s3_is_left_to_nextflow_under_a_setting_that_outhaul_cannot_use(plugin, tmp_path, aws, env, words):
    work = make(tmp_path / "work", {"a": "a"})
    run = plugin(env, config={"aws": aws})
    assert run.answer(run.copy(work / "a", tmp_path / "out/a")) == "done" and not run.warnings
    for name in "ab":
        run.copy(work / "a", f"s3://results/{name}")

    assert run.end().outcomes == ["done", "left", "left"]
    [warning] = run.warnings
    assert words in warning


def test_the_clients_storage_class_reaches_only_a_moving_upload_which_nextflow_makes(
    plugin, standin, tmp_path
):
    standin.configure_bucket("results")
    work = make(tmp_path / "work", {"a": "a", "b": "b"})
    run = plugin(config={"aws": {"client": {"storageClass": "STANDARD_IA"}}})
    run.copy(work / "a", "s3://results/a")
    run.copy(work / "b", "s3://results/b", mode="MOVE")

    assert run.end().outcomes == ["done", "left"]
    assert standin.objects("results")["a"].storage_class == "STANDARD"


def test_the_configs_keys_are_used_and_kept_nowhere(command, minio, tmp_path):
    bucket, work = minio.bucket(), make(tmp_path / "work", {"a": "a"})
    access, secret = minio.env["AWS_ACCESS_KEY_ID"], minio.env["AWS_SECRET_ACCESS_KEY"]
    aws = {"accessKey": access, "secretKey": secret, "client": {"endpoint": minio.url}}
    others = {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other", "AWS_SESSION_TOKEN": "other"}
    run = Plugin(command, others, {"aws": aws}, {"verbose": True, "job_dir": str(tmp_path / "jobs")})
    run.copy(work / "a", f"s3://{bucket}/a")

    assert run.end().outcomes == ["done"] and in_bucket(minio, bucket) == {"a": "a"}
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(secret.encode() in body for body in [*written, run.errors.encode()])
