"""The library as a guest in someone else's program."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import outhaul
from outhaul.api import keywords
from outhaul.settings.fields import fields_of
from outhaul_core.request import FileOptions
from tests.support.repeats import repeat


def script(text, *arguments):
    Path("pipeline.py").write_text(textwrap.dedent(text))
    return subprocess.run(
        [sys.executable, "pipeline.py", *arguments], capture_output=True, text=True, timeout=150
    )


@pytest.mark.parametrize("has_broker", [False, True])
def test_a_script_with_no_main_guard_runs_once_in_silence_and_keeps_its_own_setup(s3, request, has_broker):
    s3.fault("error", status=403, operation="CopyObject", key="out/b.bam")
    ran = script(
        """
        import asyncio, gc, logging, os, signal, sys

        def setup():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            logs = list(logging.root.handlers), logging.root.level, logging.getLoggerClass()
            return handlers, logs, type(asyncio.get_event_loop_policy()), gc.get_threshold(), sys.stdout

        before = setup()
        print("ran", flush=True)
        import outhaul

        async def cell():
            with outhaul.Publisher(workers=2, broker=sys.argv[1], fail_on_error=False) as publisher:
                publisher.submit("s3://work/run/", "s3://results/out/")
                publisher.submit("s3://work/run/", "s3://results/none/", pattern="*.vcf")
            return publisher.result

        result = asyncio.run(cell())
        assert (result.copied, result.failed) == (2, 1) and result.warnings, result
        assert setup() == before
        """,
        request.getfixturevalue("redis_server").url if has_broker else "none",
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "ran\n", "")


def test_a_script_that_never_closes_still_publishes_and_deletes_nothing(s3):
    Path("local.txt").write_text("bytes that need a pool of threads")
    ran = script("""
        import multiprocessing, threading, time, outhaul

        def in_a_fork():
            try:
                publisher.submit("s3://work/run/", "s3://results/lost/")
            except outhaul.RequestError as error:
                print(error.message)

        def outlive_the_main_thread():
            with outhaul.Publisher() as late:
                begun.set()
                time.sleep(0.3)
                late.submit("local.txt", "s3://results/late/")

        publisher = outhaul.Publisher(mode="move", batch_size=50, batch_wait="1h")
        fork = multiprocessing.get_context("fork").Process(target=in_a_fork)
        fork.start()
        fork.join()
        publisher.submit("s3://work/run/", "s3://results/out/")
        publisher.submit("local.txt", "s3://results/local/")
        begun = threading.Event()
        threading.Thread(target=outlive_the_main_thread).start()
        begun.wait()
    """)
    assert (ran.returncode, ran.stdout) == (0, "this Publisher belongs to another process\n"), ran.stderr
    assert "Error" not in ran.stderr
    assert s3.compare("work/run/", "results/out/").identical and Path("local.txt").exists()
    assert s3.keys("results/local/") == s3.keys("results/late/") == ["local.txt"]


@pytest.mark.parametrize("engine", ["native", repeat("boto3"), repeat("s5cmd"), "workers"])
@pytest.mark.parametrize("owner", ["the script", "a pool's thread", "a child process"])
def test_an_unclosed_publisher_finishes_with_everything_that_goes_along(s3, request, engine, owner):
    options = {"receipt": "receipt.csv", "job_dir": "jobs/", "state_url": "s3://results/state/"}
    if engine == "workers":
        options |= {"broker": request.getfixturevalue("redis_server").url, "workers": 1}
    else:
        options["engine"] = engine
    ran = script(f"""
        import multiprocessing, concurrent.futures, outhaul

        def forget_to_close():
            outhaul.Publisher(**{options}).submit("s3://work/run/", "s3://results/out/")

        if {owner!r} == "the script":
            forget_to_close()
        elif {owner!r} == "a child process":
            multiprocessing.get_context("fork").Process(target=forget_to_close).start()
        else:
            concurrent.futures.ThreadPoolExecutor().submit(forget_to_close).result()
    """)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert s3.compare("work/run/", "results/out/").identical and s3.keys("results/state/")
    assert Path("receipt.csv").read_text().count("copied") == 3 and any(Path("jobs").iterdir())


def test_a_script_publishes_beside_its_own_modules_of_common_names(s3, command):
    for name in "batch", "core", "publisher", "telemetry", "workers":
        Path(f"{name}.py").write_text("raise SystemExit('it ran')")
    ran = script("import outhaul; outhaul.publish('s3://work/run/', 's3://results/out/')")
    assert ran.returncode == 0 and s3.compare("work/run/", "results/out/").identical, ran.stderr


def test_every_public_name_is_there_and_no_other():
    assert all(getattr(outhaul, name).__doc__ for name in outhaul.__all__)
    assert dir(outhaul) == sorted(outhaul.__all__) and not hasattr(outhaul, "Settings")


def test_the_typed_keywords_are_the_commands_options():
    terminal = {"as_json", "quiet", "verbose"}
    assert keywords.FileKeywords.__optional_keys__ == set(FileOptions.model_fields)
    assert (
        keywords.RunKeywords.__optional_keys__ == {"config", "on_progress", *fields_of("resume")} - terminal
    )
    assert (
        keywords.PublishKeywords.__optional_keys__
        == {"config", "on_progress", *fields_of("publish")} - terminal
    )
