import datetime

import pytest
from pydantic import ValidationError

from outhaul_core.request import FileOptions
from outhaul_core.validation import explain


@pytest.mark.parametrize(
    "tags",
    [
        *["a=1&b=x y", "a=1; b=x y;", "b=x%20y,a=1", "a = 1\nb = x y", '{"a": 1, "b": "x y"}'],
        *[["a=1", "b=x y"], {"a": 1, "b": "x y"}],
    ],
)
def test_tags_are_read_in_every_form(tags):
    assert FileOptions(tags=tags).tags == {"a": "1", "b": "x y"}


def test_a_tag_keeps_its_text():
    assert FileOptions(tags="a=1+1=2&b=x, y").tags == {"a": "1+1=2", "b": "x, y"}
    assert FileOptions(tags={"d": datetime.date(2027, 1, 4), "t": True}).tags == {
        "d": "2027-01-04",
        "t": "true",
    }


def test_overriding_merges_tags_and_replaces_the_rest():
    defaults = FileOptions(tags={"a": "1", "b": "1"}, pattern="*.bam", acl="private")
    assert defaults.overridden({"tags": "b=2", "pattern": "*.bai"}) == FileOptions(
        tags={"a": "1", "b": "2"}, pattern="*.bai", acl="private"
    )


def test_the_fingerprint_follows_only_what_shapes_the_target():
    plain = FileOptions().fingerprint
    assert plain == "44136fa355b3678a"
    assert FileOptions(mode="move", overwrite="no", pattern="*").fingerprint == plain
    assert FileOptions(tags="a=1").fingerprint != plain
    assert FileOptions(tags="a=1&b=2").fingerprint == FileOptions(tags="b=2&a=1").fingerprint


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"storage_clas": "X"}, "unknown key 'storage_clas'; did you mean storage_class"),
        ({"mode": "cp"}, "mode cannot be 'cp'; it should be 'copy', "),
        ({"mode": "redis://me:secret@host/0\n"}, r"mode cannot be 'redis://***@host/0\n'"),
        ({"tags": "redis://me:secret@host"}, "tags: 'redis://***@host' is not a tag; write KEY=VALUE"),
        ({"tags": "a=1&a=2"}, "tags: the tag 'a' has two values"),
        ({"tags": {str(n): "" for n in range(11)}}, "tags: S3 allows 10 tags"),
        ({"tags": {"aws:x": "1"}}, "tags: the tag 'aws:x' has the prefix"),
        ({"pattern": "{a"}, "pattern: the glob '{a' has a { with no }"),
        ({"content_type": "html"}, "content_type: 'html' is not a MIME type"),
        ({"acl": "a\r\nx-amz-b: c"}, "acl: it must be printable ASCII"),
        ({"storage_class": "<b>IA</b>"}, "storage_class: '<b>IA</b>' is not a storage class"),
        ({"tags": {"a": None}}, "tags 'a' cannot be empty"),
        ({"base": ""}, "base: a path is empty"),
        ({"sse": "aes256", "sse_kms_key_id": "k"}, "sse_kms_key_id does not go with sse AES256"),
    ],
)
def test_a_bad_option_is_explained_in_one_line(values, message):
    with pytest.raises(ValidationError) as raised:
        FileOptions(**values)
    said = str(explain(raised.value, FileOptions.model_fields, "a.toml"))
    assert said.startswith(f"a.toml: {message}")
    assert "\n" not in said
