import base64
import hashlib
from urllib.request import Request, urlopen

import anycrc
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

MIB = 2**20
OUT = {"Bucket": "results", "Key": "out"}


def copy_parts(s3, spans, source="large", **options):
    """An open upload's arguments for CompleteMultipartUpload. Spans are in MiB."""
    upload = OUT | {"UploadId": s3.create_multipart_upload(**OUT, **options)["UploadId"]}
    parts = []
    for number, (start, end) in enumerate(spans, 1):
        span = f"bytes={start * MIB}-{end * MIB - 1}"
        part = s3.upload_part_copy(
            **upload, PartNumber=number, CopySource=f"work/{source}", CopySourceRange=span
        )
        del part["CopyPartResult"]["LastModified"]
        parts.append(part["CopyPartResult"] | {"PartNumber": number})
    return upload | {"MultipartUpload": {"Parts": parts}}


def test_a_copy_keeps_etag_metadata_and_tags_but_not_the_class(standin, s3, copy):
    standin.seed("work", {"a b+%é?": 9}, metadata={"m": "1"}, tags={"t": "<2>"}, storage_class="STANDARD_IA")
    copy("a b+%é?", "kept")
    copy("a b+%é?", "new", MetadataDirective="REPLACE", ContentType="a/b", TaggingDirective="REPLACE")
    source, (kept, new) = standin.objects("work")["a b+%é?"], standin.objects("results").values()
    assert (kept.etag, kept.metadata, kept.storage_class) == (source.etag, {"m": "1"}, "STANDARD")
    assert s3.get_object_tagging(Bucket="results", Key="kept")["TagSet"] == [{"Key": "t", "Value": "<2>"}]
    assert (new.metadata, new.tags, new.headers) == ({}, {}, {"content-type": "a/b"})


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"source": "huge"}, "InvalidRequest"),
        ({"source": "absent"}, "NoSuchKey"),
        ({"target": "é" * 513}, "KeyTooLongError"),
        ({"CopySourceIfMatch": '"0"'}, "PreconditionFailed"),
        ({"IfNoneMatch": "*"}, "PreconditionFailed"),
        ({"IfMatch": '"0"'}, "PreconditionFailed"),
        ({"IfMatch": '"0"', "target": "absent"}, "NoSuchKey"),
        ({"StorageClass": "COLD"}, "InvalidStorageClass"),
        ({"ACL": "public-read"}, "AccessControlListNotSupported"),
        ({"ExpectedBucketOwner": "1"}, "AccessDenied"),
        ({"ExpectedSourceBucketOwner": "1"}, "AccessDenied"),
        ({"MetadataDirective": "REPLACE", "Metadata": {"m": "x" * 2048}}, "MetadataTooLarge"),
        ({"TaggingDirective": "REPLACE", "Tagging": "aws:t=1"}, "InvalidTag"),
        ({"TaggingDirective": "REPLACE", "Tagging": "&".join(f"{n}=1" for n in range(11))}, "BadRequest"),
    ],
)
def test_a_copy_that_s3_refuses_writes_nothing(standin, copy, refusal, options, code):
    standin.seed("results", {"out": 1})
    assert refusal(copy, **options) == code
    assert not standin.writes("results")


def test_an_archived_source_is_refused_until_restored(standin, copy, refusal):
    standin.seed("work", {"small": 1}, storage_class="GLACIER")
    assert refusal(copy) == "ObjectNotInActiveTierError"
    standin.seed("work", {"small": 1}, storage_class="GLACIER", restored=True)
    assert copy()["CopyObjectResult"]["ETag"]


def test_kms_changes_the_etag_but_not_the_content(standin, copy):
    copy(ServerSideEncryption="aws:kms")
    source, target = standin.objects("work")["small"], standin.objects("results")["out"]
    assert source.etag != target.etag
    assert source.content == target.content


def test_parts_make_the_source_again_with_s3_s_etag(standin, s3):
    upload = copy_parts(s3, [(0, 7), (7, 19), (19, 20)])
    etags = "".join(part["ETag"].strip('"') for part in upload["MultipartUpload"]["Parts"])
    assert (
        s3.complete_multipart_upload(**upload)["ETag"]
        == f'"{hashlib.md5(bytes.fromhex(etags)).hexdigest()}-3"'
    )
    assert standin.compare("work/large", "results/out").identical
    whole = s3.get_object(Bucket="work", Key="large")["Body"].read()
    assert s3.get_object(**OUT, Range="bytes=7000000-8000000")["Body"].read() == whole[7000000:8000001]


@pytest.mark.parametrize("spans", [[(10, 20), (0, 10)], [(0, 10), (0, 10)], [(0, 10), (9, 19)], [(0, 10)]])
def test_a_misassembled_copy_is_caught(standin, s3, spans):
    s3.complete_multipart_upload(**copy_parts(s3, spans))
    assert standin.compare("work/large", "results/out").wrong


def test_parts_of_two_versions_are_caught(standin, s3):
    standin.replace_source("large", after=1)
    s3.complete_multipart_upload(**copy_parts(s3, [(0, 10), (10, 20)]))
    assert standin.compare("work/large", "results/out").wrong


