import hashlib
import json

import pytest

from outhaul_core.errors import RequestError
from outhaul_core.storage.store import Connection
from outhaul_core.trace import Task, TaskInput, TaskMeta, TaskOutput, TraceRecord, folder_of
from outhaul_telemetry.nextflow import task_folder
from outhaul_telemetry.nextflow.command_run import parse_command_run, staged_inputs
from outhaul_telemetry.nextflow.command_trace import job_folder_files, parse_command_trace, parse_features
from outhaul_telemetry.nextflow.folders import FileInfo
from outhaul_telemetry.nextflow.ingest import ingest
from outhaul_telemetry.nextflow.lineage import LineageStore
from outhaul_telemetry.nextflow.outputs import OutputRules
from outhaul_telemetry.nextflow.task_folder import TaskFolderReader

INDEX, ALIGN, RUN = "1a" * 16, "2b" * 16, "3c" * 16
TRACE = "task_id\thash\tname\tstatus\tpeak_rss\n7\t2b/2b2b2b\tALIGN (it's)\tFAILED\t3.2 MB\n"


def launcher(name="ALIGN (it's)", outputs=("*.bam", "qc"), staging=""):
    declared = "".join(f"### - '{pattern}'\n" for pattern in outputs)
    return (
        f"### ---\n### name: '{name}'\n{'### outputs:' if outputs else '###'}\n{declared}### ...\n"
        f"nxf_stage() {{\n    true\n{staging}\n}}\n\nnxf_unstage() {{\n    cp -fRL a.bam /elsewhere\n}}\n"
    )


def align_files(work):
    return {
        ".command.run": launcher(
            staging=f"ln -s {folder_of(work, INDEX)}/ref.bam ref.bam\nln -s /in/r.fq r.fq"
        ),
        ".command.trace": "nextflow.trace/v2\n%cpu=1234\npeak_rss=3300\nrss=\nvmem=x\nnew=1\n",
        ".command.log": "#TRACE n=1\n#TRACE kind=a=b\n#TRACE broken\n",
        ".command.out": "",
        ".command.err": "  #TRACE n = 2.5\n",
        ".fusion/trace.json": '{"gpu": {"pct": 9}, "proc": {"realtime": 40, "pct_cpu": 1}}',
        "a?#.bam": "12345",
        "ref.bam": "a staged input",
        "scratch.tmp": "undeclared",
        "qc/x/1.html": "12",
        "qc/.2": "3",
    }


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def trace(tmp_path):
    return put(tmp_path, {"trace.txt": TRACE}) / "trace.txt"


@pytest.fixture
def align(tmp_path):
    return put(tmp_path / "work/2b" / ALIGN[2:], align_files(f"{tmp_path}/work"))


@pytest.mark.parametrize("where", ["local", "s3"])
def test_a_folder_adds_measurements_features_inputs_and_outputs(where, request, trace, tmp_path):
    work, connection = f"{tmp_path}/work", None
    if where == "s3":
        moto = request.getfixturevalue("point_at")(request.getfixturevalue("moto"))
        work, connection = f"s3://{(bucket := moto.bucket())}/work", Connection(endpoint_url=moto.url)
        for name, content in {**align_files(work), "": "", "qc/": ""}.items():
            moto.client.put_object(Bucket=bucket, Key=f"work/2b/{ALIGN[2:]}/{name}", Body=content)
    else:
        request.getfixturevalue("align")
    options = {"work_dir": work, "connection": connection}

    (task,) = ingest(trace, fusion=True, write_meta=True, **options)

    record, folder = task.record, folder_of(work, ALIGN)
    assert (record.process, record.workdir, record.gpu_metrics) == ("ALIGN", folder, {"pct": 9})
    assert (record.pcpu, record.peak_rss, record.realtime, record.vmem) == (123.4, 3300 * 1024, 40, None)
    assert record.features == {"n": 2.5, "kind": "a=b"}
    assert [(each.name, each.predecessor) for each in task.meta.inputs] == [
        ("ref.bam", INDEX),
        ("r.fq", None),
    ]
    assert task.meta.outputs == [
        TaskOutput(
            name="a?#.bam", path=f"{folder}/a?#.bam", size=5, checksum=hashlib.md5(b"12345").hexdigest()
        ),
        TaskOutput(name="qc", path=f"{folder}/qc", size=3),
    ]
    assert TaskFolderReader(work, connection).read(folder).stored_meta == task.meta
    (plain,) = ingest(trace, **options)
    assert (plain.record.gpu_metrics, plain.record.realtime) == (None, None)


