import csv
import gzip
import io
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul_core.errors import RequestError, warnings_to
from outhaul_core.trace import TraceRecord
from outhaul_telemetry.nextflow.tracefile.cells import parse_feature
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS
from outhaul_telemetry.nextflow.tracefile.reading import TraceParser, read_trace
from outhaul_telemetry.nextflow.tracefile.writing import write_jsonl, write_trace

FIELDS = ["task_id", "hash", "name", "status", "exit", "submit", "realtime", "%cpu", "peak_rss"]
RECORDS = [
    TraceRecord(
        task_id=1,
        hash="9c/41d07b",
        name="ALIGN (é1, lane 2)",
        status="COMPLETED",
        exit=0,
        submit=1772446530250,
        realtime=91000,
        pcpu=97.5,
        peak_rss=5767168,
    ),
    TraceRecord(task_id=2, hash="2e/88a0c1", name="QC:INDEX", status="FAILED", submit=1772446531000),
]
SCRIPT = '\n    "$BIN" a,b \\\n\t--x\t1 "open\n\n# note\n1\t2\n    '


@pytest.fixture(autouse=True)
def utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def written(records, fields=FIELDS, raw=True, write=write_trace):
    listed = ",".join(fields) if isinstance(fields, list) else fields
    write(records, out := io.StringIO(), listed, *([raw] if write is write_trace else []))
    return out.getvalue()


def read(content, warnings=None):
    data = content if isinstance(content, bytes) else content.encode()
    with warnings_to(([] if warnings is None else warnings).append):
        return list(read_trace(io.BytesIO(data), "t.txt"))


def resaved(text, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(line.split("\t") for line in text.splitlines())
    return out.getvalue()


@pytest.mark.parametrize(
    ("field", "value", "human"),
    [
        ("realtime", 0, "0ms"),
        ("realtime", 1250, "1.3s"),
        ("duration", 3601000, "1h 1s"),
        ("rss", 0, "0"),
        ("rss", 1280, "1.2 KB"),
        ("%cpu", 12.25, "12.3%"),
        ("%mem", 0.0, "0.0%"),
        ("submit", 1772446530050, "2026-03-02 10:15:30.050"),
        ("submit", 0, "-"),
        ("exit", 2147483647, "-"),
        ("exit", 0, "0"),
        ("tag", "", "-"),
        ("module", ["a", "b"], "[a, b]"),
        ("env", "A=1\nAWS_KEY=k\nmy_token=t", "A=1\nAWS_KEY=[secure]\nmy_token=[secure]"),
    ],
)
def test_cells_are_written_as_nextflow_writes_them(field, value, human):
    assert written([TraceRecord(**{field: value})], [field], raw=False) == f"{field}\n{human}\n"


def test_unknown_and_transient_fields_are_refused_before_anything_is_written():
    assert len(COLUMNS) == 44
    with pytest.raises(RequestError, match="did you mean peak_rss"):
        write_trace(RECORDS, out := io.StringIO(), "hash,peakRss")
    with pytest.raises(RequestError, match="never a column"):
        write_trace(RECORDS, out, "gpuMetrics")
    assert not out.getvalue()


def test_json_lines_always_carry_the_transient_fields():
    record = TraceRecord(pcpu=1.5, num_spot_interruptions=0, features={"n": 3})
    row = {"%cpu": 1.5, "gpuMetrics": None, "numSpotInterruptions": 0, "features": {"n": 3}}
    assert json.loads(written([record], "%cpu", write=write_jsonl)) == row
    assert TraceRecord(**json.loads(written([record], None, write=write_jsonl))) == record


def test_every_real_trace_is_read_whole_and_written_back(shared_data):
    paths = sorted([*shared_data.glob("traces/*.txt"), *shared_data.glob("tesseract/*.txt")])
    assert len(paths) >= 10
    for path in paths:
        text, warnings = path.read_text(), []
        records = read(text, warnings)
        assert (len(records), warnings) == (text.count("\n") - 1, [])
        columns = [name for name in text.partition("\n")[0].split("\t") if name in COLUMNS]
        if ".raw." in path.name:
            assert written(records, columns) == text
        elif ".human." in path.name:
            assert written(records, columns, raw=False).splitlines() == text.splitlines()
        elif columns:
            assert all(record.features for record in records[:50])
            assert read(written(records[:50], columns)) == [
                record.model_copy(update={"features": None}) for record in records[:50]
            ]


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.replace("\t", ","),
        lambda text: text.replace("\t", " | "),
        lambda text: text.replace("\t", "::"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: resaved(text),
        lambda text: resaved(text, quoting=csv.QUOTE_ALL),
        lambda text: resaved(text.replace("97.5", "97,5").replace("5.5 MB", "5,5 MB"), delimiter=";"),
        lambda text: text.replace("5767168", "5,767,168").replace("91000", "91,000"),
        lambda text: text.replace("\t-", "\t").replace("5767168", "5767168.0"),
        lambda text: text.replace("\t-", "\tNA").replace("%cpu", "X.cpu").replace("task_id", "Task ID"),
        lambda text: "sep=\t\nThe name and status of each task\n\n" + text + "\t\t\n\n",
        lambda text: f"```\n{text}Total\t\t\n```\n".replace(" (", "\xa0("),
        lambda text: "\t" + text.replace("\n", "\n0\t", 2),
        lambda text: text.replace("\n2\t", "\n" + text.partition("\n")[0] + "\n2\t"),
    ],
)
def test_a_resaved_trace_gives_the_same_records(save, raw):
    assert read(save(written(RECORDS, raw=raw))) == RECORDS


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "fields",
    [
        "hash,script,status",
        "hash,status,script",
        "script,hash,status",
        "hash,script,env,exit",
        "hash,env,exit,script",
    ],
)
def test_scripts_keep_their_lines_tabs_and_quotes(fields, separator):
    values = {"hash": "9c/41d07b", "status": "FAILED", "exit": 1, "script": SCRIPT, "env": "A=1\nB=x y\n"}
    names = fields.split(",")
    records = [TraceRecord(**{name: values[name] for name in names})] * 3
    rows = [names, *[[str(values[name]) for name in names]] * 3]
    assert read("".join(separator.join(row) + "\n" for row in rows)) == records
    csv.writer(out := io.StringIO(), delimiter=separator).writerows(rows)
    assert read(out.getvalue()) == records


