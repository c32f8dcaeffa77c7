"""`--sums`: a file that coreutils accepts, for as few bytes read as proof allows."""

import hashlib
import random
import shutil
import subprocess

import pytest

import outhaul
from tests.support.scene import (
    IN_PARTS,
    MIB,
    Scene,
    counts,
    disguise,
    named,
    plant,
    publish,
    resume,
    rows,
    stream,
)

SMALL = {"a.txt": b"first", "sub/b c": b"second", "sub/empty": b""}
FILES = SMALL | {"middling": random.Random(1).randbytes(2 * MIB), "big": random.Random(2).randbytes(11 * MIB)}
SIZE = sum(map(len, FILES.values()))


def listing(files, algorithm="sha256"):
    return "".join(f"{hashlib.new(algorithm, files[name]).hexdigest()}  {name}\n" for name in sorted(files))


def deliver(s3, source=None, name="SHA256SUMS", **options):
    """The run, its sums file, and how many reads it took."""
    s3.clear_counts()
    result = publish(source or s3.W, s3.R, sums=s3.R + name, **IN_PARTS | options)
    reads = s3.count("GetObject")
    return result, s3.read(s3.R).get(name, b"").decode(), reads


def foretold(s3, source=None, name="SHA256SUMS", **options):
    result, _, reads = deliver(s3, source, name, dry_run=True, **options)
    assert reads == 0
    return result.sums_bytes


def checked(sums, program="sha256sum"):
    """The names that coreutils finds right."""
    ran = subprocess.run([program, "--strict", "-c", sums.name], cwd=sums.parent, capture_output=True)
    assert ran.returncode == 0, ran
    return ran.stdout.count(b": OK\n")


def test_files_are_read_once_and_never_again_by_any_run_that_has_the_record(s3):
    s3.seed(s3.W, FILES)
    assert foretold(s3) == SIZE
    result, sums, reads = deliver(s3, receipt=s3.R + "receipt.csv")
    assert (sums, reads) == (listing(FILES), 5)
    assert rows(result)["big"].sha256 in s3.read(s3.R)["receipt.csv"].decode()

    s3.seed(s3.W, later := {"a.txt": b"fir5t", "more": b"more"})
    assert foretold(s3) == 9
    result, sums, reads = deliver(s3)
    assert (counts(result), sums, reads) == ((2, 4, 0), listing(FILES | later), 2)
    s3.R = s3.R.replace("run1", "for-another")
    assert (foretold(s3), *deliver(s3)[1:]) == (0, sums, 0)


def test_files_that_an_earlier_run_published_without_sums_are_listed(s3):
    s3.seed(s3.W, FILES)
    publish(s3.W, s3.R)
    for name, reads in ("SHA256SUMS", 5), ("again.sha256", 0):
        result, *rest = deliver(s3, name=name)
        assert (counts(result), *rest) == ((0, 5, 0), listing(FILES), reads)


def test_a_fresh_head_takes_them_from_the_checkpoints(s3):
    s3.seed(s3.W, FILES)
    state = f"s3://{s3.work}/state/"
    deliver(s3, state_url=state)
    shutil.rmtree(".outhaul")
    assert deliver(s3, state_url=state)[1:] == (listing(FILES), 2)  # the record and the checkpoint
    assert not s3.writes(s3.R)


def test_a_list_is_written_again_only_if_it_has_changed(tmp_path):
    plant(tmp_path / "work", SMALL)
    inodes = []
    for change in [], [], ["a.txt"]:
        disguise(tmp_path / "work", change)
        publish("work/", "out/", sums="out/SHA256SUMS")
        inodes.append((tmp_path / "out/SHA256SUMS").stat().st_ino)
    assert inodes[0] == inodes[1] != inodes[2] and checked(tmp_path / "out/SHA256SUMS") == 3
    assert "is empty" in publish("absent/", "out/", optional=True, sums="out/SHA256SUMS").warnings[-1]


