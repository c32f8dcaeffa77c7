import pytest

from benchmarks import report, tools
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


def test_writing_one_row_keeps_the_others_and_the_prose(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Prose.\n")
    for name, ratio in (("small", 1.0), ("huge", 2.0), ("small", 4.5)):
        result = Result(f"{name} <files>", [], [Check("speed, times s5cmd's", ratio, 2.5, 4)])
        report.write({name: result}, ["small", "huge"], page)
    lines = page.read_text().splitlines()
    assert lines[0] == "Prose."
    assert [line.split(" | ")[3::3] for line in lines if "<files>" in line] == [
        ["4.5", "aim met |"],
        ["2", "missed |"],
    ]
    assert "4.5× s5cmd" in page.with_suffix(".svg").read_text()
