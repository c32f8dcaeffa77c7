"""Manifests: any bytes give sound requests or a one-line refusal, and what a library writes is read back."""

import csv
import io
import json
import zlib

import yaml

from outhaul_core import urls
from outhaul_core.errors import RequestError, warnings_to
from outhaul_core.request import FileOptions
from outhaul_publisher.inputs.manifests import yaml_rows
from outhaul_publisher.inputs.manifests.reader import FORMATS, read_manifest

SEEDS = [
    b'source,target,tags,mode\ns3://w/a,"s3://r/b,c",k=v,move\r\n# note\ns3://w/d,e/,,\n',
    b"Title\n\nsrc\tdest\tenabled\tpattern\ns3://w/a\tb\ttrue\t*.{a,b}\n",
    b's3://w/a\n"s3://w/b c"\n',
    b"s3://w/a;s3://r/b\n",
    b'{"files": [{"source": "s3://w/a", "tags": {"a": 1.10}, "exclude": ["*.x"]}, "s3://w/b"]}',
    b'{"source": "s3://w/a", "overwrite": false, "task": "ab/12"}\n{"source": "s3://w/b", "sse": "AES256"}\n',
    b"_d: &d {storage_class: GLACIER}\nfiles:\n- <<: *d\n  source: s3://w/a\n- !!str s3://w/b\n",
    b"- source: |\n    s3://w/a\n  content_type: text/plain\n---\nsource: s3://w/b\n",
    "source\ns3://w/é\n".encode("utf-16"),
]
TOKENS = [
    *(name.encode() for name in (*FileOptions.model_fields, "source", "target", "enabled", "task", "files")),
    *(b"s3://w/", b'""', b"\r\n", b"\xef\xbb\xbf", b"\\ud800", b"\\u0000", b"\\n", b"null", b"true", b"\x1a"),
    *(b"&a ", b"*a", b"<<: ", b"\n- ", b"---\n", b"? ", b"!!map ", b"[]", b"{}", b"\xc2\x85", b"%YAML 1.1\n"),
]
DEFAULTS = FileOptions()
WAYS = [("m", None), ("m.csv", None), ("m.json", None), *(("m", name) for name in FORMATS)]
assert yaml_rows  # loaded now, so that the fuzzer sees inside it


class Pipe(io.BytesIO):
    """Gives a few bytes at a time."""

    def read1(self, _size=-1, /):
        return super().read1(7)


def check(data):
    dice = zlib.crc32(data) >> 9
    name, stated = WAYS[dice % len(WAYS)] if dice & 1024 else WAYS[0]
    requests = _read(io.BytesIO(data), name, stated)
    for request in requests or ():
        assert urls.is_text(request.source + request.target + (request.task or ""))
        assert request.target.startswith(("/", "s3://", "gs://", "az://")) and "\0" not in request.target
        assert FileOptions.model_validate_json(request.options.model_dump_json()) == request.options
    refused = []
    in_a_stream = _read(io.BytesIO(data), name, stated, refused.append)
    assert all(str(error).isprintable() for error in refused)
    if in_a_stream is not None and not refused:
        assert in_a_stream == requests, "a bad row passed in silence"
    text = data.decode(errors="replace")
    if len(data) < 500 and not set(text) & {"\0", "\ufffd"}:  # else the encoding is a guess
        assert _read(Pipe(data), name, stated) == requests, "a pipe and a file differ"
    _check_round_trip([key[:100] for key in text.replace("\0", "").split("\n\n")[:3]], dice)


def _read(file, name, stated, on_bad_row=None):
    def warn(message):
        assert message.isprintable()

    try:
        with warnings_to(warn):
            return list(read_manifest(file, name, DEFAULTS, "s3://r/", stated, on_bad_row))
    except RequestError as error:
        assert str(error).isprintable() and str(error).startswith(name)
        return None


def _check_round_trip(keys, dice):
    rows = [{"source": f"s3://w/{key}", "target": f"s3://r/{number}"} for number, key in enumerate(keys)]
    kind = ("csv", "tsv", "json", "jsonl", "yaml")[dice % 5]
    text = io.StringIO()
    if kind == "yaml":
        yaml.dump(rows, text, getattr(yaml, "CSafeDumper", yaml.SafeDumper), allow_unicode=bool(dice & 64))
    elif kind == "json":
        json.dump(rows, text, indent=2 if dice & 64 else None)
    elif kind == "jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        dialect = "excel" if kind == "csv" else "excel-tab"
        writer = csv.DictWriter(text, ["source", "target"], dialect=dialect, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
    encoded = text.getvalue().encode("utf-16" if dice & 128 else "utf-8")
    requests = _read(io.BytesIO(encoded), f"m.{kind}" if dice & 256 else "m", None)
    assert [{"source": each.source, "target": each.target} for each in requests or ()] == rows, encoded