@pytest.mark.parametrize(
    ("name", "seeded", "options", "read"),
    [
        ("MD5SUMS", {}, {}, []),
        ("MD5SUMS", {"sse": "aws:kms"}, {"sse": "aws:kms"}, list(FILES)),
        ("SHA256SUMS", {"checksum": "SHA256"}, {}, []),
        ("SHA256SUMS", {}, {"checksum_algorithm": "SHA256"}, ["big"]),
    ],
)
def test_the_store_gives_those_that_it_has_of_whole_objects(s3, name, seeded, options, read):
    s3.seed(s3.W, FILES, **seeded)
    assert foretold(s3, name=name, **options) == sum(len(FILES[each]) for each in read)
    s3.configure(log=True)
    assert deliver(s3, name=name, **options)[1] == listing(FILES, name[:-4].lower())
    got = {each.key for each in s3.log("GetObject") if each.bucket == s3.work}
    assert got == {named(s3.W + each)["Key"] for each in read if FILES[each]}


def test_an_upload_downloads_nothing_and_a_download_nothing_twice(s3, tmp_path):
    plant(tmp_path / "work", FILES)
    assert foretold(s3, "work/") == len(FILES["big"])
    assert deliver(s3, "work/")[1:] == (listing(FILES), 0)
    shutil.rmtree(".outhaul")
    result, *rest = deliver(s3, "work/")  # the files are read for proof, and that gives their digests too
    assert (counts(result), result.jobs, *rest) == ((0, 5, 0), 2, listing(FILES), 0)

    def reads_of(target, **options):
        s3.clear_counts()
        publish(s3.R, target, exclude="SHA256SUMS", **IN_PARTS, **options)
        return s3.count("GetObject")

    assert reads_of("with/", sums="with/MD5SUMS") == reads_of("without/")
    assert checked(tmp_path / "with/MD5SUMS", "md5sum") == 5


def test_bytes_that_pass_between_two_stores_are_hashed_on_the_way(s3, minio):
    other = Scene(minio)
    s3.seed(s3.W, files := {name: data for name, data in FILES.items() if name != "big"})
    with pytest.MonkeyPatch.context() as patch:
        for name, value in minio.env.items():
            patch.setenv(name, value)
        publish(s3.W, other.R, sums=other.R + "SHA256SUMS", source_endpoint_url=s3.url, no_sign_request=True)
    assert (other.read(other.R)["SHA256SUMS"].decode(), s3.count("GetObject")) == (listing(files), 3)


@pytest.mark.parametrize("server", ["minio", "moto"])
@pytest.mark.parametrize("options", [{}, {"checksum_algorithm": "SHA256"}], ids=["plain", "checksums"])
def test_real_servers_give_no_digest_of_parts_for_a_whole(request, point_at, server, options):
    scene = Scene(point_at(request.getfixturevalue(server)))
    scene.put(scene.W, FILES)
    for source, target, name in (scene.W, scene.R, "SHA256SUMS"), (scene.R, scene.W[:-1] + "2/", "MD5SUMS"):
        publish(source, target, sums=target + name, exclude="*SUMS", **IN_PARTS, **options)
        assert scene.read(target)[name].decode() == listing(FILES, name[:-4].lower())


def test_a_target_that_is_kept_is_listed_with_its_own_bytes(s3):
    s3.seed(s3.W, SMALL)
    s3.seed(s3.R, theirs := {"a.txt": b"theirs, and longer"})
    assert deliver(s3, overwrite=False)[1] == listing(SMALL | theirs)
    assert deliver(s3)[1] == listing(SMALL)


@pytest.mark.parametrize("mode", ["copy", "move", "symlink", "link"])
def test_coreutils_accepts_awkward_names_and_paths_that_lead_up(tmp_path, mode):
    names = "-", "-v", " a ", "*b", "back\\slash", "new\nline", "return\r", "é/#%+", "info/x", "info2/x"
    plant(tmp_path / "work", {name: name.encode() for name in names})
    for sums in "out/SHA256SUMS", "out/info/all.sha256", "above.sha256":
        publish("work/", "out/", sums=sums, mode=mode)
        assert checked(tmp_path / sums) == len(names)


@pytest.mark.parametrize("options", [{"mode": "symlink"}, {"overwrite": False}])
def test_a_local_file_that_no_record_vouches_for_is_read_each_time(tmp_path, options):
    plant(tmp_path, {"work/a": b"first"} | ({} if "mode" in options else {"out/a": b"their"}))
    first, _ = [publish("work/", "out/", sums="out/SHA256SUMS", **options) for _ in range(2)]
    before = rows(first)["a"].sha256
    disguise(tmp_path / "out", ["a"])
    publish("work/", "out/", sums="out/SHA256SUMS", **options)
    assert checked(tmp_path / "out/SHA256SUMS") == 1 and rows(first)["a"].sha256 == before


