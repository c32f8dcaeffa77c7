"""A run that somebody else recorded, or damaged, can do only what `serve` was allowed."""

import contextlib
import gzip
import json
import sqlite3
from pathlib import Path

import pytest

from outhaul_core.errors import RequestError
from tests.support.scene import named, plant
from tests.support.waiting import until

ROLE = "arn:aws:iam::123456789012:role/admin"
PENDING = (
    "INSERT INTO transfers (run, id, request, source, target, options, status, role, time, size, source_etag,"
    " link, expect) SELECT id, 900, 1, '{source}', '{target}', 1, 'pending', 1, 0, 1, '{etag}', '', '*'"
    " FROM runs"
)
PRUNING = """UPDATE options SET json = '{"prune": true}'"""


@pytest.fixture
def team(team):
    team.secret = f"s3://{team.bucket('secret')}/"
    team.seed(team.secret, {"key": b"s"})
    team.seed(team.W, {"a": b"a"})
    team.allow = [team.W, team.R]
    return team


def forge(team, run, sql="", **settings):
    """As anybody who may write there could."""
    key, path = f"{run}.ledger.gz", Path("forged.sqlite")
    path.write_bytes(gzip.decompress(team.stored(key)))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE runs SET settings = json_patch(settings, ?)", [json.dumps(settings)])
        db.executescript(sql)
    team.put(team.state, {key: gzip.compress(path.read_bytes())})
    return run


def test_no_place_in_a_record_leads_outside_allow_or_to_the_disk(team, tmp_path):
    disk = f"{plant(tmp_path / 'disk', {'key': b's'})}/"
    runs = []
    for outside in team.secret, disk, "disk/", team.W + "../", team.R[:-1] + "-sibling/":
        key = outside + "key"
        changes = [
            f"UPDATE requests SET {column} = '{key}'" for column in ("source", "target", "reach", "link")
        ]
        changes += [
            f"UPDATE requests SET planned = 1, folder = '{outside}'; {PRUNING}",
            PENDING.format(source=key, target=team.R + "stolen", etag=""),
            PENDING.format(source=team.W + "a", target=key, etag=""),
            f"INSERT INTO uploads SELECT id, 900, '{key}', 2, NULL, NULL FROM runs",
            f"INSERT INTO bypassed SELECT id, '{outside}new/', 0, NULL FROM runs",
        ]
        is_main = outside in (team.secret, disk)
        runs += [forge(team, team.detach(), sql) for sql in (changes if is_main else changes[:2])]
        own = {"receipt": key, "marker": key, "sums": outside + "MD5SUMS", "job_dir": outside}
        runs += [forge(team, team.detach(), **{field: own[field]}) for field in own if is_main]
    team.clear_counts()

    team.serve(may_delete=True, allow=team.allow)

    for run in runs:
        error = team.ended(run)["error"]
        assert "serve may not touch" in error or "serve never touches a disk" in error
    team.stop_serving()
    assert set(team.stats().by_operation) <= {
        "PutObject",
        "GetObject",
        "HeadObject",
        "ListObjectsV2",
        "DeleteObjects",
    }
    assert team.count() == team.count(bucket=named(team.state)["Bucket"])
    assert [path.name for path in Path(disk).iterdir()] == ["key"]


def test_with_no_allow_it_still_keeps_off_its_disk(team, tmp_path):
    run = forge(
        team, team.detach(), f"UPDATE requests SET target = '{tmp_path}/out/', reach = '{tmp_path}/out/'"
    )
    team.serve()
    assert "never touches a disk" in team.ended(run)["error"] and not (tmp_path / "out").exists()
    with pytest.raises(RequestError, match="never touches a disk"):
        team.serve(allow=[str(tmp_path)])


def test_a_link_is_not_followed_outside_even_by_workers_that_may(team, broker):
    team.seed(team.W, {"link": f"/fusion/s3/{team.secret[5:]}key".encode(), ".fusion.symlinks": b"link\n"})
    run = team.detach()
    team.serve(allow=team.allow, broker=broker)
    assert team.ended(run)["failed"] == 1 and "may not touch" in team.record(run)["failures"][0]["cause"]
    assert team.keys(team.R) == ["a"] and not team.count(bucket=named(team.secret)["Bucket"])


def test_a_key_that_climbs_out_is_not_given_to_workers_that_may(team, broker):
    team.seed(team.W, {"../../up": b"x"})
    run = team.detach()
    team.serve(allow=team.allow, broker=broker)
    assert team.ended(run)["state"] == "failed"
    assert not [key for key in team.keys(team.results) if ".." in key]


