"""The manual is held to the code: its commands parse, its links lead somewhere, and its examples run."""

import contextlib
import dataclasses
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import outhaul
from outhaul.run.dry_run import DryRun
from outhaul.settings.load import load_settings
from tests.integration.api.conftest import s3
from tests.integration.reading.conftest import serving
from tests.support import reference
from tests.support.commands import calls_in, check_call

__all__ = ["s3", "serving"]

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for place in ("*.md", "docs/**/*.md", "examples/**/*.md")
    for path in ROOT.glob(place)
)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [code for language, code in FENCED.findall((ROOT / page).read_text()) if language in languages]


def calls(page):
    shell = "".join(blocks(page, "", "sh", "bash", "console")).replace("\\\n", "")
    lines = [line for line in shell.splitlines() if re.search(r"(^|[$|&;=] ?\S*\s|/)\s*outhaul [a-z-]", line)]
    return [call for line in lines for call in calls_in(line)]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_code_blocks_have_only_real_flags(page):
    for call in calls(page):
        check_call(call)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", (ROOT / page).read_text())):
        file, _, anchor = link.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page}-{number}")
        for page in ("README.md", "docs/guide/python.md")
        for number, code in enumerate(blocks(page, "python"), 1)
    ],
)
def test_python_examples_run(s3, serving, code):
    with serving("s3://work/outhaul/") if "detach" in code else contextlib.nullcontext():
        exec(code, {})
    assert s3.keys("results")


def test_the_readmes_commands_publish(s3, cli):
    runnable = [call for call in calls("README.md") if call[0] in ("publish", "receipt", "verify", "status")]
    for call in runnable:
        ran = cli(*call)
        assert ran.code == 0, ran.err
    assert s3.compare("work/run/", "results/out/").identical


def test_a_users_mypy_passes_the_examples_and_catches_mistakes(tmp_path):
    mistakes = [
        'outhaul.publish("a", "b", batch_sise=3)',
        'outhaul.Publisher().submit("a", "b").result().coped',
        'outhaul.publish("a", "b").state == "done"',
        "outhaul.Publishr",
    ]
    script = "\n".join([*blocks("docs/guide/python.md", "python"), *mistakes])
    (tmp_path / "pipeline.py").write_text(script)
    # Other packages are skipped: reading them would take most of the time, and change nothing here.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nmypy_path = {ROOT}\nno_site_packages = True\nignore_missing_imports = True\n"
        "follow_imports = silent\ncache_dir = /dev/null\n"
    )
    ran = subprocess.run(
        [sys.executable, "-m", "mypy", "pipeline.py"], cwd=tmp_path, capture_output=True, text=True
    )
    faulty = re.findall(r"^pipeline\.py:(\d+): error", ran.stdout, re.MULTILINE)
    assert [script.splitlines()[int(number) - 1] for number in faulty] == mistakes, ran.stdout + ran.stderr


def test_the_architecture_page_names_every_module_on_one_files_way(s3):
    traced = [
        sys.executable,
        "-P",
        ROOT / "tests/support/way.py",
        "publish",
        "s3://work/run/a.bam",
        "s3://results/out/",
    ]
    ran = subprocess.run(traced, capture_output=True, text=True, check=True)
    page = (ROOT / "docs/design/architecture.md").read_text()
    way = page.partition("| Stage |")[2].partition("\n\n")[0]

    assert sorted(re.findall(r"\| `([\w.]+)` \|", way)) == ran.stdout.split()
    for module in re.findall(r"`(outhaul\w*\.[\w.]+)`", page.replace("outhaul.toml", "")):
        assert importlib.util.find_spec(module), module


def test_the_reference_is_current():
    is_current = reference.PAGE.read_text() == reference.current_text()
    assert is_current, "run `python -m tests.support.reference`, and commit docs/reference/commands.md"


def test_the_reference_explains_every_field_and_no_other():
    def named_under(heading):
        section = reference.PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))))

    assert named_under("Receipt") == set(outhaul.ReceiptRow._fields)
    fields = dataclasses.fields(DryRun) + dataclasses.fields(outhaul.RunStatus)
    assert named_under("JSON") == {each.name for each in fields if each.name[0] != "_"}


def test_the_references_settings_file_is_valid(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks("docs/reference/commands.md", "toml")[0])
    assert load_settings({"config": tmp_path / "mine.toml"}).tags == {"project": "atlas"}