@pytest.mark.parametrize(
    "name", [".command.run", ".command.trace", ".fusion/trace.json", ".command.meta.json"]
)
def test_a_broken_file_costs_only_its_own_detail(name, trace, align, warnings):
    (align / name).write_bytes(b"\xff{\0")
    (task,) = ingest(trace, work_dir=str(align.parent.parent), fusion=True)
    assert task.record.features["n"] == 2.5
    assert (task.meta is None) == (name == ".command.run")
    assert (task.record.pcpu != 123.4) == (name == ".command.trace")
    assert (task.record.gpu_metrics is None) == (name == ".fusion/trace.json")


def test_missing_folders_keep_their_rows_and_warn_a_few_times(tmp_path, warnings):
    put(tmp_path, {"t.txt": "task_id\thash\n" + "".join(f"{n}\taa/{n:06}\n" for n in range(200))})
    tasks = ingest(tmp_path / "t.txt", work_dir=str(tmp_path))
    assert [task.record.task_id for task in tasks] == list(range(200))
    assert len(warnings) == 6 and "195 more" in warnings[-1]
    with pytest.raises(RequestError, match="work directory"):
        list(ingest(tmp_path / "t.txt", work_dir=f"{tmp_path}/typo"))


def test_no_outputs_is_not_the_same_as_unreadable(align):
    def read(text):
        return TaskFolderReader().read(str(put(align, {".command.run": text})))

    assert (folder := read(launcher(outputs=()))).outputs == [] and not folder.problems
    assert (folder := read(launcher()[:-70])).outputs is None and folder.problems
    assert (folder := read(launcher(staging="bash /w/.command.stage"))).outputs is None and folder.problems
    put(align, {".command.stage": "ln -s /in/ref.bam ref.bam\n"})
    assert [each.name for each in read(launcher(staging="bash /w/.command.stage")).staged_inputs] == [
        "ref.bam"
    ]
    assert TaskFolderReader().read(f"{align}x").outputs is None
    old = read("# NEXTFLOW TASK: OLD (1)\nnxf_stage() {\n    ln -s /in/ref.bam ref.bam\n}\n")
    assert (old.name, old.declared_outputs) == ("OLD (1)", None)
    assert [output.name for output in old.outputs] == ["a?#.bam", "qc", "scratch.tmp"]


def test_links_are_followed_but_not_round_in_circles(align):
    (align / "qc/loop").symlink_to(align / "qc")
    (align / "b.bam").symlink_to(align / "a?#.bam")
    (align / "gone.bam").symlink_to(align / "nowhere")
    sizes = {output.name: output.size for output in TaskFolderReader().read(str(align)).outputs}
    assert sizes == {"a?#.bam": 5, "b.bam": 5, "gone.bam": None, "qc": 3}


def test_an_ambiguous_short_hash_is_settled_by_name_or_refused(align):
    put(align.with_name(align.name[:6] + "0" * 24), {".command.run": launcher("OTHER")})
    reader = TaskFolderReader(str(align.parent.parent))
    assert reader.locate(TraceRecord(hash="2b/2b2b2b", name="ALIGN (it's)")) == str(align)
    with pytest.raises(RequestError, match="several folders"):
        reader.locate(TraceRecord(hash="2b/2b2b2b"))


