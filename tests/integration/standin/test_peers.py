import pytest

from benchmarks import report, tools
from benchmarks.measure import Run
from benchmarks.race import SOURCE, Check, Options, Result, race, speedup

ONCE = Options(repeats=1)


@pytest.mark.parametrize("peer", [tools.S5CMD[0], tools.RCLONE[0]], ids=["s5cmd", "rclone"])
def test_a_peer_copies_a_prefix_unmodified(standin, programs, peer):
    programs(peer.name.partition(",")[0])
    standin.generate(SOURCE, 20)
    standin.seed(SOURCE, {"large+é.bam": 200 * 2**20})
    (run,) = race(ONCE, standin, [peer])
    assert run.problem == ""
    assert run.copies >= 21


def test_a_tool_that_exits_0_without_copying_gets_no_figure(standin):
    standin.generate(SOURCE, 3)
    runs = race(ONCE, standin, [tools.Tool("outhaul", lambda *_: ["true"])])
    assert runs[0].problem.startswith("3 missing")
    assert speedup(runs, must=1).verdict == "no result"


def raced(name, peer_s, problem=""):
    runs = [
        Run("outhaul", 2, 1, 50, "", problem),
        Run("s5cmd, 256 workers", peer_s, 1, 50, ""),
        Run("rclone", 99, 1, 50, ""),
    ]
    return {name: Result(f"{name} <files>", runs, [speedup(runs, must=2.5), Check("peak MB", 50, 40)])}


def test_writing_one_row_keeps_the_others_and_the_prose(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Prose.\n")
    for name, peer_s in (("small", 2), ("huge", 4), ("small", 9)):
        report.write(raced(name, peer_s), ["small", "huge"], page)
    lines = page.read_text().splitlines()
    assert lines[0] == "Prose."
    assert [line for line in lines if "<files>" in line] == [
        "| small | small <files> | 2 | s5cmd | 9 | 4.50 |",
        "| huge | huge <files> | 2 | s5cmd | 4 | 2.00 |",
        "| small | small <files> | peak MB | 50 |",
        "| huge | huge <files> | peak MB | 50 |",
    ]
    assert "4.50× s5cmd" in page.with_suffix(".svg").read_text()


def test_an_incomplete_run_takes_its_rows_speed_off_the_page(tmp_path):
    page = tmp_path / "performance.md"
    report.write(raced("small", 9), ["small"], page)
    report.write(raced("small", 9, problem="3 missing"), ["small"], page)
    assert "s5cmd" not in page.read_text() + page.with_suffix(".svg").read_text()


def test_the_terminal_gets_the_verdicts_and_every_run():
    printed = report.tables(raced("small", 4))
    assert "| 2 | ≥ 2.5 |  | missed |" in printed
    assert "| small | rclone | 99 | 1 | 50 | complete |" in printed