def test_completion_is_checked_and_a_refused_upload_stays_open(standin, s3, refusal):
    assert refusal(s3.complete_multipart_upload, **copy_parts(s3, [(0, 4), (4, 20)])) == "EntityTooSmall"
    upload = copy_parts(s3, [(0, 20)])
    assert refusal(s3.complete_multipart_upload, **upload, MpuObjectSize=1) == "InvalidRequest"
    standin.seed("results", {"out": 1})
    assert refusal(s3.complete_multipart_upload, **upload, IfNoneMatch="*") == "PreconditionFailed"
    standin.configure(page_entries=1)
    pages = s3.get_paginator("list_multipart_uploads").paginate(Bucket="results")
    ids = [page["Uploads"][0]["UploadId"] for page in pages]
    parts = s3.get_paginator("list_parts").paginate(**OUT, UploadId=ids[0])
    assert [page["Parts"][0]["Size"] for page in parts] == [4 * MIB, 16 * MIB]
    for upload_id in ids:
        s3.abort_multipart_upload(**OUT, UploadId=upload_id)
    assert not standin.uploads()
    assert refusal(s3.complete_multipart_upload, **upload) == "NoSuchUpload"


def test_a_whole_object_checksum_ignores_the_parts_and_a_composite_one_does_not(s3, copy):
    whole = copy("large", ChecksumAlgorithm="CRC32")["CopyObjectResult"]["ChecksumCRC32"]
    upload = copy_parts(s3, [(0, 7), (7, 20)], ChecksumAlgorithm="CRC32", ChecksumType="FULL_OBJECT")
    assert s3.complete_multipart_upload(**upload)["ChecksumCRC32"] == whole
    upload = copy_parts(s3, [(0, 7), (7, 20)], ChecksumAlgorithm="SHA256")
    assert s3.complete_multipart_upload(**upload)["ChecksumSHA256"].endswith("-2")
    digest = copy(ChecksumAlgorithm="SHA256")["CopyObjectResult"]["ChecksumSHA256"]
    assert base64.b64decode(digest) == hashlib.sha256(s3.get_object(**OUT)["Body"].read()).digest()


@pytest.mark.parametrize(("algorithm", "check"), [("CRC32C", "e3069283"), ("CRC64NVME", "ae8b14860a799888")])
def test_a_crc_has_its_published_check_value(standin, copy, algorithm, check):
    standin.seed("work", {"digits": b"123456789"})
    value = copy("digits", ChecksumAlgorithm=algorithm)["CopyObjectResult"][f"Checksum{algorithm}"]
    assert base64.b64decode(value).hex() == check


def test_a_new_object_that_names_no_checksum_gets_a_whole_crc64(standin, s3, copy):
    def stored(**where):
        head = s3.head_object(**where, ChecksumMode="ENABLED")
        return head.get("ChecksumType"), head.get("ChecksumCRC64NVME")

    data = s3.get_object(Bucket="work", Key="large")["Body"].read()
    true = "FULL_OBJECT", base64.b64encode(anycrc.Model("CRC64-NVME").calc(data).to_bytes(8)).decode()
    assert stored(Bucket="work", Key="large") == (None, None)
    copy("large")
    assert stored(**OUT) == true
    s3.complete_multipart_upload(**copy_parts(s3, [(0, 7), (7, 20)]))
    assert stored(**OUT) == true
    with urlopen(Request(f"{standin.url}/results/put", data, method="PUT")):  # boto3 would name CRC32
        assert stored(Bucket="results", Key="put") == true


def test_a_streamed_copy_compares_equal(standin, s3):
    s3.put_object(**OUT, Body=s3.get_object(Bucket="work", Key="small")["Body"].read())
    assert standin.compare("work/small", "results/out").identical


def test_a_batch_delete_spares_keys_that_changed_or_are_denied(standin, s3):
    standin.fault("error", status=403, operation="DeleteObjects", key="huge")
    named = [{"Key": "small", "ETag": '"0"'}, {"Key": "large"}, {"Key": "huge"}, {"Key": "absent"}]
    errors = s3.delete_objects(Bucket="work", Delete={"Objects": named})["Errors"]
    assert {error["Key"]: error["Code"] for error in errors} == {
        "small": "PreconditionFailed",
        "huge": "AccessDenied",
    }
    assert standin.keys("work") == ["huge", "small"]


def test_old_versions_stay_readable(standin, s3):
    standin.configure_bucket("results", versioned=True)
    first, second = (s3.put_object(**OUT, Body=body)["VersionId"] for body in (b"one", b"two"))
    assert s3.get_object(**OUT, VersionId=first)["Body"].read() == b"one"
    s3.delete_object(**OUT, VersionId=second)
    assert s3.get_object(**OUT)["Body"].read() == b"one"


names = st.text("a/ +&\né\U0010ffff", max_size=3)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sets(names.filter(bool), max_size=12),
    st.sampled_from(["", "a", "a/"]),
    names,
    st.sampled_from(["", "/"]),
)
def test_listings_give_each_key_or_folder_once_in_order(standin, keys, prefix, after, delimiter):
    bucket = standin.bucket()
    standin.seed(bucket, dict.fromkeys(keys, 1))
    wanted = set()
    for key in keys:
        if key.startswith(prefix):
            rest = key[len(prefix) :]
            wanted.add(prefix + "".join(rest.partition("/")[:2]) if delimiter else key)
    for operation, start in (("list_objects_v2", "StartAfter"), ("list_objects", "Marker")):
        asked = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter, "MaxKeys": 3, start: after}
        found = []
        for page in standin.client.get_paginator(operation).paginate(**asked):
            folders = [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
            found += sorted(folders + [entry["Key"] for entry in page.get("Contents", [])])
        assert found == sorted(name for name in wanted if name > after)