def test_a_huge_log_is_read_at_its_ends(align, monkeypatch):
    monkeypatch.setattr(task_folder, "LOG_END_BYTES", 20)
    put(align, {".command.log": "#TRACE a=1\n#TRACE b=123456\n" + "x\n" * 99 + "#TRACE z=9\n"})
    folder = TaskFolderReader().read(str(align))
    assert folder.features == {"a": 1, "z": 9, "n": 2.5} and "near its ends" in folder.problems[0]
    assert parse_features(b"+ echo '#TRACE a=1'\n#TRACEBACK a=2\n#TRACE b=x\r\n") == {"b": "x"}


@pytest.mark.parametrize(
    ("line", "name", "path"),
    [
        (r"ln -sfn /in/a\ \(1\).fq a\ \(1\).fq", "a (1).fq", "/in/a (1).fq"),
        ("mkdir -p d && ln -s /fusion/s3/b/k d/k", "d/k", "s3://b/k"),
        ("ln -s ../../x/k k", "k", "gs://b/w/x/k"),
        ("cp -fRL /in/k k", "k", "/in/k"),
        ("ln /mnt/disks/data/k k", "k", "gs://data/k"),
        ("nxf_s3_download s3://b/k k || true", "k", "s3://b/k"),
        (r'downloads+=("nxf_cp_retry nxf_s3_download s3://b/a\ b a\ b")', "a b", "s3://b/a b"),
        ("""downloads+=("nxf_az_download 'https://x.blob.core.windows.net/c/k?sig=s' k")""", "k", "az://c/k"),
        (
            f"ln -s gs://b/w/stage-{'0' * 36}/1a/{INDEX[2:]}/k k",
            "k",
            f"gs://b/w/stage-{'0' * 36}/1a/{INDEX[2:]}/k",
        ),
        (f"ln -s gs://b/w/tmp/1a/{INDEX[2:]}/k k", "k", f"gs://b/w/tmp/1a/{INDEX[2:]}/k"),
    ],
)
def test_every_form_of_staging_is_read(line, name, path):
    staging = f'rm -f {name}\ndownloads+=("nxf_s3_download s3://b/.command.sh .command.sh")\n    {line}'
    inputs = staged_inputs(parse_command_run(launcher(staging=staging)).staging, folder_of("gs://b/w", ALIGN))
    assert inputs == [TaskInput(name=name, path=path)]


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["*"], ["a.txt", "d", "ins", "x[1]"]),
        ([".*"], [".command.log", ".hidden"]),
        (["**"], ["a.txt", "d/b.txt", "x[1]"]),
        (["./d/", "d/*.txt"], ["d"]),
        (["**/*.txt", "in.txt"], ["d/b.txt", "in.txt"]),
        (["x[1]", ".hidden", ".command.log", "{a"], [".command.log", ".hidden", "x[1]"]),
    ],
)
def test_outputs_follow_nextflows_rules(patterns, names):
    files = [
        "a.txt",
        ".hidden",
        ".command.log",
        "d/b.txt",
        "d/.fusion.symlinks",
        "in.txt",
        "ins/c.txt",
        "x[1]",
    ]
    entries = dict.fromkeys(files, FileInfo(1)) | dict.fromkeys(["d", "ins"], FileInfo(0, True))
    rules = OutputRules(patterns, staged=["in.txt", "ins/c.txt"])
    assert [output.name for output in rules.select(entries)] == names


def test_a_real_command_trace_is_read_and_a_job_folder_writes_it_back(shared_data):
    content = (shared_data / "traces/command.trace").read_bytes()
    record = TraceRecord(**parse_command_trace(content))
    assert (record.pcpu, record.peak_rss, record.realtime) == (311.9, 3312 * 1024, 367)
    files = job_folder_files(Task(record=record, meta=TaskMeta(hash=ALIGN)))
    assert files[f"2b/{ALIGN[2:]}/.command.trace"] == content


