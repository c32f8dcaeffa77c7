import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outhaul_core.errors import RequestError
from outhaul_core.text import MAX_LINE_CHARS, read_lines, read_toml, split_lines, spreadsheet_safe

LINES = ["source,target\r\n", "s3://work/café–1.bam,s3://r/\n", "a\x0cb\r", "last"]


class Trickle:
    """A pipe that gives one piece a read."""

    def __init__(self, pieces):
        self.pieces = iter(pieces)

    def read(self, _size):
        return next(self.pieces, b"")

    def seekable(self):
        return False


@pytest.mark.parametrize(
    ("encoding", "mark", "guess"),
    [
        ("utf-8", "", None),
        *[(f"utf-{kind}", "\ufeff", None) for kind in ("8", "16-le", "16-be", "32-le", "32-be")],
        *[(f"utf-{kind}", "", f"UTF-{kind.upper()}") for kind in ("16-le", "16-be", "32-le", "32-be")],
        ("cp1252", "", "Windows-1252"),
    ],
)
@pytest.mark.parametrize("is_piped", [False, True])
def test_every_encoding_gives_the_same_lines_and_a_guess_is_named(encoding, mark, guess, is_piped, warnings):
    data = (mark + "".join(LINES)).encode(encoding)
    file = Trickle([data]) if is_piped else io.BytesIO(data)
    assert list(read_lines(file, "m")) == LINES
    assert [guess in warning for warning in warnings] == ([True] if guess else [])


def test_a_pipe_keeps_the_encoding_that_it_began_with():
    with pytest.raises(RequestError, match=r"line 2: .*unknown encoding"):
        list(read_lines(Trickle(["é\n".encode(), b"caf\xe9\n"]), "m"))


@pytest.mark.parametrize("judged", range(24, 38, 2))
def test_a_long_file_is_judged_by_its_start_wherever_that_ends(judged, monkeypatch):
    monkeypatch.setattr("outhaul_core.text.JUDGED_BYTES", judged)
    assert list(read_lines(io.BytesIO("".join(LINES).encode()), "m")) == LINES
    assert list(read_lines(io.BytesIO("".join(LINES).encode("utf-16")), "m")) == LINES


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ok\n東京、".encode("cp932") + b"x\n", "unknown encoding.*save the file as UTF-8"),
        ("ok\ncut".encode("utf-16")[:-1], "unknown encoding"),
        (b"s3://work/a\0s3://work/b\0", "line 1: it holds a NUL"),
        (b"PK\x03\x04\x14\0", "spreadsheet.*save it as CSV"),
        (b"\x1f\x8b\x08\0", "gzip"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_for_certain_is_refused(data, message, warnings):
    with pytest.raises(RequestError, match=message):
        list(read_lines(io.BytesIO(data), "m"))


@pytest.mark.parametrize(
    "text",
    [
        "é",
        "a\n",
        "aЁж\n",
        '{"source": "aMüller.bam"}\r\n',
        "s3://work/ab/12cd/aβ-actin.bam",
        "@@##\n",
        "样本\n",
        "ÀÉÎÕÜ.txt\n",
        "s3://w/Ã©\n",
        "s3://w/\x01\x1b[0m\x7f\n",
        "s3://w/encoding=cp1252/é\n",
        "s3://w/😀/образец/עברית\n",
    ],
)
def test_valid_utf8_is_read_as_nothing_else(text):
    for data in text.encode(), text.encode("utf-8-sig"):
        assert list(read_lines(io.BytesIO(data), "m")) == [text]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")), st.integers(1, 40))
def test_any_utf8_name_is_read_wherever_a_piece_ends(name, step):
    lines = ["source,target\n", f"s3://work/{name},s3://results/\n"]
    data = b"".join(line.encode() for line in lines[1:])
    pieces = [lines[0].encode(), *(data[at : at + step] for at in range(0, len(data), step))]
    assert list(read_lines(Trickle(pieces), "m")) == lines
    assert list(read_lines(io.BytesIO(data), "m")) == lines[1:]


@pytest.mark.parametrize("text", ["é\r\n", "café", "Müller’s\n", "a,n\n€5,1\n", "/data/run1/µg\n"])
def test_a_few_bytes_of_windows_1252_are_enough(text, warnings):
    assert "".join(read_lines(io.BytesIO(text.encode("cp1252")), "m")) == text
    assert len(warnings) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("before", [65_534, 65_535, 65_536, 500_000])
def test_the_first_accent_may_come_late_or_across_two_reads(encoding, before, warnings):
    text = ("s3://w/a\n" * before)[:before] + "é–\n"
    assert "".join(read_lines(io.BytesIO(text.encode(encoding)), "m")) == text
    assert len(warnings) == (encoding == "cp1252")


def test_an_endless_line_is_refused_at_the_limit(warnings):
    with pytest.raises(RequestError, match="line 1: it is over 1,048,576"):
        list(read_lines(Trickle(itertools.repeat(b"x" * 65536)), "m"))


def test_a_reported_line_keeps_its_place_in_the_count():
    errors = []
    pieces = ["a\n", *["x" * (MAX_LINE_CHARS // 2)] * 5, "x\r", "\nb\0\nc\n"]
    assert list(split_lines(pieces, "m", errors.append)) == ["a\n", "\n", "\n", "c\n"]
    assert [error.message[:9] for error in errors] == ["m, line 2", "m, line 3"]


@given(st.lists(st.text("aé\r\n", max_size=5)))
def test_lines_do_not_depend_on_where_pieces_end(pieces):
    assert list(split_lines(pieces, "m")) == "".join(pieces).splitlines(keepends=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_toml_is_read_however_it_was_saved(tmp_path, encoding, ending, warnings):
    (path := tmp_path / "a.toml").write_bytes(f'[tags]{ending}site = "Zürich"'.encode(encoding))
    assert read_toml(path) == {"tags": {"site": "Zürich"}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mode = “copy”", "line 2: .*curly quotes"),
        (r'base = "C:\data"', "line 2: .*single ones"),
        ("mode\u00a0= 1", "line 2: .*no-break"),
        ("mode = copy", "line 2: .*text in quotes"),
        ("a = 2", "line 2: .*each key once"),
        ("b = [", "line 2: not valid TOML"),
        ("b = " + "[" * 5000, "nests too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_toml_is_explained(tmp_path, line, message, warnings):
    (path := tmp_path / "a.toml").write_text(f"a = 1\n{line}\n")
    with pytest.raises(RequestError, match=f"a.toml,? {message}"):
        read_toml(path)


def test_a_missing_toml_file_is_named(tmp_path, warnings):
    with pytest.raises(RequestError, match=r"cannot read .*gone\.toml"):
        read_toml(tmp_path / "gone.toml")


def test_only_cells_that_would_be_formulas_are_guarded():
    formulas = ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", " =1", "\r1"]
    assert [spreadsheet_safe(cell) for cell in formulas] == ["'" + cell for cell in formulas]
    plain = ["", "-", "-1.5", "s3://b/=x", "a=b"]
    assert [spreadsheet_safe(cell) for cell in plain] == plain
