import csv
import gzip

import pytest

from outhaul_core.errors import RequestError
from outhaul_core.trace import TraceRecord
from outhaul_telemetry.features.joining import join_table
from outhaul_telemetry.features.tables import export_tables, read_table


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        "sample,reads,hours\nbé,1200000,0.5\nc,900,1.25\n",
        "sample\treads\thours\r\nbé\t1200000\t0.5\r\nc\t900\t1.25".encode("utf-16"),
        "sep=;\nsample;reads;hours\nbé;1.200.000;0,5\nc;900;1,25\n",
        'Timings, March\n\nsample, reads, hours\nbé, "1,200,000", .5\n,,\nc, 900, 1.25\n',
        "Timings,,,\n,sample,reads,hours\n0,bé,1.2e6,0.5\n1,c,900.0,1.25\n",
        "```csv\nsample,reads,hours\nbé,1200000,０．５\nc,900,1.25\n```\n",
        "# made by hand\nsample|reads|hours\nbé|1 200 000|0.5\nsample|reads|hours\nc|900|1.25\n",
    ],
)
def test_a_table_with_no_trace_column_reads_the_same_however_it_was_saved(saved, content):
    assert [record.features for record in read_table(saved(content))] == [
        {"sample": "bé", "reads": 1_200_000, "hours": 0.5},
        {"sample": "c", "reads": 900, "hours": 1.25},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "numbers where the header should be"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\n1,2\n1,200,3\n", "line 3: the row has 3 cells, not 2"),
        ("a,b\nx,1,200\ny,1,300\n", "line 2: the row has 3 cells, not 2"),
        ('a,b\nx,"1,200"\n', "'1,200', which could be a decimal or thousands"),
        ("a;b\nx;1.200\n", "'1.200', which could be"),
        ('a,b\n"x,1\ny,2\n', "line 2: a quote is never closed"),
        ('a,"b\nx,1\ny,2\n', "line 1: a quote is never closed"),
        ('a,b\n"x,1\n"y",2\n', "line 2: text follows a closing quote"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(saved, content, message):
    with pytest.raises(RequestError, match=message):
        read_table(saved(content))


@pytest.mark.parametrize(
    ("content", "values", "said"),
    [
        ("a,n\n,(GB)\nx,1\ny,2\n", [1, 2], "only units"),
        ("a,n\nx,1\ny,2\nz,#DIV/0!\n", [1, 2, "#DIV/0!"], "'#DIV/0!' among numbers"),
    ],
)
def test_text_among_numbers_is_pointed_out(saved, content, values, said, warnings):
    assert [record.features["n"] for record in read_table(saved(content))] == values
    assert said in warnings[0]


def test_a_cell_may_hold_quotes_and_line_breaks(saved):
    records = read_table(saved('n\tnote\n1\t5" disk\n2\t"a\nb"\n'))
    assert [record.features["note"] for record in records] == ['5" disk', "a\nb"]


def test_a_total_below_the_rows_is_no_task(saved, warnings):
    assert len(read_table(saved("sample,n\na,1\nb,2\nTotal,3\n"))) == 2
    assert "line 4" in warnings[0]


def test_trace_fields_in_a_plain_table_are_fields_only_where_they_fit(saved):
    (record,) = read_table(saved("Exit,realtime,time,n\n0,1m 30s,1.5,NA\n", "p.SORT.trace.txt"))
    assert record == TraceRecord(process="SORT", exit=0, realtime=90_000, features={"time": 1.5})


def test_a_gzipped_trace_is_read_as_a_trace(saved):
    content = gzip.compress(b"task_id\tname\trealtime\tn\n1\tA (x)\t2s\t7\n")
    (record,) = read_table(saved(content))
    assert (record.realtime, record.features) == (2000, {"n": 7})


def test_a_join_adds_features_and_keeps_a_tasks_own(saved, warnings):
    tasks = [TraceRecord(features={"set": 10.0, "node": "mine"}), TraceRecord(features={"set": "z"})]
    joined = join_table(tasks, saved("set,rows,node\n10,5,theirs\nb,6,theirs\n"), "set")
    assert [task.features for task in joined] == [{"set": 10, "node": "mine", "rows": 5}, {"set": "z"}]
    assert warnings[0].startswith("1 of 2 tasks")


def test_benchmarks_join_by_node_type_then_machine_type_then_host(saved, warnings):
    table = saved("node_type,cpu_flops\nfast,3\nc7i.large,2\nhost1,1\nhost1,1.5\nhost1,9\n")
    tasks = [
        TraceRecord(features={"node_type": "fast"}, machine_type="c7i.large", hostname="host1"),
        TraceRecord(machine_type="c7i.large", hostname="host1"),
        TraceRecord(machine_type="m5.large", hostname="host1"),
    ]
    assert [task.features["cpu_flops"] for task in join_table(tasks, table)] == [
        3,
        2,
        1.5,
    ]
    assert "median" in warnings[0]


@pytest.mark.parametrize(
    ("key", "message"), [("set", "the tasks have 'a', and the table has 'b'"), ("x", "no values")]
)
def test_a_join_that_matches_nothing_is_an_error(saved, key, message):
    with pytest.raises(RequestError, match=message):
        join_table([TraceRecord(features={"set": "a"})], saved("set,n\nb,1\n"), key)


def test_an_export_has_tesseracts_layout_and_reads_back_the_same(shared_data, tmp_path):
    original = shared_data / "tesseract/kinc.similarity_chunk.trace.txt"
    records = read_table(original)
    assert export_tables(records, tmp_path, "kinc") == [str(tmp_path / original.name)]
    assert (tmp_path / original.name).read_text().partition("\n")[0] == original.read_text().partition("\n")[
        0
    ]
    assert read_table(tmp_path / original.name) == records


def test_exported_names_stay_in_their_folder_and_never_collide(tmp_path):
    processes = ["../../up", "A:B", "A/B", "a_b", "x" * 400]
    written = export_tables([TraceRecord(process=name) for name in processes], tmp_path / "out", "../p")
    assert len({path.name.lower() for path in (tmp_path / "out").iterdir()}) == 5
    assert sorted(record.process for path in written for record in read_table(path)) == sorted(processes)


def test_exported_cells_stay_text_and_scripts_stay_out(tmp_path):
    record = TraceRecord(process="P", tag="=1+1", env="KEY=secret", features={"@f": 'a\t"b"\nc', "n": -1.5})
    (path,) = export_tables([record], tmp_path, "p")
    with open(path, newline="") as file:
        (row,) = csv.DictReader(file, delimiter="\t")
    assert {k: v for k, v in row.items() if v} == {
        "process": "P",
        "tag": "'=1+1",
        "'@f": 'a "b" c',
        "n": "-1.5",
    }
