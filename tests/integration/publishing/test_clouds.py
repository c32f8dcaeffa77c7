"""Google's and Azure's stores, end to end, on their emulators."""

import hashlib
import itertools
import random

import pytest

from tests.support.scene import IN_PARTS, MIB, Scene, counts, errors, named, plant, publish, tree

FILES = {"empty": b"", "d/a b+%é.txt": b"text", "big": random.Random(2).randbytes(5 * MIB + 9)}
HEADERS = {"ContentType": "text/x-own", "CacheControl": "no-cache", "Metadata": {"sample": "S1"}}


@pytest.fixture
def folder_on(gcs, azurite, point_at):
    servers = {"gs": point_at(gcs), "az": point_at(azurite)}
    return lambda scheme: f"{scheme}://{servers[scheme].bucket()}/run/"


def done(*arguments, **options):
    result = publish(*arguments, **IN_PARTS | options)
    assert errors(result) == ""
    return result


@pytest.mark.parametrize(("first", "second"), [("gs", "az"), ("az", "gs")])
def test_files_and_headers_survive_moves_within_and_between_clouds(moto, point_at, folder_on, first, second):
    s3 = Scene(point_at(moto))
    s3.put(s3.W, FILES, **HEADERS)
    stops = [s3.W, folder_on(first), folder_on(first), folder_on(second), s3.R]
    for source, target in itertools.pairwise(stops):
        assert [row.status for row in done(source, target, mode="move").receipt()] == ["moved"] * 3
        assert counts(publish(source, "never/", optional=True)) == (0, 1, 0)
    assert s3.read(s3.R) == FILES
    for name in FILES:
        head = s3.client.head_object(**named(s3.R + name))
        assert {key: head[key] for key in HEADERS} == HEADERS


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_skips_overwrites_and_pruning_hold_in_each_cloud(folder_on, tmp_path, scheme):
    work, one, two = plant(tmp_path / "work", FILES | {"old": b"old"}), folder_on(scheme), folder_on(scheme)
    for source, target in (work, one[:-1]), (one, two):
        assert [counts(done(source, target)) for _ in range(2)] == [(4, 0, 0), (0, 4, 0)]
    (work / "old").unlink()
    plant(work, {"d/a b+%é.txt": b"TEXT"})
    result = done(work, two[:-1], overwrite="deep", prune=True)
    assert (counts(result), result.pruned) == ((1, 2, 0), 1)
    done(two + "d", "out/")
    done(two + "big", "out/")
    done(two + "empty", "out/")
    assert tree(tmp_path / "out") == tree(work)


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_a_recipient_checks_a_delivery_by_its_sums_or_its_receipt(folder_on, cli, tmp_path, scheme):
    sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in FILES.items())
    folder = folder_on(scheme)
    plant(tmp_path / "work", FILES | {"SHA256SUMS": sums.encode()})
    done("work/", folder, receipt=folder + "receipt.csv")
    checks = [folder + "SHA256SUMS", "--deep"], [folder + "receipt.csv"]

    assert [cli("verify", "--json", "--from", *each).json["verified"] for each in checks] == [3, 4]
    done(f"{plant(tmp_path / 'wrong', {'d/a b+%é.txt': b'test'})}/", folder)
    for each in checks:
        ran = cli("verify", "--json", "--from", *each)
        problems = [(problem["verdict"], problem["target"]) for problem in ran.json["problems"]]
        assert (ran.code, problems) == (1, [("changed", f"{folder}d/a b+%é.txt")])
