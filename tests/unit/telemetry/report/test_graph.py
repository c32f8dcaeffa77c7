import random
from itertools import combinations
from xml.etree import ElementTree

import pytest

from outhaul_core.trace import PublishedFile
from outhaul_telemetry.report.drawing import to_svg
from outhaul_telemetry.report.folders import Folder, Routes
from outhaul_telemetry.report.overview import MAX_PROCESSES, Overview
from tests.support.made_up_runs import made, task


def drawn(overview, page_px=1000):
    return ElementTree.fromstring(to_svg(overview, page_px))


def boxes(overview):
    texts = (["".join(text.itertext()) for text in box.iter("text")] for box in drawn(overview).iter("g"))
    return dict(texts)


def links(overview):
    return {(source.name, target.name): files for (source, target), files in overview.links.items()}


def test_a_pipeline_is_folded_by_process_and_by_folders_that_are_alike():
    tasks = [
        task(900, "ALIGN (0)", "s3://in/0/r.fq", status="FAILED"),
        *(task(n, f"ALIGN ({n})", f"s3://in/{n}/r.fq", "s3://ref/g.fa") for n in range(1, 50)),
        task(0, "ALIGN (0)", "s3://in/0/r.fq", status="COMPLETED"),
        task(901, "QC (a)", 1, 2),
        task(902, "QC (b)", 2, status="FAILED"),
    ]
    files = [
        PublishedFile(made(n), f"s3://r/{n}/{kind}/f", 512) for n in range(50) for kind in ("bam", "log")
    ]
    overview = Overview(tasks, iter([*files, PublishedFile(made(901), "s3://r/qc/f")]))
    assert boxes(overview) == {
        "s3://in/*/": "50 files",
        "s3://ref/": "1 file",
        "ALIGN": "50 tasks · 1 retry",
        "QC": "2 tasks · 1 failed",
        "s3://r/*/bam/": "50 files · 25 KB",
        "s3://r/*/log/": "50 files · 25 KB",
        "s3://r/qc/": "1 file",
    }
    assert links(overview) == {
        ("s3://in/*/", "ALIGN"): 50,
        ("s3://ref/", "ALIGN"): 1,
        ("ALIGN", "QC"): 2,
        ("ALIGN", "s3://r/*/bam/"): 50,
        ("ALIGN", "s3://r/*/log/"): 50,
        ("QC", "s3://r/qc/"): 1,
    }
    titles = [title.text for title in drawn(overview).iter("title")]
    assert "QC\n[00/000386] QC (b) failed\n[00/000385] QC (a)" in titles


def test_a_publish_with_no_tasks_links_folder_to_folder():
    names = ["README", *(f"samples/{n}/a.bam" for n in range(99))]
    overview = Overview([], (PublishedFile(f"s3://w/{name}", f"/out/{name}", 1) for name in names))
    assert links(overview) == {("s3://w/", "/out/"): 1, ("s3://w/samples/*/", "/out/samples/*/"): 99}
    assert boxes(overview)["s3://w/samples/*/"] == "99 files · 99 B"
    assert not Overview([], [])


def test_a_process_keeps_as_much_of_its_name_as_tells_it_apart():
    names = "NF:RNA:SORT", "NF:DNA:SORT", "NF:DNA:CALL", "CALL"
    overview = Overview([task(n, name) for n, name in enumerate(names)], [])
    assert list(boxes(overview)) == ["RNA:SORT", "DNA:SORT", "DNA:CALL", "CALL"]


def test_rare_processes_share_a_box():
    overview = Overview([task(n, f"P{n}") for n in range(MAX_PROCESSES + 7)], [])
    assert boxes(overview)["other processes"] == "7 tasks"


@pytest.mark.parametrize("limit", [1, 5])
def test_any_folders_stay_few_and_every_file_is_counted_once(limit):
    rng, routes, seen = random.Random(limit), Routes(limit), []
    for count in range(1, 300):
        segments = rng.choices(["a/", "ab/", "b/", "*/", "/"], k=rng.randrange(5))
        seen.append((Folder.of(rng.choice(["s3://", "gs://", "/", ""]) + "".join(segments) + "f"),))
        routes.add(seen[-1], 3)
        assert len(routes.files) <= limit
        assert (routes.files.total(), routes.size_bytes.total()) == (count, 3 * count)
    assert all(routes.find(route) in routes.files for route in seen)


@pytest.mark.parametrize("seed", range(8))
def test_boxes_never_overlap_and_every_link_is_drawn_whatever_the_cycles(seed):
    rng = random.Random(seed)
    tasks = [task(n, f"P{rng.randrange(12)}", rng.randrange(n or 1), f"s3://in/{n % 3}/f") for n in range(30)]
    overview = Overview(tasks, [PublishedFile(made(n), f"s3://r/{n % 4}/f") for n in range(0, 30, 3)])
    svg = drawn(overview, 400 if seed % 2 else 1000)
    assert len(svg.findall("path")) == len(overview.links)
    rects = [[int(rect.get(name)) for name in ("x", "y", "width")] for rect in svg.iter("rect")]
    assert len(rects) == len(overview.boxes)
    assert all(0 <= x < x + width <= int(svg.get("width")) for x, _, width in rects)
    for (x, y, width), (next_x, next_y, _) in combinations(sorted(rects), 2):
        assert y != next_y or x + width < next_x


def test_names_stay_text():
    name = '<script>"]]>&lt;\n\x1b'
    svg = drawn(Overview([task(1, name, f"/{name}/a")], [PublishedFile(made(1), f"s3://r/{name}/a")]))
    assert {element.tag for element in svg.iter()} == {"svg", "g", "rect", "text", "title", "path"}
    assert "".join(svg.itertext()).count(r'<script>"]]>&lt;\n\x1b') == 7