def test_a_job_folder_reads_as_a_task_folder(tmp_path):
    meta = TaskMeta(hash=ALIGN, inputs=[TaskInput(name="a", path="s3://w/a", predecessor=INDEX)])
    put(tmp_path, job_folder_files(Task(record=TraceRecord(pcpu=12.5, rss=2048), meta=meta)))
    folder = TaskFolderReader().read(folder_of(str(tmp_path), ALIGN))
    assert (folder.meta, folder.measured, folder.problems) == (meta, {"pcpu": 12.5, "rss": 2048}, [])


def lineage(nested):
    def task(key, name, inputs, output):
        file = {"path": f"{folder_of('s3://w', key)}/{output}", "size": 4, "checksum": {"value": "f" * 32}}
        made = [{"type": "val", "value": "x"}, {"type": "path", "value": f"lid://{key}/{output}"}]
        return {
            key: ("TaskRun", {"name": name, "input": [{"type": "path", "value": inputs}]}),
            f"{key}/{output}": ("FileOutput", {**file, "source": f"lid://{key}"}),
            f"{key}#output": ("TaskOutput", {"output": made, "createdAt": "2026-03-02T11:15:30.25+01:00"}),
        }

    records = {
        RUN: ("WorkflowRun", {}),
        f"{RUN}/b/a.bam": (
            "FileOutput",
            {"path": "s3://r/b/a.bam", "source": f"lid://{ALIGN}/a.bam", "size": 4},
        ),
        f"{RUN}/index.csv": ("FileOutput", {"path": "s3://r/index.csv", "source": f"lid://{RUN}"}),
        "4d" * 16: ("NewKind", {}),
        **task(INDEX, "INDEX", [{"path": "file:///in/ref.fa"}], "idx"),
        **task(ALIGN, "ALIGN (s1)", [f"lid://{INDEX}/idx/part.1"], "a.bam"),
    }
    return {
        f"{key}/.data.json": json.dumps({"kind": kind, **({"spec": spec} if nested else spec)})
        for key, (kind, spec) in records.items()
    }


@pytest.mark.parametrize("nested", [True, False])
def test_a_lineage_store_gives_tasks_with_their_inputs_and_outputs(nested, tmp_path):
    index, align = ingest(put(tmp_path, lineage(nested)))
    assert index.meta.inputs == [TaskInput(name="ref.fa", path="/in/ref.fa")]
    part = f"{folder_of('s3://w', INDEX)}/idx/part.1"
    assert align.meta.inputs == [TaskInput(name="part.1", path=part, predecessor=INDEX)]
    bam = f"{align.record.workdir}/a.bam"
    assert align.meta.outputs == [TaskOutput(name="a.bam", path=bam, size=4, checksum="f" * 32)]
    assert (align.record.process, align.record.complete) == ("ALIGN", 1772446530250)


def test_a_lineage_store_on_s3_is_known_by_its_history_and_costs_a_request_a_record(
    standin, point_at, tmp_path
):
    bucket, records = point_at(standin).bucket(), lineage(nested=True)
    standin.seed(
        bucket, {f"store/{key}": text.encode() for key, text in (records | {".history/1": ""}).items()}
    )
    standin.clear_counts()
    assert list(ingest(f"s3://{bucket}/store")) == list(ingest(put(tmp_path, records)))
    assert standin.count(["ListObjectsV2"]) == 2
    assert standin.count(["GetObject", "HeadObject"]) <= len(records) + 1


def test_a_growing_lineage_store_gives_each_task_once_it_is_whole(tmp_path):
    files, late = lineage(nested=True), f"{ALIGN}/a.bam/.data.json"
    store = LineageStore(str(put(tmp_path, files | {late: "{"})))
    assert [task.meta.hash for task in store.new_tasks(final=False)] == [INDEX]
    assert list(store.unreadable) == [ALIGN]
    put(tmp_path, {late: files[late]})
    assert [task.meta.hash for task in store.new_tasks(final=False)] == [ALIGN]
    assert (list(store.new_tasks()), store.unreadable) == ([], {})
