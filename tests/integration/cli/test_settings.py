import itertools
import json
from pathlib import Path

import pytest
from pydantic_settings import BaseSettings, SettingsConfigDict, TomlConfigSettingsSource

from outhaul.cli.commands.publish import publish
from outhaul.settings.fields import OPTIONS, Settings, fields_of
from outhaul.settings.load import Flags, flag_of, load_settings
from tests.support.commands import context_of

RUN, OUT = "s3://work/run/", "s3://results/out/"
TEXTS = {
    "mode": "copyNoFollow",
    "overwrite": "deep",
    "tags": "a=b",
    "content_type": "text/plain",
    "sse": "aws:kms",
    "checksum_algorithm": "sha256",
    "source_type": "object",
    "fleet": "aws-batch",
    "engine": "boto3",
    "broker": "redis://queue:6379/1",
    "expected_bucket_owner": "111122223333",
    "role_arn": "arn:aws:iam::111122223333:role/publish",
    "external_id": "lab-7",
    "sums": "SHA256SUMS",
    **dict.fromkeys(("endpoint_url", "source_endpoint_url"), "http://store:9000"),
    **dict.fromkeys(("batch_bytes", "multipart_threshold", "part_size"), "1 GB"),
    **dict.fromkeys(("batch_wait", "retry_delay", "retry_max_delay", "stall_timeout"), "1m 5s"),
    "request_timeout": "2 min",
}


