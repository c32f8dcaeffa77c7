"""What the fuzzers found, each with its right answer."""

import io

import pytest

from outhaul_core import urls
from outhaul_core.errors import RequestError, warnings_to
from outhaul_core.request import FileOptions
from outhaul_core.storage.s3 import responses
from outhaul_core.storage.s3.errors import BadReply
from outhaul_core.storage.s3.http import Reply
from outhaul_publisher.inputs.manifests.reader import read_manifest
from tests.support.fuzz.reply_target import read_reply
from tests.support.fuzz.xml_target import DATE, page, read, read_page


def sources(data):
    with warnings_to(print):
        return [each.source for each in read_manifest(io.BytesIO(data), "m", FileOptions(), "s3://r/")]


@pytest.mark.parametrize("typed", ["//fusion/s3/work/a", "/fusion/./s3/work/a", "file:///fusion/s3/work/a"])
def test_every_spelling_of_a_fusion_path_is_one_url(typed):
    assert urls.parse(typed) == "s3://work/a"


def test_a_bad_character_does_not_end_an_access_points_name():
    with pytest.raises(RequestError, match="does not name a bucket"):
        urls.parse("s3://arn:aws:s3:eu-west-1:123456789012:accesspoint/my_point/key")


def test_a_password_with_a_space_is_hidden():
    with pytest.raises(RequestError, match=r"'s3://\*\*\*@bucket/key'"):
        urls.parse("s3://user:open sesame@bucket/key")


def test_a_byte_order_mark_is_kept_inside_quotes_and_dropped_outside():
    table = 'source\n"s3://w/a\n\ufeffb"\n\ufeff# joined\n\ufeffsource\n\ufeffs3://w/c\n'
    assert sources(table.encode()) == ["s3://w/a\n\ufeffb", "s3://w/c"]


def test_a_glob_that_is_not_text_is_refused():
    with pytest.raises(RequestError, match=r"line 1: .*not UTF-8"):
        sources(rb'{"source": "s3://w/a", "exclude": ["*.\udc9c"]}')


def test_a_trailer_cannot_replace_a_header():
    data = b"HTTP/1.1 200 OK\r\nETag: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nETag: b\r\nC: d\r\n\r\n"
    assert read_reply(data, False, 100).header(b"etag") == "a"


def test_metadata_in_a_charset_with_an_odd_name_stays_as_it_is():
    known = {b"etag": b"e", b"content-length": b"1", b"last-modified": b"Fri, 02 Jan 2026 03:04:05 GMT"}
    reply = Reply(200, known | {b"x-amz-meta-a": "=?û?B?w6k=?=".encode()}, b"")
    assert responses.object_info("s3://b/a", reply, is_aws=True).metadata == {"a": "=?û?B?w6k=?="}


@pytest.mark.parametrize("start", [b'<CopyObjectResult xmlns=&quot;a">', b"<?xml \x98?><CopyObjectResult>"])
def test_a_damaged_document_is_no_successful_copy(start):
    with pytest.raises(BadReply):
        responses.copied(read("CopyObject", start + b"<ETag>e</ETag></CopyObjectResult>"))


@pytest.mark.parametrize("before", [b"<StorageClass>", b"<IsTruncated>"])
def test_an_object_nested_in_a_page_is_not_passed_over(before):
    nested = f"<a><Key>b</Key><LastModified>{DATE}</LastModified></a>".encode()
    with pytest.raises(BadReply, match="out of place"):
        read_page(page(["a"], encoded=False).replace(before, nested + before))