def test_a_record_has_no_say_in_where_serve_connects_or_what_it_starts(team, moto, redis_server, tmp_path):
    theirs = {
        "endpoint_url": moto.url,
        "source_endpoint_url": moto.url,
        "profile": "absent",
        "broker": redis_server.url,
        "workers": 1,
        "engine": "fusion",
        "fusion_mount": str(tmp_path / "mount"),
        "state_url": team.secret,
        "state_dir": str(tmp_path / "theirs"),
        "with_tower": True,
    }
    quiet = forge(team, team.detach(), **theirs)
    elsewhere = forge(team, team.detach(), **theirs, stores=[moto.url, None])
    as_admin = forge(team, team.detach(), role_arn=ROLE)
    connections = redis_server.client.info()["total_connections_received"]
    team.serve(allow=team.allow)
    assert team.ended(quiet)["exit_code"] == 0 and team.compare(team.W, team.R).identical
    assert f"planned against {moto.url}" in team.ended(elsewhere)["error"]
    assert f"may not assume {ROLE}" in team.ended(as_admin)["error"]
    assert redis_server.client.info()["total_connections_received"] == connections
    assert team.keys(team.secret) == ["key"] and not {"mount", "theirs"} & {
        each.name for each in tmp_path.iterdir()
    }


def test_nothing_is_deleted_without_allow_deletes(team):
    team.seed(team.R, {"stale": b"old", "precious": b"keep"}, age_s=60)
    runs = [team.detach(mode="move"), team.detach(prune=True), team.detach(marker=team.R + "precious")]
    runs.append(forge(team, team.detach(mode="move"), "UPDATE options SET moves = 0"))
    team.serve()
    assert all("--allow-deletes" in team.ended(run)["error"] for run in runs)
    assert team.keys(team.W) == ["a"] and team.read(team.R) == {"stale": b"old", "precious": b"keep"}


def test_a_move_that_claims_to_be_copied_still_needs_its_evidence(team):
    etag = team.objects(team.W)["a"].etag
    claim = PENDING.format(source=team.W + "a", target=team.R + "a", etag=etag).replace(
        "'pending'", "'copied'"
    )
    run = forge(team, team.detach(mode="move"), f"{claim}; UPDATE requests SET planned = 1")
    team.serve(may_delete=True)
    assert team.ended(run)["failed"] == 1 and team.keys(team.W) == ["a"]


def test_a_damaged_record_fails_alone(team):
    def spoil(suffix, change):
        key = (run := team.detach()) + suffix
        team.put(team.state, {key: change(team.stored(key))})
        return run

    other = team.detach(team.W, team.R + "other/")
    checkpoints = [
        spoil(".ledger.gz", lambda data: data[: len(data) // 2]),
        spoil(".ledger.gz", lambda _: b""),
        spoil(".ledger.gz", lambda _: gzip.compress(b"")),
        spoil(".ledger.gz", lambda _: gzip.compress(b"no ledger" * 999)),
        spoil(".ledger.gz", lambda data: gzip.compress(gzip.decompress(data)[:20_000])),
        spoil(".ledger.gz", lambda _: team.stored(f"{other}.ledger.gz")),
        *(
            forge(team, team.detach(), sql)
            for sql in (
                "DROP TABLE parts",
                "UPDATE runs SET settings = '[]'",
                "UPDATE runs SET settings = json_set(settings, '$.batch_size', 'many')",
                "UPDATE options SET json = '{'",
                "DELETE FROM options",
                "UPDATE requests SET source = x'00'",
                "PRAGMA user_version = 99",
                "DROP TABLE pruned; CREATE VIEW pruned AS WITH RECURSIVE n(run, url, size, etag) AS"
                " (SELECT 1, '', 0, '' UNION ALL SELECT * FROM n) SELECT * FROM n",
            )
        ),
    ]
    team.client.delete_object(**named(f"{team.state}{(gone := team.detach())}.ledger.gz"))
    records = [
        spoil(".status.json", change)
        for change in (
            lambda data: data[:50],
            lambda _: b"[]",
            lambda data: data.replace(b'"queued"', b'"odd"'),
            lambda data: data.replace(b'"format": 1', b'"format": 2'),
            lambda data: data.replace(b'"chain": "', b'"chain": "../'),
        )
    ]
    unreadable, unwritable = team.detach(), team.detach()
    team.fault("error", status=403, operation="GetObject", regex=f"{unreadable}.status")
    rule = team.fault("error", status=403, operation="PutObject", regex=f"{unwritable}.status")
    team.put(team.state, {"open/..%2f": b"", "open/20260101-000000-nothing": b""})
    good = team.detach(team.W, team.R + "good/")

    serve = team.serve(most_runs=2)

    assert [team.ended(run)["exit_code"] for run in (other, good)] == [0, 0]
    for run in *checkpoints, gone:
        assert (status := team.ended(run))["exit_code"] == 3 and status["error"].startswith(
            "serve cannot drive it"
        )
    until(lambda: [each.run for each in serve.open_runs] == [unwritable] and not serve.driving)
    assert {*team.keys(team.R)} == {"other/a", "good/a"} and team.hits(rule) == 1 and not serve.trouble
    assert {*team.keys(team.state + "open/")} >= {*records}
    assert not [path for folder in Path("serve").glob("serve-*") for path in folder.iterdir()]
