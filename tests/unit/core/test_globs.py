import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outhaul_core.errors import RequestError
from outhaul_core.globs import MAX_GLOB_CHARS, compile_glob
from tests.support.fuzz.glob_target import escape_glob


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("*.bam", ["a.bam", ".a.bam"], ["qc/a.bam", "a.BAM", "a.bam.bai"]),
        ("**.bam", ["a.bam", "x/y/a.bam"], ["a.bai"]),
        ("**/*.bam", ["x/a.bam", "x/y/a.bam"], ["a.bam"]),
        ("qc/*", ["qc/a.txt"], ["qc", "qc/x/a.txt"]),
        ("qc/**", ["qc/a.txt", "qc/x/a.txt"], ["qc"]),
        ("qc/", [], ["qc"]),
        ("./a.txt", [], ["a.txt"]),
        ("*.{bam,bai}", ["a.bai"], ["a.cram"]),
        ("*.{bam, bai}", ["a.bam", "a. bai"], ["a.bai"]),
        ("a{,.gz}", ["a", "a.gz"], ["a.g"]),
        ("{*.log,qc/*.html}", ["a.log", "qc/r.html"], ["r.html"]),
        ("s?.txt", ["s1.txt", "s😀.txt"], ["s10.txt", "s/.txt"]),
        ("s[0-9].txt", ["s1.txt"], ["sx.txt"]),
        ("s[!0-9].txt", ["sx.txt"], ["s1.txt", "s/.txt"]),
        ("s[^0].txt", ["s^.txt", "s0.txt"], ["s1.txt"]),
        (r"\*.txt", ["*.txt"], ["a.txt"]),
        ("!*.log", ["!a.log"], ["a.txt"]),
        ("[-a][b-]", ["--", "ab"], ["bb"]),
        (r"[*?\{]", ["*", "?", "\\", "{"], ["a"]),
        ("[.-0]", [".", "0"], ["/"]),
        ("{[,}],x}", [",", "}", "x"], ["[,"]),
        ("a,b}(c)+$", ["a,b}(c)+$"], ["a"]),
        ("*.txt", ["a\nb.txt"], ["a.txt\n"]),
        ("**.txt", ["a\n/b.txt"], ["a.txt\n"]),
    ],
)
def test_a_glob_matches_as_in_java(pattern, matches, misses):
    assert list(filter(compile_glob(pattern), matches + misses)) == matches


@pytest.mark.parametrize(
    "pattern", ["{a,{b,c}}", "{a,b", "[a", "[a/b]", "[z-a]", "a\\", "[]", "[!]", "[a-c-e]"]
)
def test_bad_syntax_is_refused_and_quoted(pattern):
    with pytest.raises(RequestError, match=re.escape(repr(pattern))):
        compile_glob(pattern)


def test_a_glob_past_the_limit_is_refused():
    with pytest.raises(RequestError, match="over 8,192"):
        compile_glob("a" * (MAX_GLOB_CHARS + 1))


@pytest.mark.parametrize("piece", ["*a", "**a", "{a,a}", "{*,a*}"])
def test_patterns_that_would_backtrack_for_ever_get_an_answer(piece):
    matches = compile_glob(piece * 60 + "b")
    assert not matches("a" * 1000)
    assert matches("a" * 60 + "b")


def test_answers_stay_right_once_the_memory_of_moves_is_full():
    matches = compile_glob("*?x")
    assert all(matches(f"{chr(code)}x") and not matches(f"{chr(code)}y") for code in range(256, 12_000))


AS_REGEX = {
    "a": "a",
    "/": "/",
    "*b": "[^/]*b",
    "**a": ".*a",
    "?": "[^/]",
    "[!a]": "[^a/]",
    "{a,b*,}": "(a|b[^/]*|)",
}


@given(
    st.lists(st.sampled_from(sorted(AS_REGEX)), max_size=4), st.lists(st.text("ab/", max_size=6), min_size=5)
)
def test_a_glob_agrees_with_its_regular_expression(pieces, paths):
    expected = re.compile("".join(AS_REGEX[piece] for piece in pieces)).fullmatch
    assert list(filter(compile_glob("".join(pieces)), paths)) == list(filter(expected, paths))


@given(st.text("ab*?[]{},!^-\\/\n") | st.text())
def test_any_text_is_a_glob_or_is_refused_and_matches_itself_when_escaped(text):
    assert compile_glob(escape_glob(text))(text)
    try:
        assert compile_glob(text)(text) in (True, False)
    except RequestError as error:
        assert "\n" not in str(error)
