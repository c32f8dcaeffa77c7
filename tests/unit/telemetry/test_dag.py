import json

import pytest

from outhaul_core.errors import RequestError
from outhaul_core.trace import PublishedFile
from outhaul_telemetry.dag import why
from outhaul_telemetry.dag.formats import to_dot, to_json, to_mermaid
from outhaul_telemetry.dag.graph import build_graph
from tests.support.made_up_runs import digits, made, task


def links(graph):
    labels = {node.id: node.label for node in graph.nodes}
    return {(labels[edge.source], labels[edge.target], edge.files) for edge in graph.edges}


def test_a_copy_is_linked_by_its_source_folder_or_by_the_task_it_names():
    files = [
        PublishedFile(made(2), "s3://r/a", 1, 7),
        PublishedFile("s3://x/b", "s3://r/b", 1, 7, "00/000001"),
    ]
    assert links(build_graph([task(1, "A", "s3://in/ref"), task(2, "B", 1)], files)) == {
        ("ref", "[00/000001] A", 1),
        ("[00/000001] A", "[00/000002] B", 1),
        ("[00/000001] A", "copy job 7", 1),
        ("[00/000002] B", "copy job 7", 1),
        ("copy job 7", "s3://r/a", 1),
        ("copy job 7", "s3://r/b", 1),
    }


def test_a_large_run_is_folded_and_says_so():
    tasks = [task(n, f"{'AB'[n % 2]} ({n})", n - 1 if n else "s3://in/ref") for n in range(200)]
    files = (PublishedFile(made(n % 200), f"s3://r/out/{n}/f", 1, n // 100) for n in range(5000))
    graph = build_graph(tasks, files)
    assert {
        ("A (100 tasks)", "50 copy jobs", 2500),
        ("50 copy jobs", "s3://r/out/ (5,000 files)", 5000),
    } < links(graph)
    assert len(graph.nodes) == 5
    assert all("Folded" in render(graph) for render in (to_mermaid, to_dot, to_json))


def test_names_stay_text():
    name = '<script>"]; %%{x}%% `a`\\N&lt;\n'
    graph = build_graph([task(1, name)], [PublishedFile(made(1, name), f"s3://r/{name}", 1, 1)])
    assert not {"<", "`", "%", "&", "\\"} & set(to_mermaid(graph))
    assert r'<script>\"]; %%{x}%% `a`\\N&amp;lt;\\n"' in to_dot(graph)
    assert json.loads(to_json(graph))["nodes"][0]["label"].endswith(name)


def walk(url, files, tasks):
    return why.why(
        url, {file.target: file for file in files}.get, {each.meta.hash: each for each in tasks}.get
    )


def test_why_crosses_runs():
    files = [PublishedFile(made(2), "s3://r/a", 1, 7), PublishedFile(made(1), "s3://r/old", 1, 3)]
    root = walk("s3://r/a", files, [task(1, "A", "s3://in/ref"), task(2, "B", "s3://r/old", 9)])
    assert why.to_text(root).splitlines() == [
        f"s3://r/a, copied by job 7 from {made(2)}",
        "└─ a.bam, made by task [00/000002] B",
        f"   ├─ s3://r/old, copied by job 3 from {made(1)}",
        "   │  └─ a.bam, made by task [00/000001] A",
        "   │     └─ input s3://in/ref",
        "   └─ a.bam, made by task [00/000009] (not ingested)",
    ]
    assert json.loads(why.to_json(root))["origins"][0]["ref"] == digits(2)
    with pytest.raises(RequestError, match="no run"):
        walk("s3://r/none", files, [])


def test_why_survives_cycles_diamonds_and_long_chains():
    circle = [PublishedFile("s3://r/a", "s3://r/b"), PublishedFile("s3://r/b", "s3://r/a")]
    assert walk("s3://r/a", circle, []).origins[0].origins[0].repeated
    root = walk(
        "s3://r/a",
        [PublishedFile(made(300), "s3://r/a")],
        [task(n, "T", n - 1, n - 1) for n in range(1, 301)],
    )
    assert len(why.to_text(root).splitlines()) == 2 * why.MAX_DEPTH
    assert '"truncated": true' in why.to_json(root)
