import csv
import io
import itertools
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul_core.errors import RequestError, warnings_to
from outhaul_core.request import FileOptions, Request
from outhaul_publisher.inputs.manifests.reader import FORMATS, read_manifest

PLAIN = FileOptions()
A, B, TO, X = "s3://w/a", "s3://w/b", "s3://r/to/", "s3://r/x"
TWO = [Request(A, X, FileOptions(storage_class="GLACIER")), Request(B, TO, PLAIN)]
CSV = f"source,target,storage_class\n{A},{X},GLACIER\n{B},,\n"
ROWS = [{"source": A, "target": X, "storageClass": "GLACIER"}, {"source": B, "target": None}]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
YAML = f"- source: {A}\n  target: {X}\n  storage-class: GLACIER\n- {B}\n"


def read(text, name="m", defaults=PLAIN, to=TO, **more):
    data = text if isinstance(text, bytes) else text.encode()
    return list(read_manifest(io.BytesIO(data), name, defaults, to, **more))


SAVED = {
    "plain.csv": CSV,
    "tabs.tsv": CSV.replace(",", "\t"),
    "tabs.csv": CSV.replace(",", "\t"),
    "semicolons.csv": "sep=;\r\n" + CSV.replace(",", ";").replace("\n", "\r\n"),
    "bars.tab": CSV.replace(",", "|"),
    "padded-quotes.csv": CSV.replace(A, f' "{A}"\u00a0').replace("GLACIER", '\t"GLACIER" '),
    "fifty-titles.csv": "Results\n" * 50 + CSV,
    "plain.ndjson": JSONL,
    "mac.csv": CSV.replace("\n", "\r"),
    "unicode-text.txt": CSV.replace(",", "\t").encode("utf-16"),
    "titled.csv": "Results to publish,,\nSource: LIMS export\n,,\n" + CSV + ",,\n\n",
    "padded.csv": CSV.replace(",", "\u00a0 ,  "),
    "spare-columns.csv": CSV.replace("\n", ",,\n"),
    "header-case.csv": CSV.replace("source,target,storage_class", "SOURCE,Destination,Storage Class"),
    "comments.csv": "# source, target and class\n#" + CSV + f"# {A},{X}\n",
    "fenced.csv": f"```csv\n{CSV}```\n",
    "short-row.csv": CSV.replace(",,\n", ""),
    "pandas.csv": f",source,target,storage_class\n0,{A},{X},GLACIER\n1,{B},,\n",
    "r.csv": f'"source","target","storage_class"\n"{A}","{X}","GLACIER"\n"{B}","",NA\n',
    "joined.csv": f"source,target,storage_class\n{A},{X},GLACIER\n\ufefftarget,source\n,{B}\n",
    "own-column.csv": CSV.replace("class", "class,_mode").replace("IER", "IER,move"),
    "compact.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2).encode("utf-8-sig"),
    "wrapped.json": json.dumps({"files": ROWS}, indent=2),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "lines.json": JSONL,
    "plain.jsonl": "\n" + JSONL.replace("null", "NaN") + "\n",
    "array.jsonl": json.dumps(ROWS),
    "plain.yaml": "# results\n" + YAML,
    "wrapped.yml": "files:\n" + YAML,
    "documents.yaml": f"source: {A}\ntarget: >\n  {X}\nstorageClass: GLACIER\n---\nsource: {B}\ntarget: ~\n"
    "---\n",
    "anchors.yaml": f"---\n_cold: &c {{storage_class: GLACIER, target: no}}\nfiles:\n"
    f"- {{<<: *c, source: '{A}', target: '{X}'}}\n- {B}\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_requests_by_name_or_by_content(name):
    assert read(SAVED[name], name) == read(SAVED[name], "standard input") == TWO


@pytest.mark.parametrize("name", ["plain.csv", "wrapped.json", "plain.jsonl", "plain.yaml"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"],
)
def test_every_encoding_is_read_from_a_file_and_from_a_pipe(name, ending, encoding, warnings):
    text = SAVED[name].replace(B, B + "é").replace("\n", ending)
    data = text.encode(encoding)
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    with open(reading, "rb") as pipe:
        piped = list(read_manifest(pipe, "-", PLAIN, TO))
    assert read(data, name) == piped == [TWO[0], Request(B + "é", TO, PLAIN)]


def test_only_the_quoted_one_of_two_like_cells_keeps_its_padding():
    assert read(f'source,target\n"{A} ",{A} \n') == [Request(A + " ", A, PLAIN)]


def test_a_quoted_cell_may_be_as_long_as_a_line():
    assert len(read(f'source,_note\n{A},"{("x" * 999 + chr(10)) * 1048}"\n')) == 1
    with pytest.raises(RequestError, match="line 2: a quote is never closed"):
        read(f'source,_note\n{A},"{("x" * 999 + chr(10)) * 1050}"\n')


def test_a_row_may_have_a_thousand_fields():
    row = {"source": A} | {f"_{number}": "" for number in range(999)}
    assert len(read(json.dumps(row))) == 1
    with pytest.raises(RequestError, match="over 1,000 fields"):
        read(json.dumps(row | {"_": ""}))


def test_a_list_goes_into_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    requests = read(f'# outputs\nsrc\n  {A},1 \n\n"{B} "\nqc/x.html', to="s3://r/to")
    assert [request.source for request in requests] == [
        f"{tmp_path}/src",
        f"{A},1",
        f"{B} ",
        f"{tmp_path}/qc/x.html",
    ]
    assert {request.target for request in requests} == {TO}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_pairs_need_no_header(delimiter):
    assert read(f"{A}{delimiter}{X}\n{B}\n") == [Request(A, X, PLAIN), Request(B, TO, PLAIN)]


def test_a_stated_format_wins_over_the_name():
    assert read(YAML, "m.csv", format="yaml") == TWO
    with pytest.raises(RequestError, match="did you mean yaml"):
        read(YAML, format="yml")


def test_a_relative_target_lies_under_the_folder_if_there_is_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = f"source,target\n{A},bams/s1.bam\n"
    assert read(text)[0].target == TO + "bams/s1.bam"
    assert read(text, to=None)[0].target == f"{tmp_path}/bams/s1.bam"


def test_row_options_override_the_defaults():
    defaults = FileOptions(tags={"a": "1", "b": "1"}, overwrite="deep", acl="private")
    text = f"source,tags,overwrite,optional\n{A},b=2,FALSE,yes\n{B},b = 2,no,1\n{A},,,\n"
    first, second, third = (request.options for request in read(text, defaults=defaults))
    assert first == FileOptions(tags={"a": "1", "b": "2"}, overwrite="false", acl="private", optional=True)
    assert second == first
    assert third is defaults


def test_a_disabled_row_is_left_out_and_a_task_is_known_by_its_hash():
    folder = "s3://w/9c/" + "4" * 30
    assert read(f"source,enabled,task\n{A},false,\n{B},true,{folder}\n") == [
        Request(B, TO, PLAIN, "9c" + "4" * 30)
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"- source: {A}\n  tags: {{v: 1.10, id: 012, land: no, at: 12:30}}\n",
        f'{{"source": "{A}", "tags": {{"v": 1.10, "id": "012", "land": "no", "at": "12:30"}}}}\n',
    ],
)
def test_values_stay_as_they_were_typed(text):
    assert read(text)[0].options.tags == {"v": "1.10", "id": "012", "land": "no", "at": "12:30"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", f"source,tagret\n{A},{X}\n", "line 1: unknown field 'tagret'; did you mean target"),
        ("m.csv", "T\n\nsource,overwirte\n", "line 3: unknown field 'overwirte'; did you mean overwrite"),
        ("m.csv", "source,target_dir\n", "line 1: .*did you mean target"),
        ("m.csv", "source,moed\n", "line 1: .*did you mean mode"),
        ("m.csv", "source,saveAs\n", "line 1: .*put the new name in target"),
        ("m", f"sorce,target\n{A},{X}\n", "line 1: .*did you mean source"),
        ("m.csv", f"sample,bam\ns1,{A}\n", "line 1: there is no source"),
        ("m.csv", "source,target,Target\n", "line 1: target is given twice"),
        ("m.csv", f"source,target,\n{A},1,{X}\n", "line 2: the row has 3 cells, not 2"),
        ("m.csv", f'source,target\n"{A}\n1",\n"{B},\n{A}\n', "line 4: a quote is never closed"),
        ("m.csv", f'source,target\n"{A},\n"{B}",\n', "line 2: text follows a closing quote"),
        ("m.csv", f"source,target\n,{X}\n", "line 2: the source is empty"),
        ("m.csv", f"source,target\n{A},NA\n", "line 2: the target cannot be 'NA'"),
        ("m.csv", f"source,target\n#REF!,{X}\n", "line 2: the source cannot be '#REF!'"),
        ("m.csv", f"source,target\n{A},'{X}'\n", "line 2: .*neither a URL nor a path"),
        ("m.csv", f"source,target\n{A},../x\n", r"line 2: .*'\.\.' segment"),
        ("m.csv", f"_id,source\n#1,{A}\n", "line 2: .*may be a row or a comment"),
        ("m.csv", f"source,mode\n{A},copy\n{B},cp\n", "line 3: mode cannot be 'cp'"),
        ("m.csv", f"source,enabled\n{A},ture\n", "line 2: enabled cannot be 'ture'"),
        ("m", f"{A}\n{B} {X}\n", "line 2: .*more than a source"),
        ("m", f"source target\n{A} {X}\n", "line 1: spaces separate the columns"),
        ("m.json", f'[\n"{A}",\n\n{{"source": "{B}", "mode": "cp"}}]', "line 4: mode cannot be"),
        ("m.json", f'[\n"{A}",\n', "line 3: .*cut short"),
        ("m.json", f'[\n"{A}"\n"{B}"]', "line 3: .*expecting ','"),
        ("m.json", f'{{"files": ["{A}"],\n"mode": "move"}}', "line 1: .*beside"),
        ("m.json", "[" * 100_000, "line 1: values nest over 20 deep"),
        ("m.jsonl", '{"_x": ' + "[" * 20 + "]" * 20 + "}", "line 1: values nest over 20 deep"),
        ("m.jsonl", f'{JSONL}{{"source": "{A}", "source": "{B}"}}', "line 3: 'source' is given twice"),
        ("m.jsonl", f'{{"source": ["{A}"]}}', "line 1: the source cannot be a list"),
        ("m.jsonl", JSONL.replace("\n", " "), "line 1: .*one value on a line"),
        ("m.jsonl", f"{{'source': '{A}'}}", "line 1: .*straight double quotes"),
        ("m.yaml", f"- source: {A}\n  source: {B}\n", "line 2: 'source' is given twice"),
        ("m.yaml", f"- source: {A}\n  pattern: *.bam\n", "line 2: .*quote"),
        ("m.yaml", f"- source: {A}\n\ttarget: {X}\n", "line 2: .*not tabs"),
        ("m.yaml", f"- source: {A}\n  target:\u00a0{X}\n", "line 2: .*no-break space on line 2"),
        ("m.yaml", f"```yaml\n{YAML}```\n", "line 1: .*Markdown fence"),
        ("m.json", f'```json\n["{A}"]\n```\n', "line 1: .*Markdown fence"),
        ("m.yaml", "- !!python/name:os.getcwd ''\n", "line 1: the YAML tag"),
        ("m.yaml", "- &a [*a]\n", "line 1: .*names no anchor"),
        ("m.yaml", "[" * 30 + "]" * 30, "line 1: values nest over 20 deep"),
        ("m.yaml", f"{A}\n{B}\n", "line 1: this is text, not a list"),
        ("m.yaml", f"mode: move\nfiles: ['{A}']\n", "line 1: 'mode' stands beside files"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_is_named_with_its_line(name, text, message):
    with pytest.raises(RequestError, match=f"^{name}, {message}"):
        read(text, name)


def test_a_row_with_nowhere_to_go_is_refused():
    with pytest.raises(RequestError, match=r"line 3: there is no target.*--to"):
        read(CSV, to=None)


def test_an_alias_bomb_is_never_expanded():
    bomb = "_0: &a0 x\n" + "".join(f"_{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert read(f"{bomb}source: {A}\n", "m.yaml") == [Request(A, TO, PLAIN)]
    for field in ("pattern", "task", "target"):
        with pytest.raises(RequestError, match=r"nested|a list"):
            read(f"{bomb}source: {A}\n{field}: *a30\n", "m.yaml")


def test_a_field_that_is_no_option_is_named_once(warnings):
    assert len(read(f'{{"source": "{A}", "sample": 1}}\n{{"sample": 2, "source": "{B}"}}')) == 2
    assert warnings == ["m: ignoring 'sample', which is not a field of a manifest"]


def test_a_receipt_is_published_again_row_for_row(warnings):
    text = f"source,target,status,size,source_etag,target_etag,target_version\n{A},{X},failed,1,e,,\n"
    assert read(text) == [Request(A, X, PLAIN)]
    assert ["is a receipt" in warning for warning in warnings] == [True]


@pytest.mark.parametrize("text", ["", "\n", "# none\n", "source,target\n,\n", "[]", "---\n", "files: []\n"])
def test_an_empty_manifest_is_said(text, warnings):
    assert read(text) == []
    assert warnings == ["m lists no files, so there is nothing to publish"]


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("", "/a", "s3:/x"),
        ("", "a.txt", "x\0"),
        ("", f"{A}\t{X}", "a\tb\tc"),
        ("source,target\n", f"{A},{X}", '"open,'),
        ("", json.dumps({"source": A}), '{"source": '),
        ("", json.dumps({"source": A}), '{"source": "a", "mdoe": "move"}'),
    ],
)
def test_a_pipe_yields_each_line_as_it_arrives_and_outlives_a_bad_one(header, good, bad):
    reading, writing = os.pipe()
    errors = []
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as feed:
        requests = read_manifest(pipe, "-", PLAIN, TO, on_bad_row=errors.append)
        feed.write(f"{header}{good}\n".encode())
        first = next(requests)
        feed.write(f"{bad}\n{good}\n".encode())
        assert next(requests) == first
    assert [error.message[:9] for error in errors] == [f"-, line {3 if header else 2}"]


@pytest.mark.parametrize(("head", "row"), [("source\n", f"{A}\n"), ("", JSONL), ("", YAML)])
def test_rows_come_before_a_large_file_has_been_read(head, row, monkeypatch):
    monkeypatch.setattr("outhaul_core.text.JUDGED_BYTES", 65_536)
    file = io.BytesIO((head + row * 50_000).encode())
    assert len(list(itertools.islice(read_manifest(file, "m", PLAIN, TO), 10))) == 10
    assert file.tell() <= 65_536


@given(st.lists(st.text(' \t\r\n",;#é\\a', max_size=6), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_a_quoted_cell_is_exact(keys, delimiter):
    rows = [[f"s3://w/{key}", f"s3://r/{key}"] for key in keys]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(
        [["source", "target"], *rows]
    )
    assert [[request.source, request.target] for request in read(text.getvalue())] == rows


PIECES = [
    *"\n\r\t ,;\"'#[]{}:-&*!|\\\0é",
    "source",
    "target",
    "tags",
    "files",
    "<<",
    A,
    "\\ud800",
    "- ",
    ": ",
]


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(["", *(text for text in SAVED.values() if isinstance(text, str))]))
    for _ in range(draw(st.integers(1, 6))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(PIECES)) + text[at + draw(st.integers(0, 3)) :]
    return text.encode()


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from([*PIECES, "\ud800", "a=\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "\ud800"]), inner),
    max_leaves=3,
)
ODD_ROWS = st.dictionaries(
    st.sampled_from([*FileOptions.model_fields, "task", "enabled", "target"]), VALUES, max_size=2
)


@settings(max_examples=400)
@given(
    st.binary() | damaged() | ODD_ROWS.map(lambda row: json.dumps({"source": A} | row).encode()),
    st.none() | st.sampled_from(FORMATS),
)
def test_any_bytes_give_requests_or_a_one_line_refusal(data, kind):
    try:
        with warnings_to((warnings := []).append):
            requests = read(data, format=kind)
    except RequestError as error:
        assert str(error).startswith("m")
        assert b"\n" not in str(error).encode()
    else:
        assert requests or warnings or b"enabled" in data