@settings(max_examples=60)
@given(
    st.lists(st.text('ab\t\n ,"#', max_size=30).map("x{}x".format), min_size=1, max_size=3),
    st.integers(1, 40),
)
def test_a_growing_file_gives_the_same_rows_wherever_it_is_cut(scripts, step):
    records = [RECORDS[0].model_copy(update={"script": script}) for script in scripts]
    data = written(records, [*FIELDS[:4], "script", *FIELDS[4:]])
    parser = TraceParser("t")
    assert [row for at in range(0, len(data), step) for row in parser.feed(data[at : at + step])] == records
    assert list(parser.close()) == []


def test_a_row_may_have_four_mebi_characters():
    script = "x" * (4 << 20)
    assert read(f'hash,script,exit\n9c/41d07b,"{script[20:]}",0\n')[0].script == script[20:]
    with pytest.raises(RequestError, match="over 4,194,304 characters"):
        read(f'hash,script,exit\n9c/41d07b,"{script}",0\n')


def test_half_a_row_waits_and_a_bad_row_can_be_passed_over():
    parser = TraceParser("t")
    assert list(parser.feed("task_id\trss\n1\t12")) == []
    rows = parser.feed("34\n2\tbad\n3\t5\n")
    assert next(rows).rss == 1234
    with pytest.raises(RequestError, match="line 3"):
        next(rows)
    assert [row.task_id for row in parser.feed("")] == [3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("source,target\na,b\n", "no header"),
        ("PK\x03\x04", "spreadsheet"),
        ("task_id\ttag\n1\t東京、\n".encode("cp932"), "holds bytes of an unknown encoding"),
        ("task_id\trss\trss\n", "two columns"),
        ("task_id\trss\tvmem\n1\t2\n", "line 2, has 2 cells"),
        ("task_id\trss\n1\t1.234\n", "decimal mark or a thousands mark"),
        ("task_id\trss\n1\t1e999\n", "too large"),
        ("task_id\tsubmit\n1\t03/02/2026 10:15\n", "day or the month"),
        ("task_id\tsubmit\n1\t46083.4274\n", "not a whole number"),
        ("task_id\t%cpu\trss\n1\t0.975\t5 MB\n", "percent or a fraction"),
        ("task_id,tag,cpu_model\n1,a,b,c\n", "several ways"),
        ("name\tscript\nA\techo\n", "where one script ends"),
        ("hash\trss\tscript\n9c/41d07b\t1\ta\n2e/88a0c1\t?\tb\n", "line 3"),
        ("hash\tscript\texit\n9c/41d07b\ta\nb\n2e/88a0c1\tc\t0\n", "line 2"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(content, message):
    with pytest.raises(RequestError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("cell", "submit", "warning"),
    [
        ("1.77245E+12", 1772450000000, "last digits"),
        ("15:30.2", None, "whose date"),
        ("3/22/2026 10:15 PM", 1774217700000, "whose seconds"),
        ("02.03.2026 10:15", 1772446500000, "whose seconds"),
    ],
)
def test_what_a_spreadsheet_dropped_is_said_once(cell, submit, warning):
    records = read(f"task_id\tsubmit\n1\t{cell}\n2\t{cell}\n", warnings := [])
    assert [record.submit for record in records] == [submit] * 2
    assert len(warnings) == 1 and warning in warnings[0]


def test_a_row_that_the_file_ends_inside_is_left_out_with_a_warning():
    assert read(written(RECORDS)[:-25], warnings := []) == RECORDS[:1]
    assert "left out" in warnings[0]


def test_extra_columns_become_features():
    (record,) = read("task_id\ttag\tn\tsize\tid\tgap\n1\tNA\t12\t2.5e+09\t007\t\n")
    assert (record.tag, record.features) == ("NA", {"n": 12, "size": 2.5e9, "id": "007"})
    assert [parse_feature(text) for text in ("1_000", "inf", "1e999", "-3")] == ["1_000", "inf", "1e999", -3]
