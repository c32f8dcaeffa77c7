"""`verify --from`: a recipient's check, by a sums file or a stored receipt."""

import hashlib
import json
import os
import random
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.integration.operations.test_verify import verdicts
from tests.integration.roles.conftest import minio_roles, on_amazon, on_minio, site
from tests.support.roles import allow
from tests.support.scene import IN_PARTS, MIB, Scene, flipped, named, plant, publish, rows

__all__ = ["minio_roles", "on_amazon", "on_minio", "site"]

FILES = {"a.txt": b"first", "sub/b c.txt": b"second", "sub/empty": b""}
LARGE = random.Random(1).randbytes(11 * MIB)
SHA, MD5 = hashlib.sha256(b"first").hexdigest(), hashlib.md5(b"first").hexdigest()


def sums_of(files, algorithm="sha256"):
    lines = (f"{hashlib.new(algorithm, data).hexdigest()}  {name}\n" for name, data in files.items())
    return "".join(lines).encode()


@pytest.fixture
def check(cli):
    return lambda url, *more: cli("verify", "--json", "--from", url, *more)


def tally(ran, *kinds):
    return ran.code, *(ran.json[kind] for kind in kinds)


@pytest.fixture
def scene(minio, point_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Scene(point_at(minio))


def test_a_folder_is_checked_without_a_ledger_and_nothing_is_written(cli, check, tmp_path):
    plant(tmp_path, FILES | {"SHA256SUMS": sums_of(FILES), "extra\x1b": b"x"})
    before = sorted(tmp_path.rglob("*"))
    shallow, deep = cli("verify", "--from", "SHA256SUMS"), check("SHA256SUMS", "--deep")

    assert shallow.code == 0 and shallow.out.split()[:2] == ["unlisted", rf"{tmp_path}/extra\x1b"]
    assert "1 verified, 2 found but not read, 1 not listed" in shallow.err and "add --deep" in shallow.err
    assert tally(deep, "verified", "found", "unlisted_files") == (0, 3, 0, [f"{tmp_path}/extra\x1b"])
    assert sorted(tmp_path.rglob("*")) == before


def test_each_kind_of_damage_is_named(check, tmp_path):
    listed = dict.fromkeys(["gone", "emptied", "folder", "pipe", "dangling", "linked"], b"x") | {"big": LARGE}
    here = {"emptied": b"", "folder/x": b"x", "dangling": "none", "linked": "folder/x", "big": flipped(LARGE)}
    plant(tmp_path, here | {"sums": sums_of(listed | {"pipe": b""})})
    os.mkfifo("pipe")
    plain = dict.fromkeys(["gone", "folder", "dangling"], "missing") | {
        "emptied": "changed",
        "pipe": "changed",
    }

    assert verdicts(check("sums")) == plain
    ran = check("sums", "--deep")
    assert (ran.code, verdicts(ran)) == (1, plain | {"big": "changed"})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"{SHA} *a.txt", "ascii"),
        (f"{MD5} a.txt\n", "ascii"),
        (f"MD5 (a.txt) = {MD5}\nSHA256 (./a.txt) = {SHA}\n", "ascii"),
        (f"SHA2-256(a.txt)= {SHA}\nSHA256(a.txt)= {SHA}\n", "ascii"),
        (f"# by hand\r\n\r\n{SHA.upper()}  .//a.txt\r\n{SHA}\ta.txt\r\n", "utf-8-sig"),
        (f"{SHA}  ./a.txt\r\n", "utf-16"),
        (f"{SHA}  HERE/a.txt\n", "utf-8"),
        (f"{MD5}\n", "ascii"),
        (f"{MD5}  -\n", "ascii"),
    ],
)
def test_sums_are_read_as_other_tools_write_them(check, tmp_path, text, encoding):
    plant(tmp_path, {"a.txt": b"first", "a.txt.md5": text.replace("HERE", str(tmp_path)).encode(encoding)})
    assert tally(check("a.txt.md5", "--deep"), "verified", "unlisted") == (0, 1, 0)
    (tmp_path / "a.txt").write_bytes(b"fir5t")
    assert verdicts(check("a.txt.md5", "--deep")) == {"a.txt": "changed"}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "lists no files"),
        ("# nothing\n\n", "lists no files"),
        ("source,target,status\n", "lists no files"),
        (f"{SHA}  a.txt\n{SHA[:50]}", "line 2: no known digest has 50 digits"),
        (f"{SHA}  a.txt\n\n<html>\n", "line 3: it is not a digest"),
        (f"{SHA}  \n", "names no file"),
        (f"SHA256 (a.txt) = {MD5}\n", "no SHA256 digest has 32 digits"),
        (f"SHA3-256 (a.txt) = {SHA}\n", "SHA3-256 is not"),
        (f"\\{SHA}  a\\.txt\n", "not an escape"),
        (f"{SHA}  sub/..\n", "is a folder"),
        (f"{SHA}  a\0\n", "line 1: it holds a NUL"),
        ('{"target": "/a", "size": 1}\n{"target": "/', "line 2: it is not a whole row"),
        ('{"run": "a marker"}', "has a target"),
        ("source,target\n/a,/b\n", "has a target, and one of"),
        ("target,size\n/a,1.2E+09\n", "'1.2E+09' is no size"),
        ("target,status\n/a\n", "'' is no status"),
        ("target,status\na.txt,copied\n", "absolute path"),
        ('target,status\n"/a,copied\n', "line 2: a quote is never closed"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused(check, tmp_path, text, fault):
    plant(tmp_path, {"a.txt": b"first", "in/a.txt": b"first", "in/list": text.encode()})
    ran = check("in/list")
    assert (ran.code, ran.out) == (2, "") and fault in ran.err


def test_a_file_listed_with_two_digests_fails_even_unread(check, tmp_path):
    plant(tmp_path, {"a": b"1", "sums": sums_of({"a": b"1"}) + sums_of({"a": b"2"})})
    assert verdicts(check("sums")) == {"a": "changed"}


def test_paths_are_followed_out_of_the_folder_as_sha256sum_follows_them(check, tmp_path):
    listed = {"../a.txt": b"first", "link/../b": b"beside", f"{tmp_path}/alias/c": b"absolute"}
    files = {"a.txt": b"first", "deep/b": b"beside", "deep/er/x": b"x", "c": b"absolute"}
    plant(tmp_path / "out", files | {"info/link": "../deep/er", "info/sums": sums_of(listed)})
    plant(tmp_path, {"alias": "out", "elsewhere": b"x"})
    subprocess.run(["sha256sum", "--check", "--quiet", "sums"], cwd="out/info", check=True)

    ran = check("out/info/sums", "--deep")
    assert tally(ran, "verified", "folder") == (0, 3, f"{tmp_path}/out/")
    assert ran.json["unlisted_files"] == [f"{tmp_path}/out/deep/er/x", f"{tmp_path}/out/info/link"]


def test_a_whole_disk_is_not_searched_for_what_is_not_listed(check, tmp_path):
    plant(tmp_path, {"a": b"1", "sums": sums_of({"a": b"1", "/nowhere/b": b"2"})})
    ran = check("sums")
    assert (tally(ran, "folder", "unlisted_files"), verdicts(ran)) == ((1, None, None), {"b": "missing"})


def test_paths_are_followed_within_a_bucket_and_no_further(s3, check):
    s3.seed("results/", {"out/a.txt": b"first", "out/extra": b"x", "other": b"x"})
    lists = {"good": "./../out/a.txt", "far": "../../work/a.txt", "absolute": "/out/a.txt"}
    s3.seed("results/lists/", {name: f"{SHA}  {path}".encode() for name, path in lists.items()})

    ran = check("s3://results/lists/good", "--deep")
    assert tally(ran, "verified", "unlisted_files") == (0, 1, ["s3://results/out/extra"])
    for name, fault in ("far", "leads out of s3://results/"), ("absolute", "is a path on a disk"):
        ran = check(f"s3://results/lists/{name}")
        assert ran.code == 2 and fault in ran.err


def test_a_locale_that_cannot_spell_a_name_is_blamed(command, tmp_path):
    plant(tmp_path, {"é": b"1", "sums": sums_of({"é": b"1"})})
    ran = command("verify", "--from", "sums", env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert ran.code == 3 and "set PYTHONUTF8=1" in ran.out


def test_a_piped_list_names_files_in_the_current_folder(command, tmp_path):
    plant(tmp_path, FILES)
    ran = command("verify", "--json", "--deep", "--from", "/dev/stdin", input=sums_of(FILES).decode())
    assert tally(ran, "verified", "unlisted") == (0, 3, 0)


def test_a_run_and_a_list_do_not_go_together(cli):
    assert cli("verify", "nightly", "--from", "SHA256SUMS").code == 2


@pytest.mark.parametrize(("algorithm", "stored"), [("md5", {}), ("sha256", {"ChecksumAlgorithm": "SHA256"})])
def test_the_stores_own_digests_are_proof_and_nothing_is_downloaded(s3, check, algorithm, stored):
    files = {"same": b"abcd", "other": b"abcd", "kms": b"abcd"}
    scene = Scene(s3)
    scene.put(scene.R, {"same": b"abcd", "other": b"abce", "sums": sums_of(files, algorithm)}, **stored)
    scene.put(scene.R, {"receipt.csv": b"unlisted"})
    scene.put(scene.R, {"kms": b"abcd"}, ServerSideEncryption="aws:kms")
    s3.clear_counts()
    ran = check(scene.R + "sums")
    assert (tally(ran, "verified", "found"), verdicts(ran)) == ((1, 1, 1), {"other": "changed"})
    assert s3.count("GetObject") == 1


def test_a_role_that_may_only_read_checks_all_but_what_is_not_listed(site, check):
    site.put(site.R, FILES | {"SHA256SUMS": sums_of(FILES), "sub/more": sums_of({"../gone": b"x"})})
    site.assume(allow(site.R + "*", "GetObject"))
    ran = check(site.R + "SHA256SUMS", "--deep")
    assert tally(ran, "verified", "unlisted_files") == (0, 3, None) and "not be looked for" in ran.err
    assert verdicts(check(site.R + "sub/more")) == {"gone": "missing"}


def test_a_public_delivery_needs_no_keys(scene, check, monkeypatch):
    scene.put(scene.R, FILES | {"SHA256SUMS": sums_of(FILES)})
    public = [each | {"Principal": "*"} for each in allow(scene.R + "*", "GetObject", "ListBucket")]
    scene.client.put_bucket_policy(
        Bucket=scene.results, Policy=json.dumps({"Version": "2012-10-17", "Statement": public})
    )
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    ran = check(scene.R + "SHA256SUMS", "--deep", "--no-sign-request")
    assert tally(ran, "verified", "unlisted_files") == (0, 3, [])


@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv"])
def test_a_receipt_is_checked_where_it_was_published_and_no_source_is_asked(s3, check, format):
    files = FILES | {'=odd,"\r\n\t ': b"odd", "kept": b"ours"}
    s3.seed("work/run/", files)
    s3.seed("results/out/", {"kept": b"theirs"})
    receipt = f"s3://results/out/receipt.{format}"
    wanted = [
        {"source": source, "target": "s3://results/out/"} for source in ("s3://work/run/", "s3://work/no")
    ]
    Path("rows.json").write_text(json.dumps(wanted))
    publish(manifest="rows.json", optional=True, overwrite=False, receipt=receipt)
    s3.clear_counts()

    for how in [], ["--deep"]:
        assert tally(check(receipt, *how), "verified", "left_alone", "unlisted") == (0, 4, 1, 0)
    s3.seed("results/out/", {"a.txt": b"fir5t", "extra": b"x"})
    s3.client.delete_object(Bucket="results", Key="out/sub/empty")
    for how in [], ["--deep"]:
        ran = check(receipt, *how)
        assert verdicts(ran) == {"a.txt": "changed", "empty": "missing"}
        assert ran.json["unlisted_files"] == ["s3://results/out/extra"]
    assert s3.count(bucket="work") == 0


def test_a_receipt_with_a_failed_row_is_no_whole_delivery(s3, check):
    s3.seed("work/run/", {"a": b"a", "denied": b"d"})
    s3.fault("error", status=403, operation="CopyObject", key="out/denied")
    publish("s3://work/run/", "s3://results/out/", receipt="receipt.csv")
    ran = check("receipt.csv")
    assert (tally(ran, "verified", "complete"), verdicts(ran)) == ((1, 1, False), {"denied": "unpublished"})


@pytest.mark.parametrize("receipt", ["run1/r.jsonl", "run1/info/r.csv", "r.tsv"])
def test_a_downloaded_receipt_is_held_against_the_files_that_came_with_it(scene, check, tmp_path, receipt):
    top = f"s3://{scene.results}/"
    plant(tmp_path / "work", FILES | {"big": LARGE, "info/a.txt": b"other"})
    publish("work/", scene.R, receipt=top + receipt, part_size=5 * MIB, **IN_PARTS)
    here = plant(tmp_path / "far/copy", scene.read(top))

    assert tally(check(here / receipt), "found", "folder", "origin") == (0, 4, f"{here}/run1/", scene.R)
    assert tally(check(here / receipt, "--deep"), "verified", "unlisted") == (0, 5, 0)
    plant(here / "run1", {"a.txt": b"fir5t", "big": flipped(LARGE), "sub/b c.txt": b"cut"})
    damage = {"a.txt": "changed", "b c.txt": "changed", "big": "unverifiable"}
    assert verdicts(check(here / receipt, "--deep")) == damage


def test_a_delivery_in_another_bucket_is_proved_by_its_etags(scene, check):
    scene.put(scene.W, FILES)
    publish(scene.W, scene.R, receipt=scene.R + "r.jsonl")
    copy = f"s3://{scene.bucket('copy')}/in/"
    scene.put(copy, scene.read(scene.R) | {"a.txt": b"fir5t"})
    ran = check(copy + "r.jsonl")
    assert (tally(ran, "verified", "folder"), verdicts(ran)) == ((1, 2, copy), {"a.txt": "changed"})


def test_an_intact_copy_of_a_delivery_under_kms_is_proved_by_s3s_own_checksums(s3, check, tmp_path):
    plant(tmp_path / "work", FILES)
    publish("work/", "s3://results/out/", sse="aws:kms", receipt="r.jsonl")
    shutil.move("r.jsonl", plant(tmp_path / "copy", FILES))
    assert tally(check("copy/r.jsonl", "--deep"), "verified") == (0, 3)


def test_a_downloaded_file_in_parts_is_held_against_the_receipts_crc64nvme(s3, check, tmp_path):
    plant(tmp_path / "work", {"big": LARGE})
    publish("work/", "s3://results/out/", receipt="r.jsonl", checksum_algorithm="CRC64NVME", **IN_PARTS)
    shutil.move("r.jsonl", plant(tmp_path / "copy", {"big": LARGE}))
    assert tally(check("copy/r.jsonl", "--deep"), "verified") == (0, 1)
    plant(tmp_path / "copy", {"big": flipped(LARGE)})
    ran = check("copy/r.jsonl", "--deep")
    assert ran.code == 1 and ran.json["problems"][0]["detail"].startswith("its CRC64NVME is")


def test_a_downloaded_file_is_held_against_a_checksum_of_parts(s3, check, tmp_path):
    plant(tmp_path / "work", {"big": LARGE})
    options = IN_PARTS | {"checksum_algorithm": "SHA256", "sse": "aws:kms", "part_size": 5 * MIB}
    assert (
        ":COMPOSITE:" in rows(publish("work/", "s3://results/", receipt="r.csv", **options))["big"].checksum
    )
    shutil.move("r.csv", plant(tmp_path / "copy", {"big": LARGE}))
    assert tally(check("copy/r.csv", "--deep"), "verified") == (0, 1)
    plant(tmp_path / "copy", {"big": flipped(LARGE)})
    assert verdicts(check("copy/r.csv", "--deep")) == {"big": "unverifiable"}


def test_a_receipt_among_the_runs_sources_is_not_held_against_them(scene, check, tmp_path):
    publish(f"{plant(tmp_path / 'work', FILES)}/", scene.R, receipt="work/r.jsonl")
    scene.client.delete_object(**named(scene.R + "a.txt"))
    ran = check("work/r.jsonl")
    assert (ran.json["folder"], verdicts(ran)) == (scene.R, {"a.txt": "missing"})


@pytest.mark.parametrize("mode", ["copy", "symlink", "copyNoFollow"])
def test_a_local_receipt_holds_links_too(check, tmp_path, mode):
    plant(tmp_path / "work", {"a": b"some bytes", "alias": "a"})
    publish("work/", "out/", mode=mode, receipt="out/r.jsonl")
    assert tally(check("out/r.jsonl"), "verified") == (0, 2)
    (tmp_path / "out/a").resolve().unlink()
    assert verdicts(check("out/r.jsonl"))["a"] == "missing"


def test_our_sums_in_a_folder_of_their_own_are_checked_in_the_bucket_and_in_a_download(
    scene, check, tmp_path
):
    scene.put(scene.W, FILES)
    publish(scene.W, scene.R, sums=scene.R + "info/SHA256SUMS")
    scene.put(scene.R, {"a.txt": b"fir5t", "extra": b"x"})
    for folder in scene.R, f"{plant(tmp_path / 'copy', scene.read(scene.R))}/":
        ran = check(folder + "info/SHA256SUMS", "--deep")
        assert tally(ran, "verified", "unlisted_files") == (1, 2, [folder + "extra"])
        assert verdicts(ran) == {"a.txt": "changed"}


@pytest.mark.parametrize("mode", ["move", "symlink", "copyNoFollow"])
def test_a_runs_sums_serve_its_ledger_and_its_receipt_too(cli, check, tmp_path, mode):
    plant(tmp_path / "work", {"a": b"some bytes"} | ({} if mode == "move" else {"alias": "a"}))
    publish("work/", "out/", mode=mode, receipt="r.csv", sums="MD5SUMS")
    checks = [lambda: cli("verify", "--deep", "--json"), partial(check, "r.csv", "--deep")]
    assert [each().code for each in checks] == [0, 0]
    (tmp_path / "out/a").write_bytes(b"same bytes")
    assert [verdicts(each())["a"] for each in checks] == ["changed", "changed"]