def test_a_link_to_no_file_is_left_out_with_a_warning(tmp_path):
    plant(tmp_path / "work", {"a": b"a", "d/b": b"b", "to_a": "a", "to_d": "d", "broken": "nothing"})
    result = publish("work/", "out/", sums="out/SHA256SUMS", mode="copyNoFollow")
    assert checked(tmp_path / "out/SHA256SUMS") == 3 and "2 links to no file" in result.warnings[-1]


@pytest.mark.parametrize("key", ["/a", "../a", "a/./b", "a/.."])
def test_a_key_that_is_no_path_is_listed_with_a_warning(s3, key):
    s3.seed(s3.W, files := {key: b"odd", "..b/.c": b"fine"})
    result, sums, _ = deliver(s3)
    assert sums == listing(files) and [each.rpartition(" ")[2] for each in result.warnings] == [s3.R + key]


def test_a_failed_run_writes_none_and_resume_reads_only_what_is_left(s3):
    s3.seed(s3.W, SMALL)
    s3.fault("error", status=403, operation="CopyObject", key="run1/a.txt", times=1)
    assert deliver(s3)[1:] == ("", 1)
    s3.clear_counts()
    assert (resume().state, s3.count("GetObject")) == ("succeeded", 1)
    assert s3.read(s3.R)["SHA256SUMS"].decode() == listing(SMALL)


def test_a_move_keeps_its_sources_until_they_are_hashed(s3):
    s3.seed(s3.W, SMALL)
    denial = s3.fault("error", status=403, operation="GetObject", prefix=named(s3.W)["Key"] + "a")
    failed = publish(s3.W, s3.R, mode="move", sums=s3.R + "SHA256SUMS", marker=s3.R + "_DONE")
    assert failed.state == "failed" and "1 file could not be hashed" in failed.error
    assert s3.keys(s3.R) == s3.keys(s3.W) == sorted(SMALL)
    s3.clear_faults(denial)
    assert resume().state == "succeeded" and not s3.keys(s3.W)
    assert s3.read(s3.R)["SHA256SUMS"].decode() == listing(SMALL)


def test_a_source_that_has_changed_since_its_copy_is_not_what_is_hashed(s3):
    s3.seed(s3.W, SMALL)
    publish(s3.W, s3.R)
    s3.seed(s3.W, {"a.txt": b"later"})
    assert resume(sums=s3.R + "SHA256SUMS").state == "succeeded"
    assert s3.read(s3.R)["SHA256SUMS"].decode() == listing(SMALL)


def test_nor_is_a_local_one_that_has_kept_its_size_and_date(s3, tmp_path):
    publish(f"{plant(tmp_path / 'work', SMALL)}/", s3.R)
    disguise(tmp_path / "work", ["a.txt"])
    resume(sums=s3.R + "SHA256SUMS")
    assert s3.read(s3.R)["SHA256SUMS"].decode() == listing(SMALL)


def test_reads_that_fail_are_tried_again_by_the_stretch(s3):
    s3.seed(s3.W, FILES)
    s3.fault("error", status=500, operation="GetObject", key=named(s3.W + "big")["Key"], times=2)
    assert deliver(s3)[1:] == (listing(FILES), 5 + 2)


def test_a_stream_gets_one_as_it_closes_and_a_prune_spares_it(s3):
    s3.seed(s3.W, SMALL)
    with stream(sums=s3.R + "SHA256SUMS") as publisher:
        publisher.submit(s3.W, s3.R).result()
    assert s3.read(s3.R)["SHA256SUMS"].decode() == listing(SMALL)
    assert deliver(s3, prune=True)[0].pruned == 0


@pytest.mark.parametrize(
    ("sums", "cause"),
    [
        ("{R}sums.txt", "does not say which digests"),
        ("{R}", "is not a file"),
        ("SHA256SUMS", "put it with the files"),
        ("{R}x.md5", "the run's --sums"),
    ],
)
def test_one_that_could_not_be_right_is_refused(s3, sums, cause):
    s3.seed(s3.W, {"x.md5": b"the pipeline's own"})
    assert cause in s3.refuses(s3.W, s3.R, sums=sums.format(R=s3.R))


def test_a_resume_refuses_one_in_another_place(s3):
    s3.seed(s3.W, SMALL)
    publish(s3.W, s3.R)
    with pytest.raises(outhaul.RequestError, match="put it with the files"):
        resume(sums="SHA256SUMS")