@pytest.fixture
def warnings(warnings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return warnings


def read(words):
    """The paths and flags in the words after `outhaul publish`."""
    parsed = publish.make_context("publish", list(words), context_of("outhaul")).params
    return parsed.pop("paths"), Flags(parsed)


@pytest.mark.parametrize("field", [field for field in fields_of("publish") if field != "prune"])
def test_an_option_is_the_same_as_a_flag_a_variable_and_a_key(field, warnings, monkeypatch):
    flag, default = flag_of(field), Settings.model_fields[field].default
    if field == "external_id":
        monkeypatch.setenv("OUTHAUL_ROLE_ARN", TEXTS["role_arn"])
    is_switch = not OPTIONS[field].placeholder
    value = not default if is_switch else TEXTS.get(field, "1")
    words = [flag if value else f"--no-{flag[2:]}"] if is_switch else [flag, value]
    by_flag = load_settings(read(words)[1])
    assert getattr(by_flag, field) != default

    with monkeypatch.context() as patch:
        patch.setenv("OUTHAUL_" + flag[2:].upper().replace("-", "_"), str(value))
        assert load_settings({}) == by_flag
    for key in flag[2:], field:
        Path("outhaul.toml").write_text(f"{key} = {json.dumps(value)}")
        assert load_settings({}) == by_flag
    assert not warnings


def test_flags_and_paths_may_come_in_any_order():
    words = ["a", "--tag", "k=v", "--tag=l=w", "-qv", "--no-prune", "--manifest", "-", "b", "--", "--json"]
    flags = {"tags": ("k=v", "l=w"), "quiet": True, "verbose": True, "prune": False, "manifest": "-"}
    assert read(words) == (("a", "b", "--json"), flags)


def test_a_repeatable_flag_that_is_not_used_leaves_the_files_list_alone(warnings):
    Path("outhaul.toml").write_text('exclude = ["*.tmp"]')
    assert load_settings(read([])[1]).exclude == ("*.tmp",)


class LibrarySettings(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OUTHAUL_", env_ignore_empty=True, toml_file="outhaul.toml")

    @classmethod
    def settings_customise_sources(cls, settings_cls, init_settings, env_settings, **_):
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


@pytest.mark.parametrize("layers", list(itertools.product([False, True], repeat=3)))
def test_the_layers_agree_with_pydantic_settings(warnings, monkeypatch, layers):
    has_file, has_variables, has_caller = layers
    if has_file:
        Path("outhaul.toml").write_text('workers = 1\nqueue = "file"\nspot = false\nexclude = ["*.tmp"]')
    variables = {"WORKERS": "2", "QUEUE": "variable", "SPOT": "", "STALL_TIMEOUT": "2m", "STRICT": "yes"}
    for name, text in variables.items() if has_variables else ():
        monkeypatch.setenv(f"OUTHAUL_{name}", text)
    given = {"workers": 3, "strict": False, "exclude": []} if has_caller else {}
    assert load_settings(given).model_dump() == LibrarySettings(**given).model_dump()


def test_the_caller_wins_then_our_variables_then_nextflows_then_the_file(warnings, monkeypatch):
    def attempts(**given):
        return load_settings(given).max_attempts

    assert attempts() == 5
    Path("outhaul.toml").write_text("maxAttempts = 6")
    assert attempts() == 6
    monkeypatch.setenv("NXF_RETRY_POLICY_MAX_ATTEMPTS", "7")
    assert attempts() == 7
    monkeypatch.setenv("OUTHAUL_MAX_ATTEMPTS", "8")
    assert (attempts(), attempts(max_attempts=9)) == (8, 9)


def test_nextflows_variables_are_read_as_nextflow_reads_them(warnings, monkeypatch):
    for name, text in {"DELAY": "500", "MAX_DELAY": "1h 30m", "JITTER": "0.5"}.items():
        monkeypatch.setenv(f"NXF_RETRY_POLICY_{name}", text)
    monkeypatch.setenv("NXF_PUBLISH_FAIL_ON_ERROR", "false")
    read = load_settings({})
    assert (read.retry_delay, read.retry_max_delay, read.retry_jitter) == (0.5, 5400, 0.5)
    assert not read.fail_on_error


def test_a_misspelt_variable_is_warned_of(warnings, monkeypatch):
    monkeypatch.setenv("OUTHAUL_BROKR", "redis://queue")
    monkeypatch.setenv("OUTHAUL_SERVICE_HOST", "as Kubernetes sets it")
    load_settings({})
    assert warnings == ["OUTHAUL_BROKR is not a setting, and is ignored; did you mean OUTHAUL_BROKER?"]


@pytest.mark.parametrize("way", ["variables", "outhaul.toml", "OUTHAUL_CONFIG", "--config"])
def test_only_a_named_file_may_move_or_prune(s3, cli, monkeypatch, way):
    s3.seed("s3://work/earlier/", {"stale": 1})
    assert cli("publish", "s3://work/earlier/", OUT).code == 0  # a move prunes only a recorded copy
    Path("outhaul.toml" if way == "outhaul.toml" else "mine.toml").write_text('mode = "Move"\nprune = true')
    variables = {"variables": {"OUTHAUL_MODE": "move", "OUTHAUL_PRUNE": "1"}}
    for name, text in (variables | {"OUTHAUL_CONFIG": {way: "mine.toml"}}).get(way, {}).items():
        monkeypatch.setenv(name, text)
    is_named = way == "--config"
    ran = cli("publish", RUN, OUT, *[way, "mine.toml"] * is_named)
    assert (ran.code, ran.err.count("is ignored, since it deletes")) == (0, 0 if is_named else 2)
    assert (len(s3.keys(RUN)), "stale" in s3.keys(OUT)) == ((0, False) if is_named else (3, True))


def test_paths_win_over_the_files_choice_of_input(s3, cli):
    Path("outhaul.toml").write_text('manifest = "files.csv"\nto = "s3://results/else/"\nfollow = true')
    assert cli("publish", RUN, OUT).code == 0 and s3.compare(RUN, OUT).identical


def test_the_aws_clis_request_payer_does_not_become_the_target(s3, cli):
    assert cli("publish", RUN, OUT, "--request-payer", "requester").code == 0
    assert s3.compare(RUN, OUT).identical and not Path("requester").exists()


@pytest.mark.parametrize(
    ("words", "config", "cause"),
    [
        (["s3:/work/run", OUT], "", "write it as s3://bucket/key"),
        ([RUN, "https://results/out"], "", "not a URL that outhaul can reach"),
        ([RUN, ""], "", "a path is empty"),
        ([RUN], "", "a source and a target are both needed"),
        ([], "", "nothing to publish"),
        ([RUN, RUN + "in/", "--mode", "move"], "", "into itself"),
        ([RUN, "s3://results", "--prune"], "", "would reach all of"),
        ([RUN + "a.bam", RUN + "b.bam", "--to", OUT], "", "--to goes with --manifest"),
        ([RUN, OUT, "--follow"], "", "--follow goes with --from-trace"),
        ([RUN, OUT, "--fail-on-error", "false"], "", "a switch takes no value"),
        ([RUN, OUT, "--batch-sise", "3"], "", "--batch-size"),
        ([RUN, OUT, "--batch-size"], "", "requires an argument"),
        ([RUN, OUT, "--batch-size", "0"], "", "--batch-size cannot be '0'"),
        ([RUN, OUT, "--batch-wait", "5"], "", "write 5s"),
        ([RUN, OUT, "--tag", "atlas"], "", "--tag: 'atlas' is not a tag"),
        ([RUN, OUT, "--pattern", "{a"], "", "--pattern"),
        ([RUN, OUT, "--broker", "amqp://me:hunter2@queue"], "", "not a Redis URL"),
        ([RUN, OUT, "--fleet", "aws-batch"], "", "needs a broker"),
        ([RUN, OUT, "--config", "absent.toml"], "", "absent.toml"),
        (["--manifest", "absent.csv"], "", "absent.csv"),
        (["--manifest", "outhaul.toml", "--manifest-format", "json"], "quiet = true", "outhaul.toml"),
        (["--from-trace", "trace.txt", "--rules", "absent.toml"], "", "absent.toml"),
        ([RUN, OUT], "batchsise = 3", "outhaul.toml: unknown key 'batchsise'; did you mean batch_size?"),
        ([RUN, OUT], "engine = boto3", "line 1"),
        ([RUN, OUT], "stall_timeout = 600", "has no unit"),
        ([RUN, OUT], "workers = true", "cannot be true"),
        ([RUN, OUT], "[publish]\nengine = 'boto3'", "top level"),
        ([RUN, OUT], "batch_size = 1\nbatch-size = 2", "twice"),
    ],
)
def test_a_mistake_gives_exit_2_one_line_and_writes_nothing(s3, cli, words, config, cause):
    Path("outhaul.toml").write_text(config)
    ran = cli("publish", *words)
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1), ran.err
    assert ran.err.startswith("error: ") and cause in ran.err and "; " in ran.err and "hunter2" not in ran.err
    assert not s3.count() and list(Path().iterdir()) == [Path("outhaul.toml")]
